"""Lays array values end to end as one stream of samples, and breaks it wherever that cannot be proven right."""

from collections import deque
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmr_agent.adapters.opcua.decode import Values
from cmr_agent.adapters.opcua.items import Item
from cmr_agent.domain.compiled import compiled
from cmr_agent.domain.samples import Batch, Quality
from cmr_agent.domain.slots import slot_at, slot_time
from cmr_agent.domain.time import NEVER, SECOND, Nanos, nanos

_BAD = int(Quality.BAD)
_MOST_WAITING = 4096
_NO_SAMPLES = np.full(1, np.nan)


class _Block(NamedTuple):
    samples: NDArray[Any]
    quality: Quality
    stamp: Nanos  # as the server sent it
    end: Nanos  # of the last sample, on our clock


class _Count(NamedTuple):
    number: int  # it does not wrap
    stamp: Nanos


@dataclass
class _Channel:
    handle: int
    period: Fraction
    counter: int | None
    stamped_first: bool
    blocks: deque[_Block] = field(default_factory=lambda: deque(maxlen=_MOST_WAITING))
    counts: deque[_Count] = field(default_factory=lambda: deque(maxlen=_MOST_WAITING))
    started: bool = False
    position: int | None = None  # of the next sample, as the device counts
    shift: int | None = None  # from the device's count to slots
    next_slot: int | None = None
    duration: Nanos = 0
    heard: Nanos = 0


class _Piece(NamedTuple):
    channel: _Channel
    first_slot: int
    samples: NDArray[Any]
    quality: Quality


class Blocks:
    """The block tags of one subscription's life."""

    def __init__(self, items: list[Item], drift_limit: Nanos, patience: Nanos) -> None:
        counters = {item.tag.node: at for at, item in enumerate(items) if item.in_blocks and not item.tag.rate_hz}
        self.lost = 0
        self._channels = {
            handle: _Channel(handle, item.period, counters.get(item.tag.counter or ""), item.tag.stamp == "first")
            for handle, item in enumerate(items)
            if item.tag.rate_hz
        }
        self._counts: dict[int, tuple[int, int]] = {}  # each counter's last value, and the same unwrapped
        self._drift_limit = drift_limit
        self._patience = patience

    def __bool__(self) -> bool:
        return bool(self._channels)

    def take(self, values: Values, rows: NDArray[np.intp], ends: NDArray[np.int64], floor: Nanos) -> Batch:
        """The samples after `floor` that these rows complete."""
        for row, record, end in zip(rows.tolist(), values.records[rows].tolist(), ends[rows].tolist(), strict=True):
            value, source, server, handle, status, *_ = record
            stamp = source or server or end
            if channel := self._channels.get(handle):
                self._receive(channel, values.arrays.get(row), status, stamp, end)
            elif not status >> 31 and np.isfinite(value):
                self._count(handle, int(value), stamp)
        return _batch([piece for channel in self._channels.values() for piece in self._drain(channel, floor)])

    def delivered_until(self, now: Nanos) -> Nanos:
        """A block is sent only when it is full, so time is complete no further than the slowest live channel."""
        return min(
            (
                slot_time(channel.next_slot, channel.period) - 1
                for channel in self._channels.values()
                if channel.next_slot is not None and not self._silent(channel, now)
            ),
            default=NEVER,
        )

    def problems(self, now: Nanos) -> dict[int, str]:
        return {
            handle: "no value of its counter carries a timestamp near its blocks'"
            if channel.counter is not None and channel.blocks and now - channel.blocks[-1].end < self._patience
            else "no new block is arriving"
            for handle, channel in self._channels.items()
            if self._silent(channel, now)
        }

    def _silent(self, channel: _Channel, now: Nanos) -> bool:
        return now - channel.heard > channel.duration + self._patience

    def _receive(self, channel: _Channel, samples: NDArray[Any] | None, status: int, stamp: Nanos, end: Nanos) -> None:
        if not channel.started:  # the value that stood before we subscribed may be of any age
            channel.started, channel.heard = True, end
            channel.duration = nanos(channel.period * len(samples)) if samples is not None else 0
        elif samples is not None and len(samples):
            quality = Quality.BAD if status >> 31 else Quality.UNCERTAIN if status >> 30 else Quality.GOOD
            channel.blocks.append(_Block(samples, quality, stamp, end))
            while end - channel.blocks[0].end > 2 * self._patience and channel.counter is not None:
                channel.blocks.popleft()

    def _count(self, handle: int, value: int, stamp: Nanos) -> None:
        last, number = self._counts.get(handle, (value, 0))
        step = value - last
        # A counter that restarts gives a wrong step here, which the check against the clock then catches.
        number += step if step >= 0 else step % (1 << abs(last).bit_length())
        self._counts[handle] = value, number
        for channel in self._channels.values():
            if channel.counter == handle:
                channel.counts.append(_Count(number, stamp))

    def _drain(self, channel: _Channel, floor: Nanos) -> list[_Piece]:
        pieces = []
        while channel.blocks and (channel.counter is None or channel.counts):
            block = channel.blocks[0]
            channel.duration = slot_time(len(block.samples), channel.period)
            if channel.counter is None:
                pieces += self._lay(channel, channel.blocks.popleft(), _position_by_stamp(channel, block), floor)
            elif abs(apart := channel.counts[0].stamp - block.stamp) < channel.duration * 3 // 4:
                position = channel.counts.popleft().number * len(block.samples)
                pieces += self._lay(channel, channel.blocks.popleft(), position, floor)
            elif apart < 0:
                channel.counts.popleft()
            else:
                channel.blocks.popleft()
        return pieces

    def _lay(self, channel: _Channel, block: _Block, position: int, floor: Nanos) -> list[_Piece]:
        count = len(block.samples)
        follows = position == channel.position
        channel.position, channel.heard = position + count, block.end
        first = position + self._shift(channel, _nearest_slot(block.end, channel.period) - count + 1 - position)
        unsealed, expected = slot_at(floor, channel.period) + 1, channel.next_slot
        start = max(first, unsealed, expected or 0)
        pieces = []
        if expected is not None and not (follows and first == start == expected):
            # One missing slot ends the window, even where the samples around it would meet.
            gap = max(expected, unsealed)
            start = max(start, gap + 1)
            pieces.append(_Piece(channel, gap, _NO_SAMPLES, Quality.MISSING))
            channel.next_slot = gap + 1
            self.lost += max(first - expected, 0) + min(start - first, count)
        if start < first + count:
            pieces.append(_Piece(channel, start, block.samples[start - first :], block.quality))
            channel.next_slot = first + count
        return pieces

    def _shift(self, channel: _Channel, measured: int) -> int:
        """Stays put until the device's sample clock has drifted too far from ours.

        Channels that count alike share one shift and change it together, so they stay in phase.
        """
        limit = slot_at(max(self._drift_limit, channel.duration), channel.period)
        if channel.shift is None or abs(measured - channel.shift) > limit:
            alike = [c for c in self._channels.values() if (c.counter, c.period) == (channel.counter, channel.period)]
            old = channel.shift
            channel.shift = next(
                (c.shift for c in alike if c.shift is not None and abs(measured - c.shift) <= limit), measured
            )
            for other in alike:
                if other.shift == old and old is not None:
                    other.shift = None
        assert channel.shift is not None
        return channel.shift


def _nearest_slot(time: Nanos, period: Fraction) -> int:
    return slot_at(time + slot_time(1, period) // 2, period)


def _position_by_stamp(channel: _Channel, block: _Block) -> int:
    """A block follows the one before if its timestamp says so, to within half a block."""
    count = len(block.samples)
    position = _nearest_slot(block.stamp, channel.period) - (0 if channel.stamped_first else count - 1)
    if channel.position is not None and 2 * abs(position - channel.position) < count:
        return channel.position
    return position


def _batch(pieces: list[_Piece]) -> Batch:
    size = sum(len(piece.samples) for piece in pieces)
    batch = Batch(np.empty(size, np.int32), np.empty(size, np.int64), np.empty(size), np.empty(size, np.uint8))
    start = 0
    for channel, first_slot, samples, quality in pieces:
        part = slice(start, start := start + len(samples))
        batch.tag[part], batch.value[part] = channel.handle, samples
        period = channel.period.numerator * SECOND, channel.period.denominator
        _date(batch.time[part], *divmod(first_slot * period[0], period[1]), *period)
        _grade(batch.value[part], batch.quality[part], int(quality))
    return batch


@compiled
def _date(times: NDArray[np.int64], first: int, rest: int, numerator: int, denominator: int) -> None:
    """What `slot_times` gives, without its temporary arrays: this is most of the work at 64 kHz."""
    whole, part = divmod(numerator, denominator)
    for at in range(len(times)):
        times[at] = first + at * whole
    if part:
        for at in range(len(times)):
            times[at] += (rest + at * part) // denominator


@compiled
def _grade(values: NDArray[np.float64], qualities: NDArray[np.uint8], quality: int) -> None:
    qualities[:] = quality
    unusable = 0
    for at in range(len(values)):
        unusable += not abs(values[at]) < np.inf
    if quality >= _BAD:
        values[:] = np.nan
    elif unusable:
        for at in range(len(values)):
            if not abs(values[at]) < np.inf:
                values[at], qualities[at] = np.nan, _BAD


def load_block_loops() -> None:
    """Compiles them or reads them from the cache, which is too slow for the event loop."""
    _batch([_Piece(_Channel(0, Fraction(1), None, False), 0, _NO_SAMPLES, Quality.MISSING)])
