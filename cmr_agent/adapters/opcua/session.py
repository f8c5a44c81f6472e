"""A session with one server, which can outlive its socket."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from asyncua import Client, ua
from asyncua.common.utils import Buffer
from cryptography import x509

from cmr_agent.adapters.opcua import security
from cmr_agent.adapters.opcua.certificates import thumbprint
from cmr_agent.adapters.opcua.clock import ServerClock
from cmr_agent.adapters.opcua.decode import Reply
from cmr_agent.adapters.opcua.errors import as_user_error, status_text
from cmr_agent.adapters.opcua.transport import GuardedClient, Socket
from cmr_agent.config.opcua import OpcUaSettings
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import Clock

_SHORTEST_WAIT_S = 10.0  # for a service call: small controllers take seconds over a thousand items
_CLOSING_WAIT_S = 2.0
_LOGIN_FAULTS = ("BadUser", "BadIdentity")
_CERTIFICATE_FAULTS = ("BadCertificate", "BadSecurityChecksFailed")


class Session:
    """Uses asyncua for the handshake alone: none of its background tasks run."""

    def __init__(self, settings: OpcUaSettings, state_dir: Path, clock: Clock = time.time_ns) -> None:
        self.settings = settings
        self.clock = ServerClock(clock)
        self.lifetime_s = max(30.0, 3 * settings.timeout_s)  # how long the server is asked to wait for us
        self.call_sizes: dict[int, int] = {}  # the most operations in one call, by the node that states the limit
        self._state_dir = state_dir
        self._wait_s = max(settings.timeout_s, _SHORTEST_WAIT_S)
        self._client = self._new_client()
        self._credentials = security.Credentials(None, None)
        self._server_certificate: x509.Certificate | None = None
        self._renewal: asyncio.Task[None] | None = None
        self._exists = False
        self._failed_resumes = 0

    @property
    def warnings(self) -> list[str]:
        found = [identity.warning() for identity in self._credentials.identities]
        if self._server_certificate:
            found.append(security.server_warning(self._server_certificate))
        return [warning for warning in found if warning]

    async def discover(self) -> ua.EndpointDescription:
        """Asks over an unsecured channel, which every server allows for this purpose."""
        self._client = self._new_client()
        try:
            await self._connect()
            await self._open_channel()
            endpoints = await self._client.get_endpoints()
            await self._client.close_secure_channel()
        finally:
            self.drop()
        return security.choose_endpoint(endpoints, self.settings)

    async def open(self) -> None:
        """Starts a new session."""
        self._exists = False
        self.call_sizes.clear()
        self._credentials = await asyncio.to_thread(security.Credentials.load, self.settings, self._state_dir)
        self.require_valid_certificates()
        self._client = self._client_for(await self.discover())
        await self._connect()
        with_certificate = self._credentials.application is not None
        try:
            await self._open_channel()
            created = await self._client.create_session()
        except ua.UaStatusCodeError as error:
            if with_certificate and ua.StatusCode(error.code).name.startswith(_CERTIFICATE_FAULTS):
                raise self._refusal(f"refused our certificate with {ua.StatusCode(error.code).name}") from None
            raise
        except ConnectionError:
            if with_certificate:
                raise self._refusal("hung up on our certificate, so it has probably refused it") from None
            raise
        try:
            policy = self._client.security_policy
            security.check_login(Client.find_endpoint(created.ServerEndpoints, policy.Mode, policy.URI), self.settings)
            await self._log_in()
        except Exception:
            await self._end()
            raise
        self._exists, self._failed_resumes = True, 0

    async def resume(self) -> bool:
        """Carries the session over to a new socket. False if there is none to carry; raises if unreachable."""
        if not self._exists:
            return False
        await self._connect()
        try:
            await self._open_channel()
            await self._log_in()
        except ua.UaStatusCodeError, UserError:
            self._exists = False
            self.drop()
        except Exception:
            # Either the network failed again, or the server has a new certificate and hangs up on the old one.
            self._failed_resumes += 1
            self._exists = self._failed_resumes < 2
            raise
        self._failed_resumes = 0
        return self._exists

    async def close(self) -> None:
        """Frees the session and its subscriptions on the server, if it can be reached."""
        try:
            if self._exists:
                self._exists = False
                await self._end()
        finally:
            self.drop()

    def drop(self) -> None:
        """Closes the socket and leaves the session on the server."""
        if self._renewal:
            self._renewal.cancel()
        self._client.disconnect_socket()

    def require_valid_certificates(self) -> None:
        for identity in self._credentials.identities:
            identity.require_valid()

    def send(self, request: Any, timeout: float = 0) -> asyncio.Future[Buffer]:
        link = self._client.uaclient.protocol
        if not isinstance(link, Socket):
            raise ConnectionResetError
        return link.send(request, timeout)

    async def call(self, request: Any) -> Reply:
        sent = self.clock.now()
        async with asyncio.timeout(self._wait_s):
            reply = Reply(await self.send(request, self._wait_s))
        self.clock.observe(sent, reply.sent_at)
        return reply

    def _new_client(self) -> Client:
        client = Client(self.settings.endpoint)
        client.uaclient = GuardedClient(self._wait_s)
        client.name = client.description = "cmr-agent"
        client.product_uri = "urn:cmr-agent"
        client.application_uri = f"urn:{socket.gethostname()}:cmr-agent:client"
        client.session_timeout = self.lifetime_s * 1000
        return client

    def _client_for(self, endpoint: ua.EndpointDescription) -> Client:
        client, own, user = self._new_client(), self._credentials.application, self._credentials.user
        if own:
            chain = security.server_chain(endpoint, self.settings)
            security.verify_server(chain, self.settings, self._state_dir)
            self._server_certificate = chain[0]
            client.application_uri = own.uri
            client.security_policy = security.channel_policy(endpoint, chain[0], own)
            client.uaclient.set_security(client.security_policy)
        if user:
            client.user_certificate, client.user_private_key = user.certificate, user.key
        return client

    async def _connect(self) -> None:
        self.drop()
        async with asyncio.timeout(self.settings.timeout_s):
            await self._client.connect_socket()
            await self._client.send_hello()

    async def _open_channel(self) -> None:
        await self._client.open_secure_channel()
        self._renewal = asyncio.create_task(_keep_renewing(self._client))

    async def _log_in(self) -> None:
        settings = self.settings
        password = settings.password.reveal() if settings.password else None
        try:
            await self._client.activate_session(settings.username, password, self._client.user_certificate)
        except ua.UaStatusCodeError as error:
            name = ua.StatusCode(error.code).name
            if name.startswith(_LOGIN_FAULTS) or (settings.user_certificate and name.startswith(_CERTIFICATE_FAULTS)):
                who = settings.username or settings.user_certificate or "an anonymous user"
                raise security.LoginRefused(
                    f"{settings.endpoint} refused the login of {who}: {status_text(error.code)}. "
                    "Check the login in the configuration, and its rights on the server."
                ) from None
            if self._credentials.application and name.startswith(_CERTIFICATE_FAULTS):
                raise self._refusal(f"refused our certificate with {name}") from None
            raise

    async def _end(self) -> None:
        with suppress(Exception):  # the server drops it anyway when its lifetime is up
            async with asyncio.timeout(_CLOSING_WAIT_S):
                await self.send(ua.CloseSessionRequest(DeleteSubscriptions=True), _CLOSING_WAIT_S)
                await self._client.close_secure_channel()

    def _refusal(self, what: str) -> UserError:
        own = self._credentials.application
        assert own is not None
        return UserError(
            f"{self.settings.endpoint} {what}. Have the server trust {own.path} "
            f"(thumbprint {thumbprint(own.certificate)}); most keep it in a list of rejected certificates."
        )


async def _keep_renewing(client: Client) -> None:
    """A secure channel's keys have a lifetime."""
    try:
        while True:
            await asyncio.sleep(max(0.75 * client.secure_channel_timeout / 1000, 0.1))
            await client.open_secure_channel(renew=True)
    except Exception:
        client.disconnect_socket()  # whoever waits on the link then reports it


@asynccontextmanager
async def connected(settings: OpcUaSettings, state_dir: Path, clock: Clock = time.time_ns) -> AsyncIterator[Session]:
    """A session for one job. Any failure in the block leaves it as a UserError."""
    session = Session(settings, state_dir, clock)
    try:
        with as_user_error(settings.endpoint):
            await session.open()
            yield session
    finally:
        await session.close()
