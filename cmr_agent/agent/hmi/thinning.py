"""Picks the few points of a long series that draw the same picture: every peak, trough and visible gap."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.time import SECOND, Nanos

Column = list[float | None]


@dataclass(frozen=True, slots=True)
class Picked:
    index: NDArray[np.intp]
    breaks: NDArray[np.intp]  # positions in `index` that follow a gap

    def column(self, values: NDArray[Any]) -> Column:
        """With None in each gap and for each value that is not a number."""
        picked = np.insert(values[self.index].astype(np.float64), self.breaks, np.nan)
        return [None if value != value else value for value in rounded(picked).tolist()]

    def times(self, time: NDArray[np.int64]) -> list[float]:
        seconds = time[self.index] / SECOND
        middles = (seconds[self.breaks - 1] + seconds[self.breaks]) / 2
        times: list[float] = np.insert(seconds, self.breaks, middles).round(6).tolist()
        return times


def pick(time: NDArray[np.int64], values: NDArray[Any], bucket: Nanos, longest_step: Nanos, troughs: bool) -> Picked:
    """Points further apart than `longest_step` have a gap between them. Gaps too narrow to see are closed."""
    known = np.flatnonzero(np.isfinite(values))
    if not len(known):
        return Picked(known, known)
    time, values = time[known], values[known]
    after_gap = np.flatnonzero(np.diff(time) > max(longest_step, bucket // 2)) + 1
    # Buckets are counted from 1970, so a moving span keeps picking the same points.
    firsts = np.flatnonzero(np.diff(time // bucket, prepend=-(2**62)))
    extremes = [_highest(sign * values, firsts) for sign in ((1, -1) if troughs else (1,))]
    kept = np.unique(np.concatenate([*extremes, after_gap, after_gap - 1, [0, len(known) - 1]]))
    return Picked(known[kept], np.searchsorted(kept, after_gap))


def rounded(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """To the seven digits of a float32, which halves the JSON. Infinities become NaN."""
    values = np.where(np.isfinite(values), values, np.nan)
    scale: NDArray[np.float64] = 10.0 ** (6 - np.floor(np.log10(np.clip(np.abs(values), 1e-12, 1e6))))
    return np.round(values * scale) / scale


def _highest(values: NDArray[Any], firsts: NDArray[np.intp]) -> NDArray[np.intp]:
    peaks = np.repeat(np.maximum.reduceat(values, firsts), np.diff(firsts, append=len(values)))
    places = np.flatnonzero(values == peaks)
    return places[np.searchsorted(places, firsts)]
