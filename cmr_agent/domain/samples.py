"""Samples as sources deliver them (`Batch`) and as they lie on a stage's grid (`Frame`)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.slots import slot_time, slot_times
from cmr_agent.domain.time import Nanos


class Quality(IntEnum):
    """Ordered from best to worst. A value is NaN from BAD on."""

    GOOD = 0
    HELD = 1  # an earlier good value, carried into this slot
    UNCERTAIN = 2
    BAD = 3
    MISSING = 4


@dataclass(frozen=True, slots=True)
class Batch:
    """Columns of samples from one source, on the agent's clock, in time order within each tag.

    A sample stands until the tag's next one or its maximum age, so a source that loses a tag
    says so with a BAD or MISSING sample.
    """

    tag: NDArray[np.int32]  # index into the source's tags
    time: NDArray[np.int64]
    value: NDArray[np.float64]
    quality: NDArray[np.uint8]
    # The source vouches that nothing stamped up to here is still to come. Slots are sealed by it.
    complete_until: Nanos = 0
    backfill: bool = False

    @classmethod
    def missing(cls, tags: Sequence[int], time: Nanos, complete_until: Nanos = 0) -> Self:
        """Ends the given tags' last values. With no tags it is a sign of life."""
        count = len(tags)
        return cls(
            np.asarray(tags, np.int32),
            np.full(count, time, np.int64),
            np.full(count, np.nan),
            np.full(count, Quality.MISSING, np.uint8),
            complete_until,
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([batch.tag for batch in batches]),
            np.concatenate([batch.time for batch in batches]),
            np.concatenate([batch.value for batch in batches]),
            np.concatenate([batch.quality for batch in batches]),
            batches[-1].complete_until,
            batches[-1].backfill,
        )

    def __len__(self) -> int:
        return len(self.tag)

    def take(self, which: NDArray[Any] | slice) -> Batch:
        columns = self.tag[which], self.time[which], self.value[which], self.quality[which]
        return Batch(*columns, self.complete_until, self.backfill)


@dataclass(frozen=True, slots=True)
class Frame:
    """Consecutive sealed slots. Arrays are shaped (tag, slot); frames that do not touch have a gap between."""

    tags: tuple[str, ...]
    period: Fraction
    first_slot: int
    values: NDArray[np.float64]
    quality: NDArray[np.uint8]

    @classmethod
    def of(cls, tags: Sequence[str], period: Fraction, first_slot: int, values: NDArray[np.float64]) -> Self:
        """A frame whose numbers are all good."""
        known = np.isfinite(values)
        quality = np.where(known, np.uint8(Quality.GOOD), np.uint8(Quality.MISSING))
        return cls(tuple(tags), period, first_slot, np.where(known, values, np.nan), quality)

    @classmethod
    def join(cls, frames: Sequence[Self]) -> list[Self]:
        """Merges frames of the same tags, given in time order, wherever they touch."""
        groups: list[list[Self]] = []
        for frame in frames:
            if groups and groups[-1][-1].end_slot == frame.first_slot:
                groups[-1].append(frame)
            else:
                groups.append([frame])
        return [
            group[0]
            if len(group) == 1
            else replace(
                group[0],
                values=np.concatenate([frame.values for frame in group], axis=1),
                quality=np.concatenate([frame.quality for frame in group], axis=1),
            )
            for group in groups
        ]

    def __len__(self) -> int:
        return int(self.values.shape[1])

    @property
    def end_slot(self) -> int:
        """One past the last slot."""
        return self.first_slot + len(self)

    @property
    def start(self) -> Nanos:
        return slot_time(self.first_slot, self.period)

    @property
    def end(self) -> Nanos:
        """The time of the last slot."""
        return slot_time(self.end_slot - 1, self.period)

    def times(self) -> NDArray[np.int64]:
        return slot_times(self.first_slot, len(self), self.period)

    def between(self, first_slot: int, end_slot: int) -> Self:
        """The part of this frame within the given slots, which may be empty."""
        low = min(max(first_slot - self.first_slot, 0), len(self))
        high = max(end_slot - self.first_slot, low)
        return replace(
            self, first_slot=self.first_slot + low, values=self.values[:, low:high], quality=self.quality[:, low:high]
        )
