from dataclasses import replace
from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cmr_agent.agent.ids import new_id
from cmr_agent.agent.refit.archive import clipped
from cmr_agent.domain.alarm_book import AlarmBook, Point
from cmr_agent.domain.alarms import AlarmKind, Hold, Outage, Priority, Verdict
from cmr_agent.domain.eligibility import Past, merged, monitored, outage_spans, within, without
from cmr_agent.domain.records import Mark, PeriodLabel, StageScores
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.scores import Scores
from cmr_agent.domain.stage import StageSpec, StageState
from cmr_agent.domain.time import SECOND

SPEC = StageSpec("P3", ("a",), ("b",), Fraction(1), window=4, stride=2)
STATES = {"m": StageState.MONITORING, "u": StageState.UNFAMILIAR, "d": StageState.DEGRADED, "A": StageState.MONITORING}
some_spans = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=6)


def points(spans):
    return {point for start, end in spans for point in range(start, end + 1)}


@given(some_spans, some_spans)
def test_spans_behave_as_sets(first, second):
    assert points(merged(first)) == points(first)
    assert points(without(first, second)) == points(first) - points(second)
    assert points(within(first, second)) == points(first) & points(second)


def watched_slots(*stretches, margin=0):
    """Each stretch is its first slot and a letter per window."""
    records = []
    for first, letters in stretches:
        time = (first + 3 + 2 * np.arange(len(letters))) * SECOND
        alarm, states = np.array([each == "A" for each in letters]), tuple(STATES[each] for each in letters)
        records.append(StageScores("P3", 1, SPEC.scored, 1.0, Scores(time, *[None] * 6), alarm, states))
    frame = Frame.of(SPEC.tags, SPEC.period, 0, np.zeros((2, 100)))
    parts = clipped([frame], monitored(records, SPEC, margin * SECOND))
    return [(part.first_slot, part.end_slot - 1) for part in parts]


def test_only_slots_of_monitored_windows_are_watched():
    assert watched_slots((10, "mm"), (14, "m"), (30, "m")) == [(10, 17), (30, 33)]
    assert watched_slots((10, "mmummmdmm")) == [(10, 13), (18, 21), (26, 29)]


def test_a_window_in_alarm_takes_a_margin_with_it():
    assert watched_slots((10, "mmmmmAmmmmm"), margin=3) == [(10, 16), (27, 33)]


def alarm(start, end=None, kind=AlarmKind.ANOMALY, verdict=None):
    book = AlarmBook("gateway", new_id)
    book.follow(Point(kind, "P3"), Priority.HIGH, "off", start)
    if end:
        book.clear(Point(kind, "P3"), end)
    return replace(book.drain()[-1].alarm, verdict=verdict)


def mark(label, start, end, time=1000):
    return Mark(new_id(), "P3", start, end, PeriodLabel(label), "eng", "why", time)


def test_alarms_of_the_process_are_left_out_with_a_margin_and_others_are_not():
    alarms = [alarm(100, 200), alarm(400, 500, AlarmKind.NOT_SCORING), alarm(600, 650, AlarmKind.DRIFT), alarm(900)]
    assert Past(alarms=alarms, margin=10).for_calibration((0, 1000)) == [(0, 89), (211, 589), (661, 889)]


def test_an_operators_verdict_of_false_does_not_make_an_alarm_learnable():
    assert Past(alarms=[alarm(100, 200, verdict=Verdict.FALSE)]).for_calibration((0, 300)) == [(0, 99), (201, 300)]


def test_a_healthy_mark_overrides_alarms_and_quarantine_but_not_a_real_alarm():
    past = Past([mark("healthy", 50, 900)], [alarm(100, 200), alarm(300, 400, verdict=Verdict.REAL)])
    assert past.for_refit([(0, 1000)], (0, 600), 0) == [(0, 299), (401, 900)]


def test_the_later_of_two_marks_counts():
    faulty, healthy = mark("faulty", 100, 300, time=1), mark("healthy", 200, 400, time=2)
    assert Past([healthy, faulty]).for_calibration((0, 500)) == [(0, 99), (200, 500)]
    assert Past([healthy, replace(faulty, time=3)]).for_calibration((0, 500)) == [(0, 99), (301, 500)]


def test_a_baseline_ends_all_that_came_before_it():
    past = Past([mark("healthy", 0, 100, time=150), mark("baseline", 500, 500, time=500)], [alarm(400, 500)], margin=50)
    assert past.for_calibration((0, 1000)) == [(500, 1000)]


def test_time_out_of_service_is_left_out():
    book = AlarmBook("gateway", new_id)
    book.take_out(Outage("P3", None, Hold("op", "cleaning", 900)), 100)
    book.put_back(book.outage("P3"), "op", 200)
    book.take_out(Outage("P3", "b", Hold("op", "rewiring", 700)), 500)
    assert Past(outages=outage_spans(book.drain())).for_calibration((0, 1000)) == [(0, 99), (201, 499), (701, 1000)]
