from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from cmr_agent.adapters.plant.faults import IN_RANGE
from cmr_agent.adapters.plant.plant import DAY_S, Plant
from cmr_agent.domain.explanation import Pattern, sentence
from cmr_agent.domain.stage import StageSpec
from cmr_agent.models import networks
from cmr_agent.models.detector import load
from cmr_agent.models.evaluation.judge import auroc
from cmr_agent.models.faults import Fault, inject
from cmr_agent.models.replay import replay, windows_of
from tests.detector.history import plant_run
from tests.detector.rig import DRAIN, FLOW, PUMP, SPARE, SPEC, detector_for, rig, run_of


@pytest.fixture(scope="module")
def on_rig():
    return detector_for()


def leading_finding(detector, run, place=20):
    window = windows_of(run, detector.spec)[place : place + 1]
    return detector.explain(window, detector.score(window)[0].shares[0])[0]


def test_a_healthy_day_raises_no_alarm(detector):
    assert replay(detector, [plant_run(Plant(3), "P3", DAY_S)]).alarms == 0


@pytest.mark.parametrize("name", ["worn pump", "sticking valve", "replayed sensor"])
def test_faults_within_every_sensors_range_alarm(detector, healthy, name):
    faulty = replay(detector, [plant_run(Plant(3, [IN_RANGE[name][1]]), "P3", 3600)])
    assert auroc(replay(detector, [healthy]).score, faulty.score) >= 0.95
    assert faulty.alarms


def test_scores_do_not_depend_on_how_windows_are_split(detector, healthy):
    windows = windows_of(healthy, detector.spec)[:40]
    parts, memory = [], None
    for part in (slice(1), slice(1, 1), slice(1, 8), slice(8, 40)):
        scores, memory = detector.score(windows[part], memory)
        parts.append(scores.score)
    np.testing.assert_allclose(np.concatenate(parts), detector.score(windows)[0].score, atol=1e-3)


def test_a_worn_pump_is_explained_in_the_sensors_unit(detector):
    run = plant_run(Plant(3, [IN_RANGE["worn pump"][1]]), "P3", 1200)
    finding = leading_finding(detector, run)
    assert finding.tag in ("FIT301", "DPIT301")
    assert finding.pattern is Pattern.BELOW
    assert 0.8 < finding.observed / finding.expected < 0.93
    assert set(finding.depends_on[:2]) == {"P301", "MV301"}
    assert len(finding.observed_trace) == len(finding.expected_trace) == len(finding.band_trace) == 64


def test_healthy_samples_lie_in_a_band_that_is_narrow_even_for_a_tank(detector, healthy):
    windows, rows = windows_of(healthy, detector.spec), detector.spec.effect_rows
    expectation = detector.expect(windows)
    assert (np.abs(windows.values - expectation.expected) < expectation.band)[:, rows].mean() > 0.95
    assert (np.median(expectation.band[:, rows], (0, 2)) < 0.6 * healthy.values[rows].std(1)).all()


@pytest.mark.parametrize(
    ("fault", "pattern"),
    [
        (Fault("offset", "flow", 1), Pattern.ABOVE),
        (Fault("offset", "pressure", -20), Pattern.BELOW),
        (Fault("noise", "flow", 1), Pattern.NOISIER),
    ],
    ids=str,
)
def test_the_faulty_sensor_leads(on_rig, fault, pattern):
    (run,) = inject([rig(600, seed=1)], SPEC, fault)
    result, finding = replay(on_rig, [run]), leading_finding(on_rig, run)
    assert result.in_alarm > 0.9
    np.testing.assert_allclose(result.shares.sum(1), 1, atol=1e-5)
    assert (result.shares.argmax(1) == SPEC.scored.index(fault.tag)).mean() > 0.9
    assert (finding.tag, finding.pattern) == (fault.tag, pattern)


def test_a_shift_late_in_its_first_window_is_given_its_full_size(on_rig):
    run = rig(SPEC.window, seed=1)
    run.values[FLOW, -4:] -= 2
    finding = leading_finding(on_rig, run, 0)
    assert (finding.tag, finding.pattern) == ("flow", Pattern.BELOW)
    assert finding.expected - finding.observed == pytest.approx(2, abs=0.2)


def test_memory_brings_out_a_small_lasting_change(on_rig):
    runs = [rig(seed=1)], inject([rig(seed=1)], SPEC, Fault("offset", "flow", 0.04))
    remembering, forgetting = (
        auroc(*(replay(each, part).score for part in runs)) for each in (on_rig, detector_for(memory=0))
    )
    assert remembering > forgetting + 0.05


def test_an_alarm_ends_soon_after_its_fault(on_rig):
    run = rig(seed=1)
    run.values[FLOW, :1600] += 2
    alarm = replay(on_rig, [run]).alarm
    assert alarm[190]
    assert not alarm[215:].any()


def test_the_other_effects_are_scored_while_one_is_missing(on_rig):
    runs = inject([rig(seed=1)], SPEC, Fault("offset", "flow", np.nan))
    scores, _ = on_rig.score(windows_of(runs[0], SPEC))
    assert np.isfinite(scores.score).all()
    assert not scores.shares[:, FLOW].any()
    assert np.isnan(scores.observed[:, FLOW]).all()
    assert replay(on_rig, runs).alarms == 0
    assert replay(on_rig, inject(runs, SPEC, Fault("offset", "pressure", 20))).in_alarm > 0.9


def test_a_pruned_actuator_that_moves_alarms_and_is_named(on_rig):
    run = rig(600, seed=1)
    run.values[SPARE, 170:] = 1
    assert on_rig.report.pruned == ("spare",)
    assert replay(on_rig, [run]).alarm.tolist().index(True) == 20
    assert sentence(leading_finding(on_rig, run)) == "spare is at 1, a state not seen in healthy running"


def test_causes_beyond_their_range_are_unfamiliar_and_still_scored(on_rig):
    assert not on_rig.score(windows_of(rig(seed=1), SPEC))[0].unfamiliar.any()
    scores, _ = on_rig.score(windows_of(rig(seed=1, speeds=(90, 100)), SPEC))
    assert scores.unfamiliar.all()
    assert np.isfinite(scores.score).all()


def test_a_sensor_that_was_constant_may_flicker(on_rig):
    run = rig(seed=1)
    run.values[DRAIN] = np.random.default_rng(0).choice([0, 0.01], len(run))
    assert replay(on_rig, [run]).alarms == 0


def test_rounded_live_values_raise_no_alarm():
    def faint(run):
        run.values[FLOW] = 3 + run.values[FLOW] / 200
        return run

    detector, live = detector_for([faint(rig())]), faint(rig(seed=1))
    assert replay(detector, [replace(live, values=live.values.round(2))]).alarms == 0


@pytest.mark.parametrize("wild", [3e38, -3e38, 1e9])
@pytest.mark.parametrize("row", [PUMP, FLOW])
def test_a_wild_reading_gives_a_finite_score(on_rig, row, wild):
    run = rig(600, seed=1)
    run.values[row, 160:] = wild
    result, finding = replay(on_rig, [run]), leading_finding(on_rig, run)
    assert result.alarm[-1]
    assert np.isfinite(result.score).all()
    assert np.isfinite(result.shares).all()
    assert np.isfinite([finding.observed_trace, finding.expected_trace, finding.band_trace]).all()


def test_context_conditions_the_model_and_has_no_share():
    def weathered(seed, told=True):
        run, warmth = rig(seed=seed), 5 * np.sin(np.arange(3000) / 40)
        run.values[FLOW] += 0.3 * warmth
        return run_of([*run.values, warmth if told else -warmth])

    detector = detector_for([weathered(0)], replace(SPEC, context=("ambient",)))
    result = replay(detector, [weathered(1)])
    assert result.alarms == 0
    assert result.shares.shape[1] == len(SPEC.scored)
    assert replay(detector, [weathered(1, told=False)]).in_alarm > 0.7


def test_a_new_tone_in_a_vibration_alarms():
    def vibration(seed, tone=0.0):
        rng, time = np.random.default_rng(seed), np.arange(60 * 2048)
        current = np.sin(time / 20)
        return run_of([current, 0.3 * current + rng.normal(0, 1, len(time)) + tone * np.sin(time / 5)])

    detector = detector_for([vibration(0)], StageSpec("drive", ("current",), ("shake",), Fraction(1), 2048, 1024))
    assert replay(detector, [vibration(1)]).alarms == 0
    assert replay(detector, [vibration(1, tone=0.6)]).in_alarm > 0.9


def test_scoring_moves_to_the_cpu_when_the_gpu_fails(model, detector, healthy, monkeypatch):
    failing, run = load(model), networks._run
    failing._reader.networks._placed = replace(failing._reader.networks._placed, device="cuda")

    def off_the_bus(placed, *arguments):
        if placed.device == "cuda":
            raise RuntimeError("CUDA error: unspecified launch failure\nand advice")
        return run(placed, *arguments)

    monkeypatch.setattr(networks, "_run", off_the_bus)
    np.testing.assert_array_equal(replay(failing, [healthy]).score, replay(detector, [healthy]).score)
    assert failing.device == "cpu"
    assert failing.fallback == "the GPU failed (CUDA error: unspecified launch failure), so scoring moved to the CPU"
