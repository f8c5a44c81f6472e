"""Browser sessions. They are saved, so that a restart of the daemon does not sign the control room out."""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import structlog
from pydantic import TypeAdapter, ValidationError

from cmr_agent.adapters.atomic import write_atomically
from cmr_agent.adapters.users import User, Users, digest
from cmr_agent.domain.time import Clock, Nanos, nanos

_MOST_PER_USER = 50
_SAVES_PER_IDLE_TIME = 20

log = structlog.get_logger()


@dataclass(slots=True)
class _Session:
    user: str
    stamp: str
    used: Nanos
    ends: Nanos


@dataclass(frozen=True, slots=True)
class _Stored:
    version: Literal[1]
    sessions: dict[str, _Session]


_FORMAT = TypeAdapter(_Stored)


class Sessions:
    def __init__(self, path: Path, users: Users, idle_s: float, clock: Clock) -> None:
        self._path, self._users, self._idle, self._clock = path, users, nanos(idle_s), clock
        self._saving = asyncio.Lock()
        try:
            self._open = _FORMAT.validate_json(path.read_bytes()).sessions
        except OSError, ValidationError:
            self._open = {}

    async def begin(self, user: User, ends: Nanos) -> str:
        secret = secrets.token_urlsafe(32)
        self._open = {key: session for key, session in self._open.items() if self._is_current(session)}
        theirs = sorted((session.used, key) for key, session in self._open.items() if session.user == user.name)
        for _, key in theirs[: -_MOST_PER_USER + 1]:
            del self._open[key]
        self._open[digest(secret)] = _Session(user.name, user.stamp, self._clock(), ends)
        await self._save()
        return secret

    async def user(self, secret: str) -> User | None:
        """Counts as use of the session."""
        session = self._open.get(digest(secret))
        user = self._users.find(session.user) if session and self._is_current(session) else None
        if session is None or user is None or user.stamp != session.stamp:
            return None
        if abs(self._clock() - session.used) > self._idle // _SAVES_PER_IDLE_TIME:
            session.used = self._clock()
            await self._save()
        return user

    async def end(self, secret: str) -> None:
        if self._open.pop(digest(secret), None):
            await self._save()

    def _is_current(self, session: _Session) -> bool:
        return self._clock() < min(session.used + self._idle, session.ends)

    async def _save(self) -> None:
        async with self._saving:
            await asyncio.to_thread(self._write, _FORMAT.dump_json(_Stored(1, self._open)))

    def _write(self, data: bytes) -> None:
        try:
            write_atomically(self._path, data, 0o600)
        except OSError as error:
            # People must still get in on a full disk, and the old file would bring ended sessions back.
            log.warning("HMI sessions will not outlast a restart", path=str(self._path), reason=error.strerror)
            with suppress(OSError):
                self._path.unlink()
