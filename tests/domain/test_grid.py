from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmr_agent.domain.collector import Collector, Inlet
from cmr_agent.domain.grid import Grid
from cmr_agent.domain.samples import Batch, Frame, Quality
from cmr_agent.domain.slots import jitter, slot_at, slot_for, slot_time, slot_times
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.time import NEVER, SECOND, nanos

T0 = 1_800_000_000
ONE = Fraction(1)
nan = np.nan
periods = st.sampled_from(
    [Fraction(1, 64000), Fraction(1, 44100), Fraction(1, 3), Fraction(1, 25), ONE, Fraction(3600)]
)


def at(seconds):
    return T0 * SECOND + nanos(seconds)


def batch(*samples, until=None, backfill=False):
    """Samples are (tag, seconds, value) with an optional quality."""
    return Batch(
        np.array([s[0] for s in samples], np.int32),
        np.array([at(s[1]) for s in samples], np.int64),
        np.array([s[2] for s in samples], np.float64),
        np.array([s[3] if len(s) > 3 else Quality.GOOD for s in samples], np.uint8),
        0 if until is None else at(until),
        backfill,
    )


def sealed(max_age, samples, until):
    grid = Grid(["a"], ONE, np.array([max_age]), T0)
    grid.add(batch(*samples))
    (frame,) = grid.seal(at(until))
    return frame


@given(periods, st.integers(0, 4_000_000_000 * SECOND))
def test_slots_and_times_agree_exactly(period, time):
    slot = slot_at(time, period)
    assert slot_time(slot, period) <= time < slot_time(slot + 1, period)
    assert slot_times(slot, 5, period).tolist() == [slot_time(slot + step, period) for step in range(5)]
    for offset in (-jitter(period), 0, jitter(period)):
        assert slot_for(slot_time(slot, period) + offset, period) == slot


def test_a_late_poll_is_held_and_a_lost_one_is_a_gap():
    frame = sealed(nanos(2.5), [(0, 0, 1), (0, 2, 2), (0, 7, 3)], 7.5)
    np.testing.assert_equal(frame.values[0], [1, 1, 2, 2, 2, nan, nan, 3])
    assert frame.quality[0].tolist() == [0, 1, 0, 1, 1, 4, 4, 0]


def test_a_value_from_yesterday_fills_every_slot_of_a_change_only_tag():
    frame = sealed(NEVER, [(0, -86400, 5)], 3.5)
    assert frame.values.tolist() == [[5] * 4]
    assert frame.quality.max() == Quality.GOOD
    assert frame.start == at(0)


@pytest.mark.parametrize("bad", [(0, 1, 9, Quality.BAD), (0, 1, np.inf), (0, 1, nan)])
def test_a_bad_value_is_a_gap_and_never_the_last_good_one(bad):
    np.testing.assert_equal(sealed(NEVER, [(0, 0, 1), bad, (0, 3, 2)], 3.5).values[0], [1, nan, nan, 2])


@given(
    st.lists(st.tuples(st.integers(0, 2), st.floats(-2, 30), st.floats(-9, 9)), max_size=60),
    st.lists(st.floats(0, 30), max_size=8),
)
def test_each_slot_takes_the_last_value_however_the_samples_arrive(samples, cuts):
    samples = sorted(samples, key=lambda sample: sample[1])
    ages = [nanos(1.5), nanos(4), NEVER]
    grid, frames, sent = Grid("abc", ONE, np.array(ages), T0), [], 0
    for cut in [*sorted(cuts), 31]:
        ready = sum(at(sample[1]) <= at(cut + 2) for sample in samples)
        grid.add(batch(*samples[sent:ready]))
        frames, sent = [*frames, *grid.seal(at(cut))], ready
    (frame,) = Frame.join(frames)
    for tag, slot in np.ndindex(frame.values.shape):
        known = [s for s in samples if s[0] == tag and at(s[1]) <= at(slot) + jitter(ONE)]
        fresh = known and at(slot) - at(known[-1][1]) <= ages[tag]
        np.testing.assert_equal(frame.values[tag, slot], known[-1][2] if fresh else nan)


class Plant:
    """Two sources that report changes; the stages share the cause."""

    def __init__(self):
        self.specs = [
            StageSpec(name, ("pump",), (effect,), ONE, 4, 4) for name, effect in (("A", "flow"), ("B", "level"))
        ]
        self.inlets = {"plc": self.inlet("pump", "flow", "spare"), "tank": self.inlet("level")}
        self.collector, self.frames = Collector(), {}
        self.collector.configure(self.specs, self.inlets)
        self.send("plc", 0, (0, -1, 1), (1, -1, 10), (2, -1, 77))
        self.send("tank", 0, (0, -1, 20))

    @staticmethod
    def inlet(*tags):
        return Inlet(tags, np.full(len(tags), NEVER), 8 * SECOND, at(0))

    def send(self, source, now, *samples):
        self.collector.take(source, batch(*samples, until=now), at(now))
        for name, frame in self.collector.seal(at(now)):
            self.frames.setdefault(name, []).append(frame)

    def values(self, stage):
        (frame,) = Frame.join(self.frames[stage])
        return frame.values


def test_a_stage_waits_out_a_short_cut_and_loses_nothing():
    plant = Plant()
    plant.send("plc", 3.5, (0, 2, 0))
    assert "B" not in plant.frames
    plant.send("tank", 3.5, (0, 1, 21), (0, 2, 22))
    assert plant.values("A").tolist() == [[1, 1, 0, 0], [10] * 4]
    assert plant.values("B").tolist() == [[1, 1, 0, 0], [20, 21, 22, 22]]


def test_nothing_is_held_for_a_silent_source():
    plant = Plant()
    plant.send("plc", 11.5)
    np.testing.assert_equal(plant.values("B"), [[1] * 4, [20, nan, nan, nan]])
    assert plant.values("A").shape == (2, 12)
    assert plant.inlets["tank"].silent(at(11.5))


def test_a_value_for_a_sealed_slot_is_counted_late():
    plant = Plant()
    plant.send("plc", 2.5)
    plant.send("plc", 3.5, (1, 1, 11))
    assert plant.values("A")[1].tolist() == [10, 10, 10, 11]
    assert plant.collector.late_values("A") == 1


def test_an_added_stage_starts_from_the_standing_values():
    plant = Plant()
    plant.send("plc", 1.5)
    plant.collector.configure([StageSpec("C", ("spare",), ("flow",), ONE, 4, 4), *plant.specs], plant.inlets)
    plant.send("plc", 1.6)
    plant.send("plc", 3.5, (1, 3, 11))
    assert plant.values("C").tolist() == [[77, 77], [10, 11]]
    assert plant.values("A")[1].tolist() == [10, 10, 10, 11]


@pytest.mark.parametrize(("back_at", "flow"), [(1.5, [10] * 6), (5, [10, nan, nan, nan, nan, 10])])
def test_a_replaced_source_leaves_a_gap_only_if_it_is_slow_to_take_over(back_at, flow):
    plant = Plant()
    plant.send("plc", 0.5)
    plant.collector.configure(plant.specs, plant.inlets | {"plc": plant.inlet("flow", "pump")})
    plant.send("plc", back_at, (0, back_at, 10), (1, back_at, 1))
    plant.send("plc", 5.5)
    np.testing.assert_equal(plant.values("A")[1], flow)


def test_backfill_gives_frames_of_its_own():
    plant = Plant()
    history = batch((0, -20, 5), (0, -18, 6), until=-17, backfill=True)
    ((stage, frame),) = plant.collector.backfill("tank", history)
    assert (stage, frame.start) == ("B", at(-20))
    np.testing.assert_equal(frame.values, [[nan] * 4, [5, 5, 6, 6]])
