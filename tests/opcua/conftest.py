import pytest
import pytest_asyncio

from cmr_agent.adapters.opcua.stamps import load_loops
from tests.opcua.peer import serving
from tests.support.proxy import Proxy


@pytest.fixture(scope="session", autouse=True)
def _compiled():
    load_loops()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_peer():
    async with serving() as peer:
        yield peer


@pytest_asyncio.fixture(loop_scope="module")
async def peer(shared_peer):
    yield shared_peer
    await shared_peer.clear()


@pytest.fixture
def proxy(peer):
    with Proxy(peer.port, record=True) as proxy:
        yield proxy
