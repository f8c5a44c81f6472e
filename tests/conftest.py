import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.needs import lacking

pytest_plugins = ["tests.support.postgres"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Tests run side by side, so each process keeps to one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def data_dir():
    """The public benchmark cases and historian exports, which are not in the repository."""
    folder = Path(os.environ.get("CMR_AGENT_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (folder / "judge.py").exists():
        lacking(f"no benchmark data in {folder}; set CMR_AGENT_DATA")
    return folder
