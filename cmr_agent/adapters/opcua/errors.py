"""Failures of a link, in words that name the cause and the fix."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from asyncua import ua

from cmr_agent.adapters.opcua.transport import BadReply
from cmr_agent.domain.errors import UserError


class ContinuityLost(Exception):
    """Values may be missing for good, so the subscription has to be built again."""


@lru_cache
def status_text(code: int) -> str:
    status = ua.StatusCode(code & 0xFFFF0000)
    return f"{status.name} ({status.doc.rstrip('.')})"


def explain(error: BaseException, endpoint: str) -> str:
    match error:
        case BaseExceptionGroup():
            return explain(error.exceptions[0], endpoint)
        case UserError():
            return str(error)
        case ContinuityLost():
            return f"{endpoint} {error}."
        case TimeoutError():
            return f"{endpoint} does not answer. Check the server and the network, or raise timeout_s."
        case ConnectionRefusedError():
            return f"{endpoint} refuses the connection. Check the address, and that its OPC UA server is running."
        case socket.gaierror():
            return f"The host name in {endpoint} cannot be resolved. Check its spelling."
        case ConnectionError():
            return f"{endpoint} closed the connection. Check the server and the network."
        case OSError(filename=None):
            reason = os.strerror(error.errno) if error.errno else error
            return f"Cannot reach {endpoint}: {reason}. Check the address and the network."
        case OSError():
            return f"Cannot use {error.filename}: {error.strerror}."
        case ua.UaStatusCodeError():
            return f"{endpoint} answered {status_text(error.code)}."
    what = error if isinstance(error, BadReply) else f"{type(error).__name__}: {str(error)[:200]}"
    return f"{endpoint} sent a reply that cannot be used ({what}). Check that it is an OPC UA server."


@contextmanager
def as_user_error(endpoint: str) -> Iterator[None]:
    """A malformed reply can surface from asyncua's decoder as nearly any exception."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(explain(error, endpoint)) from error
