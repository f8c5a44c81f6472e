import json
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmr_agent.domain.detector_settings import DetectorSettings, samples_needed
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.evidence import in_alarm
from cmr_agent.domain.stage import StageSpec, Trigger
from cmr_agent.domain.time import SECOND
from cmr_agent.models.faults import Fault, inject
from cmr_agent.models.fit import fit
from cmr_agent.models.healthy import Healthy
from cmr_agent.models.replay import count_raised, replay
from cmr_agent.models.scaling import Scaling
from cmr_agent.models.thresholds import WEEK_S, derive_limits
from tests.detector.history import compressed
from tests.detector.rig import FLOW, PRESSURE, SPARE, SPEC, detector_for, fitted, rig, run_of


def test_the_same_seed_gives_the_same_model():
    assert fitted(seed=1) == fitted(seed=1) != fitted(seed=2)


def test_progress_only_rises_and_ends_at_one():
    seen = []
    fit([rig()], SPEC, DetectorSettings(steps=5), lambda done, step: seen.append(done))
    assert seen == sorted(seen)
    assert seen[-1] == 1


def test_too_little_data_is_refused_with_the_amount_needed():
    with pytest.raises(UserError, match=r"383 samples .* needs 384"):
        fitted([rig(samples_needed(SPEC) - 1), rig(15)])


def test_a_tag_with_missing_values_is_named():
    with pytest.raises(UserError, match="flow has missing"):
        fitted(inject([rig()], SPEC, Fault("offset", "flow", np.nan)))


@pytest.mark.parametrize(
    ("window", "stride", "length", "folds"), [(4, 1, 240, 3), (5, 5, 5, 3), (16, 8, 384, 10), (37, 9, 50, 2)]
)
def test_the_least_data_is_enough_in_any_shape(window, stride, length, folds):
    spec = replace(SPEC, window=window, stride=stride)
    values = rig(samples_needed(spec) + length).values
    runs = [run_of(values[:, at : at + length], 2 * at) for at in range(0, samples_needed(spec), length)]
    detector = detector_for(runs, spec, folds=folds)
    assert detector.limits.provisional
    assert replay(detector, inject([rig(200, seed=1)], spec, Fault("offset", "flow", 10))).alarm[-1]


def test_a_stage_in_which_nothing_moved_alarms_when_something_does():
    still = run_of(np.ones((6, 600)))
    detector = detector_for([still])
    assert replay(detector, [still]).alarms == 0
    assert replay(detector, inject([still], SPEC, Fault("offset", "flow", 1))).alarms == 1


@given(
    st.lists(st.integers(16, 400), min_size=8, max_size=30).filter(lambda sizes: sum(sizes) > 384), st.integers(2, 5)
)
def test_training_never_sees_a_held_out_sample_or_spans_a_gap(lengths, folds):
    edges = np.cumsum([0, *lengths])
    runs = [run_of(np.tile(np.arange(first, end), (6, 1))) for first, end in pairwise(edges)]
    zeros, ones = np.zeros(6, np.float32), np.ones(6, np.float32)
    scaling = Scaling(zeros, 1024 * ones, ones, zeros, ones)
    healthy = Healthy(runs, SPEC, scaling, folds)
    for fold in range(folds):
        drawn = healthy.draw(np.random.default_rng(0), 100, fold)[:, 0] * 1024
        assert not np.isin(drawn, healthy.windows(np.flatnonzero(healthy.fold == fold))[:, 0] * 1024).any()
        assert (np.ptp(edges.searchsorted(drawn, "right"), axis=1) == 0).all()


def test_a_faulty_stretch_is_left_out_and_listed():
    run = rig()
    run.values[FLOW, 1000:1150] += 1.5
    detector = detector_for([run])
    (stretch,) = detector.report.left_out
    assert (stretch.reason, stretch.tag) == ("looks faulty", "flow")
    assert 970 <= stretch.start / SECOND <= 1000
    assert 1149 <= stretch.end / SECOND <= 1180
    assert "looks faulty (flow)" in detector.report.text()
    assert replay(detector, inject([rig(seed=1)], SPEC, Fault("offset", "flow", 1.5))).in_alarm > 0.95


def test_one_wild_sample_does_not_spoil_the_scale():
    run = rig()
    run.values[FLOW, 1000] = 1e12
    assert replay(detector_for([run]), inject([rig(seed=1)], SPEC, Fault("offset", "flow", 1))).in_alarm > 0.95


def test_a_shutdown_is_left_out_but_regular_idling_is_learned():
    once, often = rig(), rig()
    once.values[:, 2000:2200] = 0
    often.values[:, np.arange(3000) % 300 < 60] = 0
    (stretch,) = detector_for([once]).report.left_out
    assert (stretch.reason, stretch.start, stretch.end) == ("shut down", 2000 * SECOND, 2199 * SECOND)
    assert not detector_for([often]).report.left_out


def test_a_rarely_used_actuator_is_kept_and_does_not_raise_the_threshold():
    run = rig()
    run.values[SPARE, 1000:1040] = 1
    run.values[PRESSURE, 1000:1040] += 60
    detector = detector_for([run])
    assert not detector.report.left_out
    assert not detector.report.pruned
    assert detector.limits.immediate < 1.5 * detector_for().limits.immediate


@pytest.mark.parametrize("lines", [True, False])
def test_compressed_history_does_not_make_raw_data_alarm(lines):
    def slow(seed):
        rng, time = np.random.default_rng(seed), np.arange(8000)
        pump = 60 + 10 * np.sin(time / 47 + seed) + 10 * np.sin(time / 111)
        return run_of([pump, 0.1 * pump + rng.normal(0, 0.02, len(time))])

    spec = StageSpec("slow", ("pump",), ("flow",), Fraction(1), 32, 16)
    detector = detector_for([compressed(slow(0), lines, tolerance=0.02)], spec)
    assert replay(detector, [slow(1)]).alarms == 0
    assert replay(detector, inject([slow(1)], spec, Fault("offset", "flow", 1))).in_alarm > 0.9


def test_cycles_are_learned_at_every_phase_unless_a_trigger_aligns_them():
    cycle = np.tile(rig(16).values, 30)
    runs = [run_of(cycle[:, first : first + 16], 2 * first) for first in range(0, 480, 16)]
    free, triggered = (
        Healthy(runs, spec, Scaling.fit(runs, spec)) for spec in (SPEC, replace(SPEC, trigger=Trigger("valve")))
    )
    assert len(np.unique(free.draw(np.random.default_rng(0), 400), axis=0)) == 16
    assert len(np.unique(triggered.draw(np.random.default_rng(0), 400), axis=0)) == 1


def test_faulty_cycles_among_phase_locked_ones_are_left_out():
    rng, cycle, faulty = np.random.default_rng(0), rig(16).values, (20, 70, 130)
    noise = rng.normal(0, 0.05, (150, *cycle.shape)) * np.array([0, 0, 0, 1, 20, 0])[:, None]
    noise[faulty, 3] += 0.2
    runs = [run_of(cycle + each, 32 * number) for number, each in enumerate(noise)]
    assert [each.start for each in detector_for(runs).report.left_out] == [runs[number].start for number in faulty]


def test_the_report_names_drivers_and_faults_that_are_really_caught():
    detector = detector_for()
    flow = detector.report.effects[0]
    assert flow.explained > 0.95
    assert set(flow.depends_on) == {"pump", "valve"}
    assert flow.lag_s == 1
    large, small = (inject([rig(seed=1)], SPEC, Fault("offset", "flow", flow.offset * times)) for times in (1.5, 0.1))
    assert replay(detector, large).in_alarm > 0.9
    assert replay(detector, small).in_alarm < 0.1
    assert json.loads(json.dumps(detector.report.as_dict()))["pruned"] == ["spare"]
    assert "provisional" in detector.report.text()


@pytest.mark.parametrize("budget", [1, 20])
def test_limits_keep_the_budget_on_a_long_tailed_score(budget):
    spec, rng = replace(SPEC, stride=16), np.random.default_rng(0)
    week = WEEK_S // 16
    first = np.arange(4 * week) == 0
    limits, expected = derive_limits(rng.exponential(0.5, 4 * week), first, 16, spec, budget)
    scores = rng.exponential(0.5, 20 * week)
    alarms = count_raised(np.array(in_alarm(range(0, 16 * SECOND * len(scores), 16 * SECOND), scores.tolist(), limits)))
    assert not limits.provisional
    assert expected <= budget * 1.001
    assert 0.1 * budget < alarms / 20 <= budget


@pytest.mark.parametrize(("weeks", "threshold"), [(1, 4.4), (4, 4.0)])
def test_a_provisional_threshold_leaves_a_margin(weeks, threshold):
    scores = np.random.default_rng(0).random(weeks * WEEK_S // 16)
    limits, _ = derive_limits(scores, np.arange(len(scores)) == 0, 16, replace(SPEC, stride=16), 1)
    assert (limits.provisional, limits.threshold) == (weeks == 1, pytest.approx(threshold))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"folds": 1}, "folds must be from 2 to 10"),
        ({"false_alarms_per_week": 0}, "false_alarms_per_week"),
        ({"scores": ()}, "at least one score"),
        ({"alpha_y": 0, "gamma": 0}, "nothing to learn"),
    ],
)
def test_bad_settings_name_their_key(settings, message):
    with pytest.raises(ValueError, match=message):
        DetectorSettings(**settings)
