from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmr_agent.adapters.opcua.clock import ServerClock
from cmr_agent.domain.samples import Quality
from cmr_agent.domain.time import SECOND
from tests.opcua.peer import counts_exactly, runs
from tests.opcua.script import START, Script, at

OVERFLOW = 0x480
MILLISECOND = SECOND // 1000
delays = st.lists(st.tuples(st.integers(0, 5 * SECOND), st.integers(0, 5 * SECOND)), max_size=20)


def exchange(clock, offset, there, back):
    sent = clock.now()
    clock.now = lambda: sent + there + back
    clock.observe(sent, sent + there + offset)


@given(delays)
def test_delays_do_not_move_the_offset_of_a_clock_that_agrees(trips):
    clock = ServerClock(lambda: START + 1)
    for there, back in trips:
        exchange(clock, 0, there, back)
    assert clock.offset == 0


@given(st.lists(st.integers(-400 * SECOND, 400 * SECOND), min_size=1, max_size=5), delays)
def test_one_quick_round_trip_finds_the_offset_after_any_step(offsets, trips):
    clock = ServerClock(lambda: START + 1)
    for offset in offsets:
        offset -= offset % MILLISECOND - 7
        for there, back in [(MILLISECOND, MILLISECOND), *trips]:
            exchange(clock, offset, there, back)
            assert abs(clock.offset - offset) <= 22 * MILLISECOND


def test_a_clock_that_gives_whole_seconds_does_not_make_the_offset_jump():
    clock = ServerClock(lambda: START + SECOND * 9 // 10)
    clock.observe(clock.now(), START)
    assert clock.offset == 0


@pytest.mark.parametrize("skew", [lambda t: 300, lambda t: -300, lambda t: 300 if t < 20 else -300, lambda t: t / 20])
def test_a_device_with_its_own_clock_stays_aligned_with_its_neighbour(tmp_path, skew):
    script = Script(["true", "off"], Fraction(1), tmp_path)
    for second in range(60):
        number = START // SECOND + second
        script.publish(second + 0.05, (0, number, second), (1, number, second + skew(second)))
        for tenth in range(1, 10):
            script.publish(second + 0.05 + tenth / 10)
    frame = script.frame(at(1))
    assert runs(frame, 1) == [Quality.GOOD] and counts_exactly(frame, 0)
    assert np.abs(frame.values[0] - frame.values[1]).max() <= (1 if skew(1) == 1 / 20 else 0)
    assert script.timeline.skews().keys() == {1}
    assert script.timeline.skews()[1] / SECOND == pytest.approx(skew(59), abs=0.3)


def test_one_stray_timestamp_is_forgotten(tmp_path):
    script = Script(["A"], Fraction(1), tmp_path)
    for second, stamp in enumerate([0, 1, -86400, 3]):
        script.publish(second + 0.05, (0, second, stamp))
    assert script.samples("A").time[-2:].tolist() == [at(2.05), at(3)]
    assert not script.timeline.skews()


@pytest.mark.parametrize("stamp", [-86400, None])
def test_a_change_of_quality_with_an_old_timestamp_or_none_is_dated_when_it_came(tmp_path, stamp):
    script = Script(["A"], Fraction(1), tmp_path)
    script.publish(1, (0, 5, -86400))
    script.publish(2, (0, 5, stamp, 1 << 31))
    assert script.samples("A").time.tolist() == [START + 1, at(2)]
    assert not script.timeline.skews()


@given(st.lists(st.lists(st.tuples(st.integers(0, 1), st.integers(-40, 80), st.booleans()), max_size=4), max_size=20))
def test_whatever_the_timestamps_no_sample_lands_in_time_that_is_vouched_for(tmp_path_factory, cycles):
    script = Script(["A", "B"], Fraction(1, 10), tmp_path_factory.getbasetemp(), queue=2)
    for tick, changes in enumerate(cycles, 1):
        script.publish(tick / 4, *((tag, 1, stamp / 10, OVERFLOW * lost) for tag, stamp, lost in changes))
    script.take(script.timeline.end())
    good = sum(np.count_nonzero(batch.quality == Quality.GOOD) for batch in script.live)
    assert good == sum(map(len, cycles))


@pytest.mark.parametrize(("queue", "status"), [(100, OVERFLOW), (2, 0)])
def test_a_queue_that_overflowed_leaves_a_gap_with_or_without_the_status_bits(tmp_path, queue, status):
    script = Script(["A"], Fraction(1, 10), tmp_path, queue)
    script.publish(0.1, (0, 1, 0.1))
    script.publish(1, (0, 9, 0.9, status), (0, 10, 1))
    script.publish(1.4)
    np.testing.assert_array_equal(script.frame(START).values[0], [1, *[np.nan] * 7, 9, 10, 10])
    assert script.timeline.lost == 7


def test_a_valve_that_moves_once_is_no_overflow_on_a_queue_of_one(tmp_path):
    script = Script(["valve"], Fraction(1, 100), tmp_path, queue=1)
    for tick in range(1, 20):
        script.publish(tick / 10, *{1: [(0, 0, -5)], 10: [(0, 1, 0.99)]}.get(tick, []))
    assert runs(script.frame(START)) == [Quality.GOOD]
