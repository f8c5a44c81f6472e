"""The public benchmark cases, from `calibrate` to `score` through the command line."""

import json
import subprocess
import sys

import pytest

from tests.files.support import run


def judged(data_dir, folder, name, detector=""):
    case = json.loads((data_dir / name / "case.json").read_text())
    keys = "".join(
        f"{key} = {json.dumps(case[key])}\n" for key in ("causes", "effects", "period_s", "window", "stride")
    )
    (folder / "case.toml").write_text(f"[stages.S]\n{keys}[compute]\nnice = 0\n[detector]\n{detector}")
    common = "--stage", "S", "--config", folder / "case.toml"
    run("calibrate", "--from", data_dir / name / "healthy.parquet", *common)
    run("score", data_dir / name / "test.parquet", "--out", folder / "scores.csv", *common)
    judge = [sys.executable, data_dir / "judge.py", data_dir / name, folder / "scores.csv"]
    return json.loads(subprocess.run(judge, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("name", ["ball_screw", "batadal", "rotary_gear", "tep"])
def test_every_window_is_scored_after_a_quick_fit(data_dir, tmp_path, name):
    result = judged(data_dir, tmp_path, name, "steps = 10")
    assert result["scored"] == 1
    assert result["auroc"] > 0.6


def test_the_defaults_find_the_pump_leak(data_dir, tmp_path):
    result = judged(data_dir, tmp_path, "zema_pump")
    assert result["scored"] == 1
    assert result["auroc"] >= 0.96
