"""Lays a stage's samples on its time grid."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.samples import Batch, Frame, Quality
from cmr_agent.domain.slots import jitter, slot_at, slot_for, slot_time, slot_times
from cmr_agent.domain.time import NEVER, SECOND, Nanos

_MOST_CELLS = 1 << 20  # in one frame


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
        times = slot_times(self.next_slot, count, self.period)
        samples = Batch.concatenate([self._standing, *self._pending])
        column = np.ceil((samples.time - self.due) / self._period_ns).astype(np.int64)
        if self.next_slot > self._first_slot:
            self.late_values += int(np.count_nonzero((column[rows:] < 0) & (samples.quality[rows:] < Quality.BAD)))

        # Positions rise with time within a row, so a running maximum carries each sample forward.
        latest = np.zeros((rows, count + 1), np.int64)
        latest[samples.tag, np.clip(column, 0, count)] = np.arange(len(samples))
        latest = np.maximum.accumulate(latest[:, :count], axis=1)

        quality, values = samples.quality[latest], samples.value[latest]
        max_age = self.max_age[:, None]
        carried = column[latest] != np.arange(count)
        quality[carried & (quality == Quality.GOOD) & (max_age != NEVER)] = Quality.HELD
        expired = carried & (times - samples.time[latest] > max_age)
        if vouched is not None:
            expired |= carried & (times > vouched[:, None])
        quality[expired] = Quality.MISSING
        quality[(quality < Quality.BAD) & ~np.isfinite(values)] = Quality.BAD
        values[quality >= Quality.BAD] = np.nan

        ahead = np.flatnonzero(column >= count)
        self._pending = [samples.take(ahead)] if len(ahead) else []
        self._standing = samples.take(latest[:, -1])
        frame = Frame(self.tags, self.period, self.next_slot, values, quality)
        self._move_to(frame.end_slot)
        return frame


def frames_of(batch: Batch, tags: Sequence[str], period: Fraction, max_age: NDArray[np.int64]) -> Iterator[Frame]:
    """Grids a slice of history, which opens with the values then in force."""
    if len(batch):
        grid = Grid(tags, period, max_age, slot_for(int(batch.time.min()), period))
        grid.add(batch)
        yield from grid.seal(batch.complete_until + jitter(period))
