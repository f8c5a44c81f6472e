import json
import time

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from cmr_agent.adapters.model_store import ModelStore
from cmr_agent.adapters.plant.plant import Plant
from cmr_agent.adapters.storage import Storage
from cmr_agent.agent.calibration import healthy_sample, load_active
from cmr_agent.agent.cli import main
from cmr_agent.config.load import load_config
from cmr_agent.domain.eligibility import within
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.samples import Quality
from cmr_agent.domain.time import HOUR, iso

CONFIG = """
compute.nice = 0
detector.steps = 10
[stages.P2]
causes = ["P101", "P201"]
effects = ["FIT201", "AIT201"]
window = 32
"""
START = (time.time_ns() // HOUR - 24) * HOUR


@pytest.fixture
def frame():
    return Plant(start=START).advance(3 * 3600)["P2"]


@pytest.fixture
def run(tmp_path, monkeypatch, without_workers):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CMR_AGENT_CONFIG", raising=False)
    (tmp_path / "cmr-agent.toml").write_text(CONFIG)

    def invoke(line, *more, fails=False):
        result = CliRunner().invoke(main, [*line.split(), *more], catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        assert not (fails and result.stdout)
        return result.stderr if fails else result.stdout

    return invoke


def write(frame, **replaced):
    columns = dict(zip(frame.tags, frame.values, strict=True)) | replaced
    stamps = pl.from_epoch(pl.Series("timestamp", frame.times()), "ns").dt.replace_time_zone("UTC")
    table = pl.DataFrame({tag: values for tag, values in columns.items() if values is not None})
    table.with_columns(stamps).write_parquet("healthy.parquet")


def record(frame):
    with Storage(load_config()) as storage:
        storage.import_frames([("P2", frame)])


def test_calibrating_from_a_file_prints_the_period_and_ties_the_model_to_the_settings(run, frame, tmp_path):
    write(frame)
    printed = run(
        f"calibrate --stage P2 --from healthy.parquet --start {iso(START + HOUR)} --end {iso(START + 2 * HOUR)}"
    )
    assert f"{iso(START + HOUR)} to {iso(START + 2 * HOUR)}" in printed and "Version 1" in printed
    store = ModelStore(tmp_path / "state")
    assert load_active(store, load_config().spec("P2"))[0] == 1

    (tmp_path / "cmr-agent.toml").write_text(CONFIG.replace("32", "48\nstride = 16").replace(', "AIT201"', ""))
    with pytest.raises(UserError, match=r"effects was \['FIT201', 'AIT201'\], now \['FIT201'\]; window was 32, now 48"):
        load_active(store, load_config().spec("P2"))
    assert "other settings" in run("models activate --stage P2 1", fails=True)
    store.path("P2", 1).write_bytes(store.path("P2", 1).read_bytes()[:-9])
    with pytest.raises(UserError, match=r"1\.model is damaged.*calibrate"):
        load_active(store, load_config().spec("P2"))


def test_models_are_steered_compared_and_rolled_back_with_no_daemon(run, frame, tmp_path):
    record(frame)
    run(f"models mark faulty --stage P2 --start {iso(START + HOUR)} --end {iso(START + 2 * HOUR)} --reason leak")
    run("calibrate --stage P2")
    periods = ModelStore(tmp_path / "state").describe("P2", 1).periods
    assert len(periods) == 2 and not within(periods, [(START + HOUR, START + 2 * HOUR)])
    assert "Too little data" in run("models refit --stage P2", fails=True)

    run(f"models mark healthy --stage P2 --start {iso(START)} --end {iso(START + 3 * HOUR)} --reason", "no leak found")
    assert "version 2 activated" in run("models refit --stage P2")
    assert run("models compare --stage P2").splitlines()[0].split() == ["Version", "1", "2"]
    assert "Threshold" in run("models show --stage P2 2")
    assert "Version 1 is the active" in run("models --config cmr-agent.toml rollback --stage P2")
    assert "no earlier version" in run("models rollback --stage P2", fails=True)
    listed = json.loads(run("models --json"))["stages"]["P2"]
    assert (listed["active"], [each["job"] for each in listed["versions"]]) == (1, ["calibrate", "refit"])
    assert listed["next_refit"].endswith(" UTC")
    history = run("models history --stage P2")
    assert all(words in history for words in ("no leak found", "refit skipped", "refit activated", "Activated by hand"))

    run("models baseline --stage P2 --reason overhaul")
    assert "collecting a new baseline" in run("models list")
    assert "Too little healthy data" in run("calibrate --stage P2", fails=True)


@pytest.mark.parametrize(
    ("arguments", "replaced", "words"),
    [
        ("--stage P9 --from healthy.parquet", {}, "no stage 'P9'"),
        ("--stage P2 --from healthy.parquet", {"AIT201": None}, "no tag AIT201"),
        ("--stage P2 --from healthy.parquet", {"AIT201": np.full(3 * 3600, np.nan)}, "AIT201 has no good values"),
        ("--stage P2 --from absent.csv", {}, "absent.csv"),
        (f"--stage P2 --from healthy.parquet --end {iso(START + HOUR // 30)}", {}, "it has 121 samples (2 min)"),
        ("--stage P2 --start 2026-02-01 --end 2026-01-01", {}, "before --end"),
        ("--stage P2", {}, "none recorded"),
        ("--stage P2 --history", {}, "needs --start"),
        ("--stage P2 --history --start 2026-01-01", {}, "one OPC UA source"),
    ],
)
def test_what_cannot_be_calibrated_gets_one_clear_message(run, frame, arguments, replaced, words):
    write(frame, **replaced)
    message = run(f"calibrate {arguments}", fails=True)
    assert words in message and message.count("Error:") == 1


def test_a_recorded_tag_with_no_values_is_named(run, frame):
    frame.values[3], frame.quality[3] = np.nan, Quality.BAD
    record(frame)
    assert "no values for AIT201" in run("calibrate --stage P2", fails=True)


def test_uncertain_values_are_learned_only_if_the_stage_says_so(run, frame, tmp_path):
    frame.quality[3] = Quality.UNCERTAIN
    with pytest.raises(UserError, match=r'AIT201 was uncertain \(uncertain = "learn"'):
        healthy_sample(load_config(), "P2", [frame])
    (tmp_path / "cmr-agent.toml").write_text(CONFIG + 'uncertain = "learn"')
    assert len(healthy_sample(load_config(), "P2", [frame])[0]) == len(frame)
