from itertools import count

import pytest

from cmr_agent.adapters.files import series, tables


@pytest.fixture
def saved(tmp_path):
    numbers = count()

    def save(text, encoding="utf-8"):
        path = tmp_path / f"file [{next(numbers)}].csv"
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a small file take the paths of a very large one."""
    monkeypatch.setattr(tables, "_CHUNK_CHARS", 400)
    monkeypatch.setattr(tables, "_HEAD_ROWS", 6)
    monkeypatch.setattr(series, "_IN_MEMORY_BYTES", 1)
    monkeypatch.setattr(series, "_MARK_EVERY", 4)
    monkeypatch.setattr(series, "_MERGE_ROWS", 16)
