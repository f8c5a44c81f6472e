"""The readings of some files, ready to be laid on any time grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cmr_agent.adapters.files.cadence import Hold
from cmr_agent.adapters.files.series import Series, Slice, Spool
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.samples import Frame, Quality
from cmr_agent.domain.slots import jitter, slot_at, slot_for, slot_times
from cmr_agent.domain.time import NEVER, SECOND, Nanos, nanos, spoken

MAX_SLOTS_PER_ROW = 100_000

_BLOCK_CELLS = 2**21
_BLOCK_ROWS = 2**20
_SLOTS_WORTH_SKIPPING = 4096


@dataclass(frozen=True, slots=True)
class _Placement:
    """Which reading each slot of a block takes."""

    index: NDArray[np.intp] | slice
    quality: NDArray[np.uint8]  # GOOD, HELD or MISSING
    towards_next: NDArray[np.float64] | None


@dataclass
class Recording:
    spool: Spool
    series: dict[str, Series]
    holds: dict[str, Hold]
    rows: Series  # the stamp of every row
    alive: Hold  # how long the files may have no row at all
    spacing: Nanos
    regular: bool
    units: dict[str, str] = field(default_factory=dict)
    names: tuple[str, ...] = ()  # the tags, and those in the files that hold no number
    notes: list[str] = field(default_factory=list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.spool.close()

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(self.series)

    @property
    def start(self) -> Nanos:
        return self.rows.pieces[0].first

    @property
    def end(self) -> Nanos:
        """The last row's stamp."""
        return self.rows.pieces[-1].last

    @property
    def step(self) -> Fraction:
        """The usual spacing of the fastest tag, free of the jitter and rounding of single stamps."""
        spacings = np.diff(self.spool.times(next(max(self.series.values(), key=len).wholes())))
        usual = spacings[np.abs(spacings - self.spacing) <= self.spacing // 4]
        seconds = float(usual.mean() if len(usual) else self.spacing) / SECOND
        doubt = seconds / 2000 + (3 * float(usual.std()) / len(usual) ** 0.5 / SECOND if len(usual) else 0)
        for digits in range(1, 7):
            for step in (Fraction(f"{seconds:.{digits}g}"), 1 / Fraction(f"{1 / seconds:.{digits}g}")):
                if abs(step - seconds) <= doubt and (step < 1 or (step * 1000).denominator == 1):
                    return step
        return Fraction(seconds).limit_denominator(1000)

    def frames(
        self, tags: Sequence[str], period: Fraction, start: Nanos | None = None, end: Nanos | None = None
    ) -> Iterator[Frame]:
        """In time order, from `start` to just before `end`. Slots in which no tag has a reading are left out."""
        if self.spacing > MAX_SLOTS_PER_ROW * nanos(period):
            raise UserError(
                f"The rows are {spoken(self.spacing / SECOND)} apart, over {MAX_SLOTS_PER_ROW:,} times the "
                f"period of {float(period):g} s. Set the stage's period_s to suit the file."
            )
        size = max(min(_BLOCK_CELLS // len(tags), _BLOCK_ROWS * self.spacing // nanos(period)), 1)
        for first_row, last_row in self._spans(period):
            low, high = slot_for(first_row, period), slot_for(last_row, period) + 1
            low = low if start is None else max(low, slot_at(start - 1, period) + 1)
            high = high if end is None else min(high, slot_at(end - 1, period) + 1)
            for first in range(low, high, size):
                yield from _occupied(self._block(tuple(tags), period, first, min(size, high - first)))

    def row_stamps(self, slot_time: NDArray[np.int64], period: Fraction) -> NDArray[np.int64]:
        """For rising slot times, the stamp of the row that each slot took. Slots without a row keep their time."""
        stamps = slot_time.copy()
        if self.regular:
            for part in self.rows.wholes():
                time, cuts = self.spool.times(part), slot_time + jitter(period)
                low, high = cuts.searchsorted((time[0], time[-1] + nanos(period)))
                taken = time[time.searchsorted(cuts[low:high], "right") - 1]
                np.copyto(stamps[low:high], taken, where=cuts[low:high] - taken < nanos(period))
        return stamps

    def _spans(self, period: Fraction) -> Iterator[tuple[Nanos, Nanos]]:
        longest = max(self.alive.bridge, _SLOTS_WORTH_SKIPPING * nanos(period))
        first = last = self.start
        for part in self.rows.wholes():
            time = np.concatenate([[last], self.spool.times(part)])
            for jump in np.flatnonzero(np.diff(time) > longest):
                yield first, int(time[jump])
                first = int(time[jump + 1])
            last = int(time[-1])
        yield first, last

    def _block(self, tags: tuple[str, ...], period: Fraction, first: int, count: int) -> Frame:
        times = slot_times(first - 1, count + 1, period)
        span = int(times[1]), int(times[-1]) + jitter(period)
        rows = self.spool.times(self.rows.around(*span))
        off = self._place(rows, times, period, self.alive, None).quality == Quality.MISSING
        values, quality = np.empty((len(tags), count)), np.empty((len(tags), count), np.uint8)
        placed: dict[object, _Placement] = {}
        for row, tag in enumerate(tags):
            part, hold = self.series[tag].around(*span), self.holds[tag]
            key = hold, *((piece.time, low, high) for piece, low, high in part)
            if key not in placed:
                placed[key] = self._place(self.spool.times(part), times, period, hold, off)
            self._fill(values[row], quality[row], part, placed[key])
        if quality.max() >= Quality.BAD:
            values[quality >= Quality.BAD] = np.nan
        return Frame(tags, period, first, values, quality)

    def _place(
        self,
        time: NDArray[np.int64],
        slots: NDArray[np.int64],
        period: Fraction,
        hold: Hold,
        off: NDArray[np.bool_] | None,
    ) -> _Placement:
        """`slots` has the times of the block's slots, after that of the slot before."""
        cuts = slots + jitter(period)
        found = time.searchsorted(cuts[1:], "right") - 1
        index = np.maximum(found, 0)
        age = slots[1:] - time[index]
        spacing = np.diff(time, append=time[-1] + NEVER)[index]
        own = time[index] > cuts[:-1]
        bridged = spacing <= hold.bridge
        stands = bridged | (age < np.where(own, hold.reach, hold.carry - nanos(period) // 2))
        if hold.to_the_end:
            stands |= (spacing == NEVER) & (age <= hold.bridge)
        stands &= found >= 0
        if off is not None:
            stands &= ~off
        quality = np.where(stands, ~own, np.uint8(Quality.MISSING))
        if hold.lines:
            return _Placement(index, quality, np.where(bridged & (age > 0), age / spacing, 0))
        one_each = bool((np.diff(index) == 1).all())
        return _Placement(slice(index[0], index[-1] + 1) if one_each else index, quality, None)

    def _fill(
        self, values: NDArray[np.float64], quality: NDArray[np.uint8], part: list[Slice], placement: _Placement
    ) -> None:
        readings = self.spool.values(part)
        values[:] = readings[placement.index]
        if placement.towards_next is not None:
            values += np.nan_to_num(np.diff(readings, append=np.nan))[placement.index] * placement.towards_next
        quality[:] = placement.quality
        if any(piece.quality is not None for piece, _, _ in part):
            np.maximum(quality, self.spool.qualities(part)[placement.index], out=quality)


def _occupied(frame: Frame) -> Iterator[Frame]:
    used = frame.quality.min(axis=0) < Quality.MISSING
    for low, high in np.flatnonzero(np.diff(used, prepend=False, append=False)).reshape(-1, 2).tolist():
        yield frame.between(frame.first_slot + low, frame.first_slot + high)
