import numpy as np
import pytest

from cmr_agent.adapters.plant import faults as plant_faults
from cmr_agent.adapters.plant.plant import Plant
from cmr_agent.models.detector import load
from cmr_agent.models.drift import drift
from cmr_agent.models.faults import Fault, inject, probes
from cmr_agent.models.model import read_model
from cmr_agent.models.refit import refit
from cmr_agent.models.replay import replay, windows_of
from tests.detector.history import plant_run
from tests.detector.rig import FLOW, SPEC, fitted, rig


def fast(samples, seed):
    """A mode that the networks get wrong: at these speeds the flow falls short."""
    run = rig(samples, seed, speeds=(110, 112))
    run.values[FLOW] -= 1
    return run


def test_a_refit_learns_a_new_mode_and_keeps_it_in_a_bounded_bank():
    first = fitted(bank_size=256)
    assert replay(load(first), [fast(800, 1)]).in_alarm > 0.9
    later = refit(first, [rig(seed=2), *(fast(200, seed) for seed in (3, 4, 5))] * 3)
    for seed in (6, 7):
        later = refit(later, [rig(seed=seed)])
    detector = load(later)
    assert not detector.score(windows_of(fast(800, 1), SPEC))[0].unfamiliar.any()
    assert replay(detector, [fast(800, 1), rig(seed=8)]).in_alarm < 0.1
    assert replay(detector, inject([rig(seed=8)], SPEC, Fault("offset", "flow", 1))).in_alarm > 0.9
    assert len(read_model(later).calibration.bank.values) <= 256


def test_a_refit_keeps_the_weights_and_does_not_lower_the_limits(model, healthy):
    before, after = read_model(model), read_model(refit(model, [healthy]))
    np.testing.assert_equal(after.learned.forecasters, before.learned.forecasters)
    assert after.report.start == healthy.start
    assert after.limits.threshold >= before.limits.threshold


def test_without_the_old_bank_a_refit_absorbs_a_fault():
    model, fault = fitted(), Fault("offset", "flow", 0.5)
    absorbed = refit(model, inject([rig(seed=1)], SPEC, fault), keep=False)
    live = inject([rig(seed=2)], SPEC, fault)
    assert replay(load(model), live).in_alarm > 0.9
    assert replay(load(absorbed), live).in_alarm < 0.1


def test_wear_of_four_percent_is_drift_and_health_is_not(model, healthy):
    worn = Plant(2, [plant_faults.Fault(plant_faults.FaultKind.WORN_PUMP, "P301", size=0.04)])
    found = drift(model, [plant_run(worn, "P3", 7200)])
    assert found.exceeded
    assert found.tag in ("FIT301", "DPIT301")
    assert found.relative == pytest.approx(-0.045, abs=0.015)
    assert drift(model, [healthy]).level < 0.5


def test_a_model_catches_its_own_probes(model, detector, healthy):
    for fault in probes(model):
        assert replay(detector, inject([healthy], detector.spec, fault)).in_alarm > 0.5, fault
