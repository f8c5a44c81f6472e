"""Serves the HMI inside the caller's event loop."""

import asyncio
import errno
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from cmr_agent.adapters.model_store import ModelStore
from cmr_agent.adapters.storage import History
from cmr_agent.agent.console import Console
from cmr_agent.agent.hmi.access import Access
from cmr_agent.agent.hmi.app import create_app
from cmr_agent.agent.hmi.archive import Archive
from cmr_agent.agent.hmi.live import Live
from cmr_agent.agent.hmi.parts import Parts
from cmr_agent.config.hmi import HmiSettings
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import Clock

_MOST_CONNECTIONS = 500


class HmiServer:
    """Takes the port at once, so that a clash is reported before anything else starts.

    `history` gives one gateway's history, or that of all for None. `recent` is what can still be read while the
    database is down. `health` and `metrics` are called on the event loop.
    """

    def __init__(
        self,
        settings: HmiSettings,
        state_dir: Path,
        console: Console,
        history: Callable[[str | None], History],
        *,
        health: Callable[[], tuple[bool, str]],
        metrics: Callable[[], bytes],
        recent: History | None = None,
        clock: Clock = time.time_ns,
    ) -> None:
        _check_certificate(settings)
        self._socket = _listen(settings)
        port = self._socket.getsockname()[1]
        settings = settings.model_copy(update={"listen": f"{settings.listen.rpartition(':')[0]}:{port}"})
        self.url = settings.url
        self._archive = Archive(history, recent)
        live, access = Live(console, settings.stale_after_s, clock), Access(settings, state_dir, clock)
        parts = Parts(settings, console, live, access, self._archive, ModelStore(state_dir), health, metrics, clock)
        self._config = uvicorn.Config(
            create_app(parts),
            ssl_certfile=settings.certificate,
            ssl_keyfile=settings.key,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            limit_concurrency=_MOST_CONNECTIONS,
            timeout_graceful_shutdown=1,
        )

    async def serve(self) -> None:
        """Runs until cancelled."""
        server = _Unsignalled(self._config)
        serving = asyncio.create_task(server.serve([self._socket]))
        try:
            await asyncio.shield(serving)
        finally:
            server.should_exit = True
            try:
                await serving
            finally:
                for connection in list(server.server_state.connections):
                    connection.transport.abort()
                self.close()

    def close(self) -> None:
        self._socket.close()
        self._archive.close()


class _Unsignalled(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def _listen(settings: HmiSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        taken = error.errno == errno.EADDRINUSE
        reason = "another program is using that port" if taken else str(error.strerror).partition(" (")[0].lower()
        raise UserError(
            f"The HMI cannot listen on {settings.listen}: {reason}. Set another `listen` under [hmi]."
        ) from None
    # Accepted sockets inherit this. Without it each response waits 40 ms between its header and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _check_certificate(settings: HmiSettings) -> None:
    if settings.certificate is None:
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.certificate, settings.key, password="")
    except OSError as error:
        files = " and ".join(str(path) for path in (settings.certificate, settings.key) if path)
        reason = "not a PEM certificate and its unencrypted key" if isinstance(error, ssl.SSLError) else error.strerror
        raise UserError(f"The HMI cannot use {files}: {reason}. Check `certificate` and `key` under [hmi].") from None
