import runpy
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from cmr_agent.adapters.datasets import case
from cmr_agent.domain.benchmark import Benchmark, Trial
from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run
from cmr_agent.models.evaluation.compare import Result, compare, error_ratios
from cmr_agent.models.evaluation.judge import Judge, Verdicts, auroc
from cmr_agent.models.evaluation.methods import methods_of
from cmr_agent.models.replay import windows_of
from tests.evaluation.layouts import write_case

scores = st.lists(st.integers(0, 5), min_size=1, max_size=30)


@pytest.fixture(scope="module")
def published_judge(data_dir):
    return runpy.run_path(str(data_dir / "judge.py"))


@given(scores, scores)
def test_auroc_equals_that_of_scikit_learn(healthy, faulty):
    expected = roc_auc_score([0] * len(healthy) + [1] * len(faulty), healthy + faulty)
    assert auroc(np.array(healthy), np.array(faulty)) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["zema_pump", "ball_screw", "batadal", "tep", "rotary_gear", "row", "segment"])
def test_our_figures_equal_those_of_the_judge_that_comes_with_the_data(published_judge, data_dir, tmp_path, name):
    folder = write_case(tmp_path, unit=name, stride=7) if name in ("row", "segment") else data_dir / name
    benchmark = case.load(folder)
    trials = benchmark.splits[0].trials
    windows = [windows_of(trial.run, benchmark.spec) for trial in trials]
    score = np.concatenate([each.values[:, -1].std(axis=1) for each in windows]).astype(float)
    score = (3 * score / score.std()).round()  # with ties
    score[::11] = np.nan
    alarm = score > np.nanmedian(score)
    stamps = pd.to_datetime(np.concatenate([each.end for each in windows]), utc=True)
    expected = published_judge["judge"](folder, pd.DataFrame({"timestamp": stamps, "score": score, "alarm": alarm * 1}))
    del expected["scored"]
    found = Judge(benchmark, trials)(Verdicts(score, alarm))
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["zema_pump", "ball_screw"])
def test_our_classic_baselines_equal_those_that_come_with_the_data(published_judge, data_dir, name):
    results = compare(case.load(data_dir / name), methods_of("classic", DetectorSettings(), None), seeds=[0, 1])
    expected = {method: figures["auroc"] for method, figures in published_judge["baselines"](data_dir / name).items()}
    assert {each.method: each.mean["auroc"] for each in results} == pytest.approx(expected, abs=2e-4)


def test_a_window_is_faulty_if_any_sample_is_and_pooling_weighs_faults_by_their_windows():
    spec = StageSpec("s", ("c",), ("e",), Fraction(1), window=4, stride=4)
    faults = np.zeros(20, np.int32)
    faults[[4, 11, 12, 19]] = 1, 2, 2, 2
    trials = [Trial(Run(np.zeros((2, 20), np.float32), 0, 19), faults)]
    benchmark = Benchmark("b", spec, [], "window", {"first": [1], "none": []})
    verdicts = Verdicts(np.array([1.0, 0, 2, 2, 2]))
    assert Judge(benchmark, trials)(verdicts) == {"auroc": 0.5, "auroc_first": 0}
    assert Judge(replace(benchmark, pooled=True), trials)(verdicts)["auroc"] == 0.75
    with pytest.raises(UserError, match="both healthy and faulty"):
        Judge(benchmark, [Trial.throughout(trials[0].run, 1)])


def test_error_ratios_are_against_the_best_classic_baseline_where_it_is_not_perfect():
    table = {("ours", "detector"): [0.95, 0.9, 0.5], ("x", "classic"): [0.9, 0.1, 1], ("y", "classic"): [0.6, 0.2, 0]}
    results = [
        Result(data, method, group, [{"auroc": value}])
        for (method, group), values in table.items()
        for data, value in zip("abc", values, strict=True)
    ]
    assert error_ratios(results) == pytest.approx({"ours": 0.25, "x": (9 / 8) ** 0.5, "y": 2})
