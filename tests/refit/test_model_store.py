import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cmr_agent.adapters.model_store import ModelStore, Request, Superseded, Version
from cmr_agent.domain.errors import UserError


@pytest.fixture
def store(tmp_path):
    return ModelStore(tmp_path, keep=3)


def refit(store, parent=1):
    return store.add("P3", b"refit", Version(2, "refit", parent=parent), "activate")


def test_reading_an_unknown_stage_creates_nothing(store, tmp_path):
    assert (store.active("P3"), store.approved("P3"), store.versions("P3")) == (None, None, [])
    assert not list(tmp_path.iterdir())


def test_refits_are_bounded_and_never_displace_the_approved_version(store, tmp_path):
    store.add("P3", b"first", Version(1), sample=b"healthy")
    for _ in range(20):
        refit(store)
    assert [each.number for each in store.versions("P3")] == [1, 19, 20, 21]
    assert (store.active("P3"), store.approved("P3"), store.read("P3", 1)) == (21, 1, b"first")
    assert store.read_sample("P3", 21) == b"healthy"
    assert len(list((tmp_path / "models" / "P3").iterdir())) == 4 * 3 + 1


def test_refits_start_from_the_latest_retrain_which_is_kept(store):
    store.add("P3", b"first", Version(1))
    retrained = store.add("P3", b"new weights", Version(2, "retrain"), "activate")
    for _ in range(6):
        refit(store, retrained)
    assert (store.state("P3").base, store.approved("P3"), store.read("P3", retrained)) == (2, 1, b"new weights")


def test_each_rollback_goes_further_back(store):
    store.add("P3", b"first", Version(1))
    refit(store), refit(store)
    for expected in (2, 1):
        store.approve("P3", store.state("P3").previous, 5)
        assert store.active("P3") == store.approved("P3") == expected
    assert store.state("P3").previous is None
    assert refit(store) == 4


def test_a_declared_baseline_leaves_no_active_version_until_one_is_approved(store):
    store.add("P3", b"first", Version(1))
    store.declare_baseline("P3", Request(5, "eng", "new pump"))
    assert store.active("P3") is None and "new pump" in store.state("P3").why_inactive
    version = store.add("P3", b"second", Version(6, "baseline"), "await_approval")
    assert store.active("P3") is None and "approval" in store.state("P3").why_inactive
    store.approve("P3", version, 7)
    assert store.active("P3") == 2 and store.state("P3").why_inactive is None


def test_a_job_cannot_undo_a_choice_made_while_it_ran(store):
    store.add("P3", b"first", Version(1))
    before = store.state("P3")
    store.add("P3", b"calibrated meanwhile", Version(2))
    with pytest.raises(Superseded):
        store.add("P3", b"refit", Version(3, parent=1), "activate", unchanged_since=before)
    assert store.active("P3") == 2


def test_a_request_made_during_a_run_is_not_answered_by_it(store):
    first, second = Request(1, "a"), Request(2, "b")
    store.request("P3", "refit", first)
    store.request("P3", "refit", second)
    store.note_run("P3", "refit", 3, first)
    assert store.state("P3").requests == {"refit": second}


def test_a_damaged_version_is_named_and_cannot_be_approved(store):
    store.add("P3", b"first", Version(1))
    store.add("P3", b"second", Version(2))
    store.path("P3", 1).write_bytes(b"firsT")
    with pytest.raises(UserError, match=r"1\.model is damaged"):
        store.approve("P3", 1, 3)
    with pytest.raises(UserError, match=r"no model version 9\. Its versions: 1, 2"):
        store.approve("P3", 9, 3)
    assert store.active("P3") == 2


def test_a_damaged_state_file_is_reported_and_mended_without_losing_a_version(store, tmp_path):
    store.add("P3", b"first", Version(1))
    store.add("P3", b"second", Version(2))
    (tmp_path / "models" / "P3" / "state.json").write_bytes(b"\0" * 40)
    with pytest.raises(UserError, match="models activate"):
        store.active("P3")
    store.approve("P3", 1, 3)
    assert (store.active("P3"), store.state("P3").versions) == (1, (1, 2))


def test_the_first_format_of_the_state_file_opens(store, tmp_path):
    (tmp_path / "models" / "P3").mkdir(parents=True)
    (tmp_path / "models" / "P3" / "state.json").write_text(
        '{"latest":2,"versions":[1,2],"activations":[1,2],"approvals":[1],"approved_at":1,"base":1,'
        '"awaiting_approval":null,"baseline":null,"last_runs":{"refit":2},"requests":{},"format":1}'
    )
    assert (store.active("P3"), store.approved("P3")) == (2, 1)


def test_writers_side_by_side_get_a_number_each(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        numbers = pool.map(lambda _: ModelStore(tmp_path).add("P3", b"model", Version(1)), range(20))
    assert sorted(numbers) == list(range(1, 21))


WRITER = """
import sys
from cmr_agent.adapters.model_store import ModelStore, Version
store = ModelStore(sys.argv[1], keep=2)
while True:
    print(store.add("P3", bytes(300_000), Version(2, parent=1), "activate"), flush=True)
"""


def test_a_writer_killed_at_any_moment_leaves_a_whole_active_model(store, tmp_path):
    store.add("P3", b"first", Version(1), sample=b"healthy")
    pause = random.Random(0)
    for _ in range(8):
        with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], stdout=subprocess.PIPE) as writer:
            first = int(writer.stdout.readline())
            time.sleep(pause.uniform(0, 0.03))
            writer.kill()
            reported = max([first, *map(int, writer.stdout.read().split())])
        assert store.active("P3") >= reported
        assert store.read("P3", store.active("P3")) == bytes(300_000) and store.read("P3", 1) == b"first"
    refit(store)
    assert {path.stem for path in (tmp_path / "models" / "P3").iterdir()} == {
        "state",
        *map(str, store.state("P3").versions),
    }
