import json

import pytest
from click.testing import CliRunner

from cmr_agent.agent.cli import main
from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.models.evaluation.methods import ablations
from tests.evaluation.layouts import swat_rows, write_case, write_paderborn, write_swat, write_zema

QUICK = ["--set", "steps=2", "--set", "batch_size=2", "--set", "folds=2", "--set", "layers=1", "--set", "d_model=16"]


def evaluate(*arguments):
    return CliRunner().invoke(main, ["evaluate", *map(str, arguments)], catch_exceptions=False)


def results(*arguments):
    done = evaluate(*arguments, "--json")
    assert done.exit_code == 0, done.output
    return {each["method"]: each for each in json.loads(done.stdout)["results"]}


def test_one_short_seed_finds_the_pump_leak(data_dir):
    figures = results(data_dir / "zema_pump", "--seeds", 1, "--set", "steps=150")["detector"]["mean"]
    assert figures["auroc"] > 0.95
    assert figures["auroc_hard"] > 0.9
    assert figures["healthy_in_alarm"] < figures["faulty_in_alarm"]


def test_every_method_runs_on_a_case(tmp_path):
    found = results(write_case(tmp_path), "--methods", "all", "--seeds", 1, *QUICK)
    groups = [each["group"] for each in found.values()]
    assert [groups.count(group) for group in ("detector", "paper", "classic", "deep")] == [1, 3, 6, 10]
    assert {"without Mamba", "without causes"} <= found.keys()
    assert found["linear residual"]["mean"]["auroc_stealthy"] > 0.9 > found["limit check"]["mean"]["auroc_stealthy"]


def test_the_table_has_a_row_per_method_and_ranks_them_over_the_folders(tmp_path):
    folders = [write_case(tmp_path / name) for name in ("east", "west")]
    lines = evaluate(*folders, "--methods", "detector,classic", "--seeds", 2, *QUICK).stdout.splitlines()
    assert lines[0] == "east"
    assert lines[1].split()[:6] == ["method", "runs", "AUROC", "±", "hard", "stealthy"]
    assert lines[2].split()[:2] == ["detector", "2"]
    assert "west" in lines
    assert "error against the best classic" in lines[-8]


def test_zema_runs_under_its_preset(tmp_path):
    found = results(write_zema(tmp_path, [0, 0, 0, 0, 1, 2] * 8), "--methods", "paper", "--seeds", 1, *QUICK)
    assert found["preset zema"]["mean"]["auroc_weak_leak"] > 0.9


def test_paderborn_runs_under_its_preset(tmp_path):
    write_paderborn(tmp_path, ["K001", "K002", "K003", "KA01", "KA04"], length=800_000)
    found = results(tmp_path, "--methods", "paper", "--splits", 1, "--seeds", 1, *QUICK)["preset paderborn"]
    assert len(found["runs"]) == 1
    assert {"auroc_artificial", "auroc_real"} <= found["mean"].keys()


def test_swat_runs_under_its_preset(tmp_path):
    write_swat(tmp_path / "SWaT_Dataset_Normal_v1.csv", swat_rows(6400))
    labels = dict.fromkeys([*range(400, 500), *range(1000, 1100)], "Attack")
    write_swat(tmp_path / "SWaT_Dataset_Attack_v0.csv", swat_rows(1600, labels, overflow=range(400, 500)))
    found = results(tmp_path, "--methods", "paper", "--seeds", 1, *QUICK)
    assert "auroc_stealthy" in found["preset swat"]["mean"]


@pytest.mark.parametrize("preset", ["default", "paderborn", "zema", "swat"])
def test_each_ablation_is_a_different_detector(preset):
    settings = DetectorSettings(preset=preset)
    variants = [settings, *dict(ablations(settings)).values()]
    assert len({(each.recipe, each.mamba, each.causal) for each in variants}) == len(variants) >= 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--methods", "magic"], "Choose from detector"),
        (["--set", "stepz=3"], "steps"),
        (["--set", "steps=0"], "steps must be from 1"),
        (["--set", "steps"], "needs a value"),
        (["no-such-folder"], "is not a folder"),
    ],
)
def test_a_mistake_gets_one_message_before_any_work(tmp_path, arguments, message):
    done = evaluate(write_case(tmp_path), *arguments)
    assert (done.exit_code, done.stdout) == (1, "")
    assert message in done.stderr


def test_settings_come_from_a_configuration_file(tmp_path):
    (config := tmp_path / "gateway.toml").write_text("[detector]\nseed = 4\npreset = 'zema'\n")
    arguments = write_case(tmp_path), "--seeds", 1, *QUICK
    assert results(*arguments, "--config", config) == results(*arguments, "--set", "seed=4", "--set", "preset=zema")
