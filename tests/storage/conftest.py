import pytest

from cmr_agent.adapters.storage import Storage
from tests.storage.records import at, config


@pytest.fixture
def storage(tmp_path, database_url):
    with Storage(config(tmp_path, database_url), clock=lambda: at(0)) as opened:
        yield opened
