import os
import stat

import pytest

from cmr_agent.adapters.atomic import make_folder, replacing, write_atomically


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_atomically(tmp_path / "a.csv", "old")
    with pytest.raises(RuntimeError), replacing(tmp_path / "a.csv") as partial:
        assert partial.suffix == ".csv"
        partial.write_text("half")
        raise RuntimeError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.csv", "old")]


def test_a_secret_is_private_from_its_first_byte(tmp_path):
    with replacing(tmp_path / "key", 0o600) as partial:
        assert stat.S_IMODE(partial.stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "key").stat().st_mode) == 0o600


def test_an_error_names_the_file_that_was_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError) as raised:
        write_atomically(tmp_path / "absent" / "a.csv", b"")
    assert raised.value.filename == str(tmp_path / "absent" / "a.csv")


def test_a_pipe_is_written_in_place(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_atomically(tmp_path / "pipe", b"rows")
    assert os.read(reader, 10) == b"rows"
    os.close(reader)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_what_root_writes_belongs_to_the_owner_of_the_folder(tmp_path):
    os.chown(tmp_path, 1234, 1234)
    make_folder(tmp_path / "a" / "b")
    write_atomically(tmp_path / "a" / "b" / "c", b"")
    assert {path.stat().st_uid for path in tmp_path.rglob("*")} == {1234}
