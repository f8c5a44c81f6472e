"""Who is asking, and whether they may."""

import asyncio
import math
from pathlib import Path

import structlog
from fastapi import HTTPException, Request, Response

from cmr_agent.adapters.users import Role, User, Users
from cmr_agent.agent.hmi.guard import host_name
from cmr_agent.agent.hmi.sessions import Sessions
from cmr_agent.agent.hmi.throttle import Throttle
from cmr_agent.config.hmi import HmiSettings, is_loopback
from cmr_agent.domain.time import NEVER, Clock

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip", "via")
_COOKIE_LIFE_S = 400 * 86400  # the server ends sessions; a panel's browser may restart in between

log = structlog.get_logger()


class Access:
    def __init__(self, settings: HmiSettings, state_dir: Path, clock: Clock) -> None:
        self.users = Users(state_dir)
        self._settings, self._clock = settings, clock
        # Browsers share cookies between the ports of a host, and two HMIs may share a state directory.
        self._cookie = f"cmr_session_{settings.port}"
        saved = state_dir / "hmi" / f"sessions-{settings.port}.json"
        self._sessions = Sessions(saved, self.users, settings.session_idle_s, clock)
        self._throttle = Throttle()
        self._hashing = asyncio.Lock()

    async def user(self, request: Request) -> User | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._holder(token.strip())[0]
        secret = request.cookies.get(self._cookie)
        return await self._sessions.user(secret) if secret else None

    def is_open_to(self, request: Request) -> bool:
        """Viewing needs no login on a loopback listener, unless a proxy brings the request from elsewhere."""
        proxied = any(name in request.headers for name in _PROXY_HEADERS)
        local = self._settings.on_loopback and is_loopback(host_name(request.headers.get("host", "")))
        return local and not proxied and not self._settings.require_login

    async def require_viewer(self, request: Request) -> User | None:
        user = await self.user(request)
        if user is None and not self.is_open_to(request):
            raise _unknown("Sign in to see this.")
        return user

    async def require(self, request: Request, role: Role) -> User:
        user = await self.user(request)
        if user is None:
            raise _unknown("Sign in to do this.")
        if not user.role.covers(role):
            raise HTTPException(403, f"This needs the {role} role, and {user.name} has the {user.role} role.")
        return user

    async def sign_in(self, request: Request, response: Response, name: str, password: str) -> User:
        address = request.client.host if request.client else ""
        if wait := math.ceil(self._throttle.attempt(address, name)):
            raise HTTPException(429, f"Too many wrong passwords. Try again in {wait} s.", {"Retry-After": str(wait)})
        async with self._hashing:  # one at a time, since each takes 64 MB
            user = await asyncio.to_thread(self.users.by_password, name, password)
        if user is None:
            known = self.users.find(name)  # any other name may be a password typed in the wrong field
            log.warning("Sign-in refused", user=known and known.name, address=address)
            raise _unknown("The name or the password is wrong.")
        self._throttle.succeeded(address, name)
        await self._begin(request, response, user, NEVER)
        return user

    async def sign_in_by_token(self, request: Request, response: Response, token: str) -> User:
        user, expires = self._holder(token)
        await self._begin(request, response, user, expires)
        return user

    async def sign_out(self, request: Request, response: Response) -> None:
        await self._sessions.end(request.cookies.get(self._cookie, ""))
        response.delete_cookie(self._cookie)

    def _holder(self, token: str) -> tuple[User, int]:
        found = self.users.by_token(token, self._clock())
        if found is None:
            raise _unknown("This token or link is wrong, has expired or was revoked. Sign in, or get a new one.")
        return found[0], found[1].expires

    async def _begin(self, request: Request, response: Response, user: User, ends: int) -> None:
        await self._sessions.end(request.cookies.get(self._cookie, ""))
        encrypted = bool(self._settings.certificate) or request.headers.get("origin", "").startswith("https:")
        secret = await self._sessions.begin(user, ends)
        response.set_cookie(self._cookie, secret, _COOKIE_LIFE_S, secure=encrypted, httponly=True, samesite="strict")
        log.info("Signed in", user=user.name, address=request.client and request.client.host)


def _unknown(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
