"""Lays a stage's samples on its time grid."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.compiled import compiled
from cmr_agent.domain.samples import Batch, Frame, Quality
from cmr_agent.domain.slots import jitter, slot_at, slot_for, slot_time, slot_times
from cmr_agent.domain.time import NEVER, SECOND, Nanos

_MOST_CELLS = 1 << 20  # in one frame
_GOOD, _HELD, _BAD, _MISSING = (int(Quality[name]) for name in ("GOOD", "HELD", "BAD", "MISSING"))


class Grid:
    """Takes batches whose `tag` is a row of this grid, and gives frames once their slots are sealed."""

    def __init__(self, tags: Sequence[str], period: Fraction, max_age: NDArray[np.int64], first_slot: int = 0) -> None:
        self.tags = tuple(tags)
        self.period = period
        self.max_age = max_age
        self.late_values = 0
        self._jitter = jitter(period)
        self._period_ns = float(period * SECOND)
        self._standing = Batch.missing(range(len(tags)), 0)  # each row's last sealed sample
        self._always = np.full(len(tags), NEVER, np.int64)
        self._pending: list[Batch] = []
        self.start_at(first_slot)

    def start_at(self, slot: int) -> None:
        self._first_slot = slot
        self._move_to(slot)

    def _move_to(self, slot: int) -> None:
        self.next_slot = slot
        # Samples must be complete up to this time for the next slot to be sealed.
        self.due: Nanos = slot_time(slot, self.period) + self._jitter

    def add(self, batch: Batch) -> None:
        if len(batch):
            self._pending.append(batch)

    def seal(self, until: Nanos, vouched: NDArray[np.int64] | None = None) -> Iterator[Frame]:
        """Seals every slot that no sample stamped after `until` could fall in.

        `vouched` is, per row, how far its source is known to be complete. Nothing is held past that.
        """
        end_slot = slot_at(until - self._jitter, self.period) + 1
        while self.next_slot < end_slot:
            if vouched is not None and not self._pending and vouched.max() < self.due - self._jitter:
                self._move_to(end_slot - 1)  # all blind: one empty slot says as much as a million
            count = min(end_slot - self.next_slot, max(_MOST_CELLS // len(self.tags), 1))
            yield self._seal(count, vouched)

    def _seal(self, count: int, vouched: NDArray[np.int64] | None) -> Frame:
        rows = len(self.tags)
        samples = Batch.concatenate([self._standing, *self._pending])
        columns = samples.tag, samples.time, samples.value, samples.quality
        times = slot_times(self.next_slot, count, self.period)
        vouched = self._always if vouched is None else vouched
        values, quality, late, kept = _lay(*columns, times, self.due, self._period_ns, self.max_age, vouched)
        if self.next_slot > self._first_slot:
            self.late_values += late
        self._standing = samples.take(slice(rows))
        self._pending = [samples.take(slice(rows, kept))] if kept > rows else []
        frame = Frame(self.tags, self.period, self.next_slot, values, quality)
        self._move_to(frame.end_slot)
        return frame


@compiled
def _lay(
    tag: NDArray[np.int32],
    time: NDArray[np.int64],
    value: NDArray[np.float64],
    quality: NDArray[np.uint8],
    times: NDArray[np.int64],
    due: Nanos,
    period_ns: float,
    max_age: NDArray[np.int64],
    vouched: NDArray[np.int64],
) -> tuple[NDArray[np.float64], NDArray[np.uint8], int, int]:
    """The values and qualities at `times`, how many samples came too late, and how many are still needed.

    The samples start with each row's standing one. They end up as the new standing ones, then those still ahead.
    """
    rows, count = len(max_age), len(times)
    column, latest, late = np.empty(len(time), np.int64), np.zeros((rows, count), np.int32), 0
    for at in range(len(time)):
        column[at] = np.ceil((time[at] - due) / period_ns)
        late += at >= rows and column[at] < 0 and quality[at] < _BAD
        if column[at] < count:
            latest[tag[at], max(column[at], 0)] = at

    values, qualities = np.empty((rows, count), np.float64), np.empty((rows, count), np.uint8)
    for row in range(rows):
        at = row
        for slot in range(count):
            at = max(at, latest[row, slot])  # positions rise with time within a row
            grade, carried = quality[at], column[at] != slot
            if carried and (times[slot] - time[at] > max_age[row] or times[slot] > vouched[row]):
                grade = _MISSING
            elif grade < _BAD and not np.isfinite(value[at]):
                grade = _BAD
            elif carried and grade == _GOOD and max_age[row] != NEVER:
                grade = _HELD
            values[row, slot], qualities[row, slot] = value[at] if grade < _BAD else np.nan, grade
        time[row], value[row], quality[row] = time[at], value[at], quality[at]

    kept = rows
    for at in range(rows, len(time)):
        if column[at] >= count:
            tag[kept], time[kept], value[kept], quality[kept] = tag[at], time[at], value[at], quality[at]
            kept += 1
    return values, qualities, late, kept


def load_grid_loop() -> None:
    """Compiles the loop or reads it from the cache, which is too slow for the event loop."""
    next(Grid([""], Fraction(1), np.zeros(1, np.int64)).seal(SECOND))


def frames_of(batch: Batch, tags: Sequence[str], period: Fraction, max_age: NDArray[np.int64]) -> Iterator[Frame]:
    """Grids a slice of history, which opens with the values then in force."""
    if len(batch):
        grid = Grid(tags, period, max_age, slot_for(int(batch.time.min()), period))
        grid.add(batch)
        yield from grid.seal(batch.complete_until + jitter(period))
