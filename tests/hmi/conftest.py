from contextlib import ExitStack, closing

import pytest

from tests.hmi.served import Gateway, Served
from tests.support.browser import chromium, new_page


@pytest.fixture
def serve(tmp_path):
    with ExitStack() as stack:
        yield lambda *gateways, **settings: stack.enter_context(
            closing(Served(*gateways or [Gateway(tmp_path)], **settings))
        )


@pytest.fixture
def hmi(serve):
    return serve()


@pytest.fixture
def fleet(serve, tmp_path):
    """Two gateways that both have a P3."""
    shared = f"sqlite:///{tmp_path}/fleet.db"
    return serve(Gateway(tmp_path, "north", ("P3",), shared), Gateway(tmp_path, "south", ("P3", "P4"), shared))


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with new_page(browser) as page:
        yield page
