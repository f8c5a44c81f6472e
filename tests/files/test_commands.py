"""score, import and export."""

import shutil
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from cmr_agent.adapters.files.writer import write_table
from cmr_agent.adapters.model_store import ModelStore
from cmr_agent.agent.calibration import load_active
from cmr_agent.agent.pipeline import Pipeline
from cmr_agent.config.load import load_config
from cmr_agent.domain.records import StageScores
from cmr_agent.domain.samples import Frame
from tests.files.support import START, TANK, run, tank


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    (folder / "cmr-agent.toml").write_text(TANK + "[compute]\nnice = 0\n")
    tank(4000).write_csv(folder / "healthy.csv")
    run("calibrate", "--stage", "S", "--from", folder / "healthy.csv", "--config", folder / "cmr-agent.toml")
    return folder


@pytest.fixture
def site(tmp_path, monkeypatch):
    (tmp_path / "cmr-agent.toml").write_text(TANK)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def with_model(calibrated, site):
    shutil.copytree(calibrated / "state", site / "state")
    return site


def scores(table):
    table.write_csv("in.csv")
    run("score", "--stage", "S", "in.csv", "--out", "scores.csv")
    return pl.read_csv("scores.csv", try_parse_dates=True)


def test_scores_are_those_of_the_live_pipeline(with_model):
    table = tank(1000, seed=1, leak=slice(500, None))
    config = load_config()
    spec, pipeline = config.spec("S"), Pipeline(config)
    pipeline.set_model("S", *load_active(ModelStore(config.state_dir), spec))
    frame = Frame.of(spec.tags, spec.period, int(START.timestamp()), table.select(spec.tags).to_numpy().T)
    [live] = (record for record in pipeline.feed("S", frame) if isinstance(record, StageScores))
    found = scores(table)
    assert found.columns[:6] == ["timestamp", "score", "alarm", "threshold", "state", "leading_tag"]
    assert found["timestamp"].dt.epoch("ns").to_list() == live.scores.time.tolist()
    assert found["score"].cast(pl.Float32).to_list() == live.scores.score.tolist()
    assert found["alarm"].to_list() == live.alarm.astype(int).tolist()
    assert (found["alarm"][0], found["alarm"][-1], found["leading_tag"][-1]) == (0, 1, "flow")


def test_each_gap_starts_again_and_rows_keep_their_own_stamps(with_model):
    table = tank(1000, seed=1, leak=slice(0, 500)).with_columns(pl.col("time") + timedelta(milliseconds=400))
    before, after = table[:500], table[505:]
    found = scores(pl.concat([before, after]))
    assert_frame_equal(found, pl.concat([scores(before), scores(after)]))
    assert found["timestamp"].to_list() == [*before["time"][31::16], *after["time"][31::16]]


def test_a_failed_score_says_why_and_leaves_the_old_result(with_model):
    (with_model / "scores.csv").write_text("earlier")
    tank(20).write_csv("short.csv")
    assert "32 unbroken samples" in run("score", "--stage", "S", "short.csv", "--out", "scores.csv", fails=True).stderr
    assert "also an input" in run("score", "--stage", "S", "short.csv", "--out", "short.csv", fails=True).stderr
    assert "no file absent.csv" in run("score", "--stage", "S", "absent.csv", "--out", "scores.csv", fails=True).stderr
    assert (with_model / "scores.csv").read_text() == "earlier"


def test_score_needs_a_model(site):
    assert "cmr-agent calibrate" in run("score", "--stage", "S", "any.csv", fails=True).stderr


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_import_then_export_gives_the_samples_back(site, name):
    holes = pl.int_range(pl.len()).is_between(100, 120)
    table = tank(600).with_columns(pl.when(~holes).then("flow")).filter(~pl.int_range(pl.len()).is_between(300, 349))
    table.write_csv("history.csv")
    assert "1,629 new, 0 replaced, 0 already" in run("import", "history.csv").stdout
    assert "0 new, 0 replaced, 1,629 already" in run("import", "history.csv").stdout
    run("export", "--stage", "S", "--out", name)
    back = pl.read_parquet(name) if name.endswith("parquet") else pl.read_csv(name, try_parse_dates=True)
    assert back.columns == ["timestamp", "valve", "speed", "flow"]
    assert back.rows() == table.rows()
    run("export", "--stage", "S", "--out", "part.csv", "--start", "2024-03-13T00:01", "--end", "2024-03-13T00:02")
    assert len(pl.read_csv("part.csv")) == 60


def test_a_failed_import_stores_nothing(site, small_chunks):
    (site / "history.csv").write_text(tank(300).write_csv() + "2024-02-31 00:00:00,1,1,1\n")
    assert "line 302" in run("import", "history.csv", fails=True).stderr
    assert "no recorded samples" in run("export", "--stage", "S", "--out", "out.csv", fails=True).stderr
    assert not (site / "out.csv").exists()


def test_an_import_may_hold_some_of_the_tags(site):
    tank(50).drop("flow").write_csv("causes.csv")
    tank(50).select("time", "flow").write_csv("effects.csv")
    tank(50).select("time", other="flow").write_csv("other.csv")
    assert "no values for flow" in run("import", "causes.csv").stdout
    run("import", "effects.csv")
    assert "has no tag valve" in run("import", "other.csv", fails=True).stderr
    run("export", "--stage", "S", "--out", "out.parquet")
    assert pl.read_parquet("out.parquet").rows() == tank(50).rows()


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    write_table(tmp_path / "out.csv", [pl.DataFrame({"=A1": [-1.5], "leading_tag": ["@SUM(1)"]})])
    assert (tmp_path / "out.csv").read_text() == "'=A1,leading_tag\n-1.5,'@SUM(1)\n"
