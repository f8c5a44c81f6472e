import numpy as np
import pytest
import torch

from cmr_agent.adapters.datasets import case
from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.models.evaluation.autoencoders import Problem, Usad
from cmr_agent.models.evaluation.deep import BASELINES, deep_scores
from cmr_agent.models.evaluation.judge import Judge, Verdicts
from tests.evaluation.layouts import write_case


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    return case.load(write_case(tmp_path_factory.mktemp("case"), unit="segment"))


def scores_of(name, benchmark, **settings):
    (split,) = benchmark.splits
    tested = [trial.run for trial in split.trials]
    return deep_scores(name, split.healthy, tested, benchmark.spec, DetectorSettings(**settings))


@pytest.mark.parametrize("name", BASELINES)
def test_each_baseline_learns_the_relation_that_an_in_range_fault_breaks(benchmark, name):
    judge = Judge(benchmark, benchmark.splits[0].trials)
    scores = scores_of(name, benchmark, steps=300 if name == "USAD" else 30)
    assert list(scores) == [name, f"{name} + kNN"]
    assert judge(Verdicts(scores[name]))["auroc_stealthy"] > 0.9
    assert judge(Verdicts(scores[f"{name} + kNN"]))["auroc"] > 0.9


def test_a_seed_fixes_the_result(benchmark):
    first, again, other = (scores_of("VAE", benchmark, steps=2, seed=seed)["VAE"] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_late_in_training_usads_decoders_pull_opposite_ways():
    torch.manual_seed(0)
    windows = torch.randn(8, 2, 16)
    usad = Usad(Problem(windows, patch=2, steps=1))
    usad.step = 10**6
    usad.loss(windows).backward()
    twice = usad._decode(usad.second, usad.encoder(usad._decode(usad.first, usad.encoder(windows))))
    weights = usad.first.layers[-1].weight, usad.second.layers[-1].weight
    first, second = torch.autograd.grad((twice - windows).square().mean(), weights)
    assert torch.cosine_similarity(weights[0].grad.flatten(), first.flatten(), 0) > 0.99
    assert torch.cosine_similarity(weights[1].grad.flatten(), second.flatten(), 0) < -0.99
