"""Tells sampled tags, where a missing row is a gap, from tags logged on change, where it means "the same"."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cmr_agent.adapters.files.options import Rows
from cmr_agent.adapters.files.series import Series, Slice
from cmr_agent.domain.time import HOUR, NEVER, Nanos

_SAMPLE_PIECES = 6
_SAMPLE_ROWS = 4096
_REGULAR_SHARE = 0.6
_MOST_STATES = 8


@dataclass(frozen=True, slots=True)
class Cadence:
    readings: int
    step: Nanos  # the median spacing, or 0 with a single reading
    shortest: Nanos
    regular: float  # the share of spacings near the median
    repeats: float  # the share of readings equal to the one before
    discrete: bool
    restless: bool  # it has so much noise and resolution that it hardly ever stands still
    coarse: bool  # it often moves by its smallest unit, so it must often stand still
    spacings: int  # how many different ones, in steps
    still: NDArray[np.bool_]  # which of the readings that were looked at equal the one before


@dataclass(frozen=True, slots=True)
class Hold:
    """A reading stands until the next if that is within `bridge`. The rest say what it does if not."""

    bridge: Nanos
    reach: Nanos  # how old it may be in its own slot
    carry: Nanos = 0  # and in later slots
    to_the_end: bool = False  # a tag's last reading is carried as far as `bridge`
    lines: bool = False

    @classmethod
    def sampled(cls, step: Nanos) -> Hold:
        return cls(step * 3 // 2, step, step)

    @classmethod
    def up_to(cls, longest: Nanos) -> Hold:
        return cls(longest, longest, to_the_end=True)


def measure(series: Series) -> Cadence:
    pieces = series.pieces
    rows = _SAMPLE_ROWS * max(_SAMPLE_PIECES // len(pieces), 1)
    if len(series) <= _SAMPLE_PIECES * _SAMPLE_ROWS:
        parts = [[Slice(piece, 0, piece.count) for piece in pieces]]
    else:
        parts = [[Slice(piece, 0, min(piece.count, rows))] for piece in pieces[:: -(-len(pieces) // _SAMPLE_PIECES)]]
    spacings = np.concatenate([np.diff(series.spool.times(part)) for part in parts])
    if not len(spacings):
        return Cadence(len(series), 0, 0, 0, 0, True, False, False, 0, np.zeros(0, np.bool_))
    values = np.concatenate([series.spool.values(part) for part in parts])
    moves = np.abs(np.diff(values))
    real_moves = moves[moves > 0]
    step = int(np.quantile(spacings, 0.5, method="lower"))
    return Cadence(
        readings=len(series),
        step=step,
        shortest=int(spacings.min()),
        regular=float(np.mean((2 * spacings >= step) & (2 * spacings <= 3 * step))),
        repeats=float(np.mean(moves == 0)),
        discrete=len(np.unique(values)) <= _MOST_STATES,
        restless=bool(len(real_moves) and real_moves.min() * 50 < np.median(real_moves)),
        coarse=bool(len(real_moves) and np.mean(real_moves < 1.5 * real_moves.min()) > 0.2),
        spacings=len(np.unique(np.round(spacings / step))),
        still=moves == 0,
    )


def fastest_step(cadences: Mapping[str, Cadence]) -> Nanos:
    """Rarely logged tags have no say: their few spacings mean little."""
    most = max(each.readings for each in cadences.values())
    return min((each.step for each in cadences.values() if each.step and 2 * each.readings >= most), default=0)


def rows_shown(cadences: Mapping[str, Cadence], rows: Cadence) -> Rows:
    step, most = fastest_step(cadences), max(each.readings for each in cadences.values())

    def on_change(tag: Cadence) -> bool:
        if rows.regular >= _REGULAR_SHARE and tag.readings >= _REGULAR_SHARE * rows.readings:
            return False
        if tag.readings < 3:
            return most > 2 * tag.readings
        return tag.regular < _REGULAR_SHARE or (tag.discrete and tag.repeats == 0 and 2 * tag.step > 3 * step)

    tags = list(cadences.values())
    return "changes" if any(map(on_change, tags)) or _lacks_still_rows(tags, rows) else "regular"


def _lacks_still_rows(tags: list[Cadence], rows: Cadence) -> bool:
    """Full rows that are written only when something changes: none equals the last, though many should."""
    if rows.spacings < 5 or not all(tag.readings == rows.readings for tag in tags):
        return False
    if len({len(tag.still) for tag in tags}) > 1 or not all(tag.coarse or tag.repeats > 0.5 for tag in tags):
        return False
    return not np.logical_and.reduce([tag.still for tag in tags]).any()


def hold_in_change_log(tag: Cadence, stated: bool) -> Hold:
    """A change log may have sampled tags too, and their silence is not a steady value."""
    if not stated and tag.regular >= 0.9 and tag.readings >= 20:
        if tag.repeats > 0.05:
            return Hold.sampled(tag.step)
        if tag.restless:
            return Hold.up_to(10 * tag.step)
    return Hold.up_to(NEVER // 2)


def longest_silence(step: Nanos) -> Nanos:
    """How long a change log may have no row at all before its logger is taken to have been off."""
    return max(min(HOUR, 3600 * step), 100 * step)
