"""The local door to a running daemon: a Unix socket in the state directory, one JSON line each way."""

import fcntl
import getpass
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cmr_agent.adapters.atomic import make_folder
from cmr_agent.adapters.codec import from_json, to_json
from cmr_agent.config.schema import Config
from cmr_agent.domain.commands import Command
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.status import GatewayStatus

_TIMEOUT_S = 60


class NotRunning(UserError):
    pass


@dataclass(frozen=True)
class Request:
    """With no command it asks for the status."""

    command: Command | None = None
    user: str = ""


@dataclass(frozen=True)
class Reply:
    text: str = ""
    refused: bool = False
    status: GatewayStatus | None = None


def local_user() -> str:
    return os.environ.get("SUDO_USER") or getpass.getuser()


@contextmanager
def daemon_lock(state_dir: Path) -> Iterator[None]:
    make_folder(state_dir, 0o750)
    with (state_dir / "daemon.lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"A cmr-agent daemon is already running on {state_dir}. Stop it first, or use another state_dir."
            ) from None
        yield


@contextmanager
def socket_address(state_dir: Path) -> Iterator[str]:
    """A socket's path is limited to 108 bytes, so it goes by way of the open folder."""
    folder = os.open(state_dir, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/control.sock"
    finally:
        os.close(folder)


def send(config: Config, command: Command, user: str) -> str:
    return _exchange(config.state_dir, Request(command, user)).text


def ask_status(config: Config) -> GatewayStatus:
    status = _exchange(config.state_dir, Request()).status
    assert status is not None
    return status


def _exchange(state_dir: Path, request: Request) -> Reply:
    try:
        with socket_address(state_dir) as address, socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_TIMEOUT_S)
            connection.connect(address)
            connection.sendall(to_json(request) + b"\n")
            line = connection.makefile("rb").readline()
    except FileNotFoundError, ConnectionError:
        line = b""
    except PermissionError:
        raise UserError(f"No permission to reach the daemon in {state_dir}. Run this as its user, with sudo.") from None
    except TimeoutError:
        raise UserError(f"The daemon on {state_dir} did not answer in {_TIMEOUT_S} s. See its log.") from None
    if not line.endswith(b"\n"):
        raise NotRunning(f"No daemon is running on {state_dir}. Start it with `cmr-agent run`.")
    reply = from_json(Reply, line)
    if reply.refused:
        raise UserError(reply.text)
    return reply
