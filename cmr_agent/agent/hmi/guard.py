"""Checks on every request (host name, origin, size) and the security headers of every response."""

import socket
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cmr_agent.config.hmi import HmiSettings

_LARGEST_BODY = 16_384
_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "worker-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Guard:
    def __init__(self, app: ASGIApp, settings: HmiSettings) -> None:
        self._app = app
        self._names = {"localhost", socket.gethostname().lower(), settings.host.lower(), *settings.hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_RESPONSE_HEADERS)
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        refusal = self._refusal(scope["method"], Headers(scope=scope))
        app = JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _refusal(self, method: str, headers: Headers) -> tuple[int, str] | None:
        # Another site can point its own name at this address, but cannot serve pages from the bare address.
        name = host_name(headers.get("host", ""))
        if name not in self._names and not _is_address(name):
            return 421, f"This HMI does not answer to the name {name!r}. Add it to `hosts` under [hmi]."
        if "transfer-encoding" in headers:
            return 411, "Send a Content-Length."
        if int(headers.get("content-length", 0)) > _LARGEST_BODY:
            return 413, f"A request may hold at most {_LARGEST_BODY} bytes."
        if method in ("GET", "HEAD"):
            return None
        if not self._is_from_own_page(headers):
            return 403, "This request came from another site. Behind a proxy, pass the Host header on unchanged."
        # A form on another site cannot send this type, and a script there would have to ask first.
        if method == "POST" and headers.get("content-type", "").partition(";")[0].strip() != "application/json":
            return 415, "Send JSON, with the header Content-Type: application/json."
        return None

    @staticmethod
    def _is_from_own_page(headers: Headers) -> bool:
        if site := headers.get("sec-fetch-site"):
            return site == "same-origin"
        return "origin" not in headers or headers["origin"].partition("://")[2].lower() == headers["host"].lower()


def host_name(header: str) -> str:
    try:
        return (urlsplit(f"//{header}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
