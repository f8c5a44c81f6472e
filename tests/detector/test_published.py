from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch

from cmr_agent.domain.detector_settings import DetectorSettings, Pooling
from cmr_agent.models.evaluation.judge import auroc
from cmr_agent.models.faults import Fault, inject
from cmr_agent.models.model import read_model
from cmr_agent.models.published import CmrMamba
from cmr_agent.models.replay import replay
from tests.detector.rig import DRAIN, FLOW, PUMP, SPEC, VALVE, detector_for, fitted, rig

WINDOWS = torch.randn(4, 6, 16, generator=torch.Generator().manual_seed(0))


def network(spec=SPEC, **settings):
    return CmrMamba(spec, DetectorSettings(d_model=16, layers=1, **settings), (PUMP, VALVE))


def learns(module):
    return any(each.grad is not None and each.grad.any() for each in module.parameters())


@pytest.mark.parametrize(
    "settings",
    [{"preset": "paderborn"}, {"preset": "zema"}, {"preset": "swat"}, {"scores": ("reconstruction", "peers")}],
)
def test_published_scores_rank_a_fault_above_healthy_running(settings):
    detector, runs = detector_for(steps=30, **settings), [rig(800, seed=1)]
    faulty = inject(runs, SPEC, Fault("offset", "flow", 5))
    assert auroc(replay(detector, runs).score, replay(detector, faulty).score) > 0.9
    assert np.isfinite(replay(detector, inject(runs, SPEC, Fault("offset", "flow", np.nan))).score).all()


def test_a_setting_overrides_its_preset():
    recipe = DetectorSettings(preset="paderborn", k=3, stop_gradient=False).recipe
    assert (recipe.k, recipe.stop_gradient, recipe.metric, recipe.alpha_x) == (3, False, "cosine", 0.75)


@pytest.mark.parametrize("stop", [True, False])
def test_the_stop_gradient_shields_the_effect_encoder(stop):
    model = network(alpha_y=0, stop_gradient=stop)
    model.loss(WINDOWS).backward()
    assert learns(model.cause_encoder)
    assert learns(model.effect_encoder) != stop


def test_each_loss_weight_trains_its_own_part():
    model = network(alpha_x=1, alpha_y=0, gamma=0)
    model.loss(WINDOWS).backward()
    assert [learns(part) for part in (model.cause_decoder, model.effect_decoder, model.predictor)] == [
        True,
        False,
        False,
    ]
    assert network().cause_decoder is None


def test_channels_of_one_quantity_share_an_encoder():
    spec = replace(SPEC, quantities={"flow": "flow", "pressure": "pressure", "drain": "flow"})
    model = network(spec, decoder_sharing="none")
    flow, pressure, drain = model.encode(WINDOWS[:, :1].expand(-1, 6, -1))[1].unbind(1)
    assert torch.allclose(flow, drain, atol=1e-5)
    assert not torch.allclose(flow, pressure, atol=1e-2)
    assert len(model.effect_decoder.members) == 3
    assert len(network().effect_encoder.members) == 1


def test_every_pooling_gives_its_own_vector():
    vectors = []
    for pooling in get_args(Pooling):
        torch.manual_seed(0)
        vectors.append(tuple(network(pooling=pooling)(WINDOWS)["knn"][0].tolist()))
    assert len(set(vectors)) == len(vectors)


def test_the_screen_drops_effects_without_a_linear_mechanism():
    run = rig()
    run.values[DRAIN] = np.random.default_rng(0).normal(size=len(run))
    model = read_model(fitted([run], preset="swat", min_explained=0.5))
    assert model.learned.screened == (DRAIN,)
    assert model.report.effects[FLOW - len(SPEC.causes)].linear > 0.95


def test_pruning_can_be_turned_off():
    assert read_model(fitted(prune=False, clean=False)).learned.inputs == (0, 1, 2)
