"""Turns notifications into samples on our clock: the loops that run once for every value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmr_agent.adapters.opcua.blocks import load_block_loops
from cmr_agent.adapters.opcua.decode import NO_TIME, RECORD, load_decoder
from cmr_agent.domain.compiled import compiled
from cmr_agent.domain.samples import Quality

_GOOD, _UNCERTAIN, _BAD, _MISSING = (int(Quality[name]) for name in ("GOOD", "UNCERTAIN", "BAD", "MISSING"))
_OVERFLOW = 0x480  # the status bits that say a queue dropped values before this one

# What is known of each monitored item.
STATE = np.dtype(
    [
        ("period", "i8"),
        ("lead", "f8"),  # for a block stamped at its first sample, the nanoseconds between samples
        ("skew", "i8"),  # how far its source timestamps run ahead of the server's own clock
        ("next_skew", "i8"),
        ("source", "i8"),  # its latest source timestamp, as sent
        ("time", "i8"),  # its latest sample's time
        ("newest", "i4"),  # its last row in this cycle
        ("count", "i4"),  # its rows in this cycle
        ("queue", "i4"),
        ("status", "u4"),
        ("length", "i4"),
        ("kind", "u1"),
        ("quality", "u1"),
        ("in_blocks", "?"),
        ("seen", "?"),  # since the subscription was built
        ("changed", "?"),  # so that `skew` rests on evidence
    ],
    align=True,
)


@compiled
def quality_of(status: int, value: float) -> int:
    if status >> 31 or not np.isfinite(value):
        return _BAD
    return _UNCERTAIN if status >> 30 else _GOOD


@compiled
def align(
    records: NDArray[Any], items: NDArray[Any], offset: int, floor: int, published: int, slack: int
) -> NDArray[np.int64]:
    """Each value's time on our clock, or `floor` for one that is too old to place.

    A change happened after `floor` and before it was published. A source timestamp that says otherwise
    comes from a device with another clock than its server's, and the difference is kept for that item.
    """
    ceiling = published + slack
    stamps = np.empty(len(records), np.int64)
    for row in range(len(records)):
        record = records[row]
        item = items[record.handle]
        item.newest, item.next_skew = row, item.skew
        item.count += 1
        # A change of quality alone often repeats the timestamp of the last value.
        stamps[row] = record.source - offset + int(item.lead * max(record.length - 1, 0))
        if record.source == NO_TIME or (item.seen and record.source == item.source):
            stamps[row] = NO_TIME
        item.source = record.source

    noticed = np.empty(len(records), np.int64)
    for row in range(len(records)):
        record, stamp = records[row], stamps[row]
        item = items[record.handle]
        noticed[row] = record.server - offset if floor < record.server - offset <= ceiling else published
        if row == item.newest and item.seen and stamp != NO_TIME:
            item.changed = True
            if floor < stamp <= ceiling and abs(stamp - noticed[row]) <= abs(stamp - item.skew - noticed[row]):
                item.next_skew = 0
            elif not floor < stamp - item.skew <= ceiling:
                item.next_skew = stamp - noticed[row]

    for row in range(len(records)):
        item, stamp = items[records[row].handle], stamps[row]
        if stamp == NO_TIME:
            stamps[row] = noticed[row] if item.seen else floor
        elif floor < stamp - item.next_skew <= ceiling:
            stamps[row] = stamp - item.next_skew
        else:
            stamps[row] = stamp - item.skew if floor < stamp - item.skew <= ceiling else floor
        if row == item.newest:
            item.skew = item.next_skew
    return stamps


@compiled
def place(
    records: NDArray[Any], stamps: NDArray[np.int64], items: NDArray[Any], floor: int, previous: int
) -> tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.float64], NDArray[np.uint8], int]:
    """The columns of a batch for the items that hold one value, all after `floor`, and how many samples were lost."""
    most = 2 * len(records)
    tags, times = np.empty(most, np.int32), np.empty(most, np.int64)
    values, qualities = np.empty(most, np.float64), np.empty(most, np.uint8)
    size = lost = 0
    for row in range(len(records)):
        record = records[row]
        item = items[record.handle]
        if not item.in_blocks:
            time = max(stamps[row], item.time, floor + 1)
            hole = max(item.time + item.period, floor + 1)
            # Many servers never set the overflow bits, and none does on a queue of one.
            busy = item.queue > 1 or previous - item.time < time - previous + item.period
            full = item.count >= item.queue and busy and time - max(item.time, previous) > item.period * 3 // 2
            if item.seen and (full or record.status & _OVERFLOW == _OVERFLOW) and time - hole > item.period // 2:
                tags[size], times[size], values[size], qualities[size] = record.handle, hole, np.nan, _MISSING
                size += 1
                lost += (time - hole + item.period // 2) // item.period
            elif item.seen and stamps[row] == floor and row != item.newest:
                lost += 1  # too late for its slot
            item.time, item.quality = time, quality_of(record.status, record.value)
            tags[size], times[size], qualities[size] = record.handle, time, item.quality
            values[size] = record.value if item.quality < _BAD else np.nan
            size += 1
        item.status, item.kind, item.length, item.count = record.status, record.kind, record.length, 0
        if row == item.newest:
            item.seen = True
    return tags[:size], times[:size], values[:size], qualities[:size], lost


def load_loops() -> None:
    """Compiles the loops or reads them from the cache, which is too slow for the event loop."""
    load_decoder()
    load_block_loops()
    records, items = np.zeros(0, RECORD), np.zeros(0, STATE)
    place(records, align(records, items, 0, 0, 0, 0), items, 0, 0)
