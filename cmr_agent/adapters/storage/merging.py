"""From stored blocks, which may overlap and differ in tags and period, to one run of frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from cmr_agent.domain.samples import Frame, Quality
from cmr_agent.domain.slots import slot_at, slot_time
from cmr_agent.domain.time import Nanos

Rank = tuple[int, int]  # the lowest wins


def first_slot_from(time: Nanos, period: Fraction) -> int:
    return slot_at(time - 1, period) + 1


def with_tags(frame: Frame, tags: tuple[str, ...]) -> Frame:
    if frame.tags == tags:
        return frame
    stored = {tag: row for row, tag in enumerate(frame.tags)}
    rows = np.array([stored.get(tag, -1) for tag in tags], np.intp)
    values, quality = frame.values[rows], frame.quality[rows]
    values[rows < 0], quality[rows < 0] = np.nan, Quality.MISSING
    return replace(frame, tags=tags, values=values, quality=quality)


def with_period(frame: Frame, period: Fraction) -> Frame:
    """On a coarser grid, each slot takes the last sample at or before it, as it would have done live."""
    if frame.period == period:
        return frame
    first = first_slot_from(frame.start, period)
    end = first_slot_from(slot_time(frame.end_slot, frame.period), period)
    grid = Frame((), period, first, np.empty((0, max(end - first, 0))), np.empty((0, 0), np.uint8))
    taken = np.searchsorted(frame.times(), grid.times(), side="right") - 1
    return Frame(frame.tags, period, first, frame.values[:, taken], frame.quality[:, taken])


def merged(frames: Iterable[tuple[Rank, Frame]]) -> Iterator[Frame]:
    """Takes frames in the order of their first slots, and holds only those that a later one could overlap."""
    held: list[tuple[Rank, Frame]] = []
    for rank, frame in frames:
        if held:
            yield from _settled(held, frame.first_slot)
            rests = [(order, each.between(frame.first_slot, each.end_slot)) for order, each in held]
            held = [(order, rest) for order, rest in rests if len(rest)]
        held.append((rank, frame))
    if held:
        yield from _settled(held, max(frame.end_slot for _, frame in held))


def _settled(held: Sequence[tuple[Rank, Frame]], end_slot: int) -> Iterator[Frame]:
    """The held frames all start at the same slot."""
    parts = [frame.between(frame.first_slot, end_slot) for _, frame in sorted(held, key=lambda each: each[0])]
    longest = max(parts, key=len)
    if len(longest) and len(parts) == 1:
        yield longest
    elif len(longest):
        values, quality = np.full_like(longest.values, np.nan), np.full_like(longest.quality, Quality.MISSING)
        for part in parts:
            so_far = quality[:, : len(part)]
            holes = (so_far >= Quality.BAD) & (part.quality < so_far)
            np.copyto(values[:, : len(part)], part.values, where=holes)
            np.copyto(so_far, part.quality, where=holes)
        yield replace(longest, values=values, quality=quality)
