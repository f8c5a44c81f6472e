"""Headless Chromium under Playwright. A page that logs an error, or reaches for another host, fails its test."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.support.needs import program

PANEL = {"viewport": {"width": 1920, "height": 1080}}
TABLET = {"viewport": {"width": 810, "height": 1080}, "has_touch": True}

_PATIENCE_MS = 90_000
_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    """Playwright runs an event loop in this thread meanwhile, so leave the block before any async test starts."""
    path = program("chromium")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_OFFLINE) as browser:
        yield browser


@contextmanager
def new_page(browser, device=PANEL, **options):
    """With cookies of its own. Failed requests are not errors, since tests cause them."""
    faults = []

    def on_console(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def on_request(request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1"):
            faults.append(f"asked for {request.url}")

    with browser.new_context(**device, **options) as context:
        context.set_default_timeout(_PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", on_console)
        page.on("request", on_request)
        try:
            yield page
        finally:
            assert not faults, faults
