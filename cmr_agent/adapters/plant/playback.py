"""Lays the plant's samples, or a recording's, on the slots of the wall clock."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.samples import Frame

# Enough to be seen as a gap over either protocol, without making anyone sit through a weekend.
LONGEST_GAP = 16


def retimed(frames: Iterable[Frame], period: Fraction, first_slot: int = 0) -> Iterator[Frame]:
    """The same samples, one `period` apart from `first_slot` on, with long gaps shortened."""
    slot, previous_end = first_slot, None
    for frame in frames:
        if previous_end is not None and frame.first_slot != previous_end:
            gap = frame.first_slot - previous_end
            slot += gap if 0 < gap < LONGEST_GAP else LONGEST_GAP
        yield replace(frame, period=period, first_slot=slot)
        slot, previous_end = slot + len(frame), frame.end_slot


class Playback:
    """What each tag is at each slot: NaN in a gap, before the start and after the end."""

    def __init__(self, tags: Sequence[str], period: Fraction) -> None:
        self.tags, self.period = tuple(tags), period
        self._coming: Iterator[Frame] | None = None
        self._held: deque[Frame] = deque()
        self._exhausted = False

    def start(self, frames: Iterable[Frame], slot: int) -> None:
        self._coming = retimed(frames, self.period, slot)

    @property
    def ended(self) -> bool:
        return self._exhausted and not self._held

    def between(self, first_slot: int, end_slot: int) -> NDArray[np.float64]:
        while self._coming and not (self._held and self._held[-1].end_slot >= end_slot):
            if (frame := next(self._coming, None)) is None:
                self._coming, self._exhausted = None, True
            else:
                self._held.append(frame)
        values = np.full((len(self.tags), end_slot - first_slot), np.nan)
        for frame in self._held:
            if len(part := frame.between(first_slot, end_slot)):
                values[:, part.first_slot - first_slot : part.end_slot - first_slot] = part.values
        return values

    def forget_before(self, slot: int) -> None:
        while self._held and self._held[0].end_slot <= slot:
            self._held.popleft()
