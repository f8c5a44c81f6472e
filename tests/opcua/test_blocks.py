from fractions import Fraction

import numpy as np
import pytest

from cmr_agent.domain.samples import Quality
from cmr_agent.domain.slots import slot_at, slot_times
from tests.opcua.peer import node, runs
from tests.opcua.script import Script, at

RATE, LENGTH = 1000, 100
PERIOD = Fraction(1, RATE)
STAMPED = {"node": node("V"), "rate_hz": RATE}
COUNTED = STAMPED | {"counter": node("N")}


def block(number):
    """Its last sample lies at `number` tenths of a second, and each value is its own time in milliseconds."""
    return np.arange(number * LENGTH - LENGTH + 1, number * LENGTH + 1, dtype=np.float32)


def unbroken_stretches_are_consecutive(frame, row=0):
    values = np.where(frame.quality[row] < Quality.BAD, frame.values[row], np.nan)
    steps = np.diff(values)
    return (steps[~np.isnan(steps)] == 1).all()


@pytest.mark.parametrize(("stamp", "lead"), [("last", 0), ("first", 0.099)])
def test_every_sample_of_a_block_lands_in_its_own_slot(tmp_path, stamp, lead):
    script = Script({"V": STAMPED | {"stamp": stamp}}, PERIOD, tmp_path)
    for number in range(20):
        script.publish(number / 10 + 0.03, (0, block(number), round(number / 10 - lead, 3)))
    frame = script.frame(at(0))
    assert runs(frame) == [Quality.GOOD]
    assert frame.values[0].tolist() == list(range(1, len(frame) + 1))


@pytest.mark.parametrize("tag", [STAMPED, COUNTED])
@pytest.mark.parametrize("counter_lost_too", [False, True])
def test_a_missed_block_is_a_counted_gap(tmp_path, tag, counter_lost_too):
    script = Script({"V": tag}, PERIOD, tmp_path)
    for number in range(20):
        changes = [(0, block(number), number / 10)] * (number != 8)
        changes += [(1, number, number / 10)] * (tag is COUNTED and not (number == 8 and counter_lost_too))
        script.publish(number / 10 + 0.03, *changes)
    frame = script.frame(at(0))
    assert runs(frame) == [Quality.GOOD, Quality.MISSING, Quality.GOOD]
    assert np.flatnonzero(np.isnan(frame.values[0])).tolist() == list(range(700, 800))
    assert frame.values[0, 800] == 801 and script.timeline.lost == LENGTH


def test_a_counter_keeps_channels_in_phase_through_ragged_timestamps_and_its_own_wrap(tmp_path):
    script, random = Script({"V": COUNTED, "W": COUNTED}, PERIOD, tmp_path), np.random.default_rng(1)
    for number in range(30):
        written = number / 10 + random.uniform(0, 0.08)
        script.publish(number / 10 + 0.09, (0, block(number), written), (2, (65530 + number) % 65536, written))
        script.publish(number / 10 + 0.095, (1, block(number), written + 0.004))
    frame = script.frame(at(0.3))
    assert runs(frame, 0) == runs(frame, 1) == [Quality.GOOD]
    assert unbroken_stretches_are_consecutive(frame) and (frame.values[0] == frame.values[1]).all()


@pytest.mark.parametrize("tag", [STAMPED, COUNTED])
@pytest.mark.parametrize("pace", [0.98, 1.02])
def test_a_drifting_sample_clock_is_followed_by_breaks_and_never_by_splices(tmp_path, tag, pace):
    script = Script({"V": tag, "W": tag}, PERIOD, tmp_path)
    for number in range(600):
        now = round(number / 10 * pace, 4)
        changes = [(0, block(number), now), (1, block(number), now), (2, number, now)]
        script.publish(now + 0.01, *changes[: 3 if tag is COUNTED else 2])
    frame = script.frame(at(0.3))
    assert unbroken_stretches_are_consecutive(frame) and np.isnan(frame.values).mean() < 0.05
    assert np.nanmax(np.abs(frame.values[0] * pace - (frame.times() - at(0)) / 1e6)) < 600
    np.testing.assert_array_equal(frame.values[0], frame.values[1])


def test_a_counter_that_restarts_breaks_the_stream_once(tmp_path):
    script = Script({"V": COUNTED}, PERIOD, tmp_path)
    for number in range(40):
        count = 5000 + number if number < 20 else number - 20
        script.publish(
            number / 10 + 0.03, (0, block(number + 3 * (number >= 20)), number / 10), (1, count, number / 10)
        )
    frame = script.frame(at(0))
    assert runs(frame) == [Quality.GOOD, Quality.MISSING, Quality.GOOD] and unbroken_stretches_are_consecutive(frame)


def test_blocks_longer_than_the_lateness_allowance_are_waited_for(tmp_path):
    script = Script({"V": STAMPED}, PERIOD, tmp_path)
    for tick in range(80):
        script.publish(tick / 10 + 0.03, *[(0, np.arange(2000.0) + tick * 100, tick / 10)] * (tick % 20 == 0))
    frame = script.frame(at(2))
    assert runs(frame) == [Quality.GOOD] and len(frame) >= 3999


def test_a_channel_that_falls_silent_is_named_and_holds_up_nothing(tmp_path):
    script = Script({"V": STAMPED, "valve": node("valve")}, PERIOD, tmp_path)
    script.publish(0.01, (1, 1, -100))
    for number in range(100):
        script.publish(number / 10 + 0.03, *[(0, block(number), number / 10)] * (number < 10))
    frame = script.frame(at(0))
    assert frame.end > at(9) and runs(frame, 1) == [Quality.GOOD]
    assert runs(frame)[-1] == Quality.MISSING and np.isnan(frame.values[0, 901:]).all()
    assert script.timeline.problems() == {0: "no new block is arriving"}


def test_a_rate_whose_period_is_no_whole_number_of_nanoseconds_keeps_to_the_grid(tmp_path):
    script = Script({"V": STAMPED | {"rate_hz": 44100}}, Fraction(1, 44100), tmp_path)
    for number in range(4):
        script.publish(number / 10 + 0.03, (0, np.zeros(4410), number / 10))
    times = script.samples("V").time
    np.testing.assert_array_equal(times, slot_times(slot_at(at(0), script.period) + 1, 3 * 4410, script.period))


def test_bad_blocks_and_samples_that_are_no_numbers_are_bad(tmp_path):
    script = Script({"V": STAMPED}, PERIOD, tmp_path)
    for number in range(10):
        samples = np.where(block(number) == 450, np.inf, block(number))
        script.publish(number / 10 + 0.03, (0, samples, number / 10, (number == 2) << 31))
    assert np.flatnonzero(script.frame(at(0)).quality[0] == Quality.BAD).tolist() == [*range(100, 200), 449]
