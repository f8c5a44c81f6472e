import re
from datetime import timedelta
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import cmr_agent
from tests.files.support import START, TANK, tank


def test_pandas_in_gives_pandas_out():
    frame = tank(50).to_pandas().set_index("time").tz_localize(None)
    with pytest.raises(cmr_agent.UserError, match="no zone"):
        cmr_agent.read(frame)
    table = cmr_agent.read(frame, ["flow"], period_s=10, timezone="UTC")
    assert isinstance(table, pd.DataFrame)
    assert table["flow"].tolist() == frame["flow"].iloc[::10].tolist()


def test_propose_calibrate_and_score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, split = tank(6000, leak=slice(5000, None)), START + timedelta(seconds=4000)
    model = cmr_agent.calibrate(data, cmr_agent.propose(data) + "[detector]\nsteps = 10\n", end=split)
    scores = model.score(data, start=split)
    leaking = pl.col("timestamp") >= START + timedelta(seconds=5000)
    assert scores.filter(leaking)["score"].median() > scores.filter(~leaking)["score"].max()
    assert model.score(data.to_pandas(), start=split)["score"].tolist() == scores["score"].to_list()
    assert "Threshold" in model.report
    assert not list(tmp_path.iterdir())


def test_load_needs_a_stored_model(tmp_path):
    (tmp_path / "site.toml").write_text(TANK)
    with pytest.raises(cmr_agent.UserError, match="has no model"):
        cmr_agent.load(tmp_path / "site.toml")


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    example = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    tank(6000).write_csv("history.csv")
    names = {}
    exec(example.replace("propose(samples)", r'propose(samples) + "[detector]\nsteps = 10\n"'), names)
    assert names["scores"]["timestamp"][0] > START + timedelta(hours=1)
    assert "Data quality" in Path("backtest.html").read_text()
