"""Small frames as they wait in the journal: one row for a whole commit, whatever its number of stages.

A row's directory has a line for each frame. Its data is all their values, and then all their qualities.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, func, select

from cmr_agent.adapters.storage.engines import insert_new
from cmr_agent.adapters.storage.journal_tables import fragments, layouts
from cmr_agent.domain.records import Origin, StageSamples
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.slots import slot_at
from cmr_agent.domain.time import Nanos

_LAYOUT, _FIRST_SLOT, _LENGTH, _NUMBERS = range(4)
_VALUE, _QUALITY, _LINE = np.dtype("<f8"), np.dtype("u1"), np.dtype("<i8")
_BYTES = _VALUE.itemsize + _QUALITY.itemsize
_LISTING = select(fragments.c.serial, fragments.c.directory, func.length(fragments.c.data).label("size")).order_by(
    fragments.c.serial
)


@dataclass(frozen=True, slots=True)
class _Layout:
    serial: int
    stage: str
    origin: Origin
    tags: tuple[str, ...]
    period: Fraction


class FragmentWriter:
    def __init__(self) -> None:
        self._known: dict[str, list[_Layout]] = defaultdict(list)

    def write(self, connection: Connection, records: Sequence[StageSamples]) -> None:
        lines: list[int] = []
        values, quality = [], []
        for record in records:
            frame = record.frame
            lines += self._serial(connection, record), frame.first_slot, frame.values.shape[1], frame.values.size
            values.append(np.asarray(frame.values, _VALUE).tobytes())
            quality.append(np.asarray(frame.quality, _QUALITY).tobytes())
        row = np.array(lines, _LINE).tobytes(), b"".join(values + quality)
        connection.exec_driver_sql("INSERT INTO fragments (directory, data) VALUES (?, ?)", row)

    def forget(self) -> None:
        """After a rollback, which takes any new layouts with it."""
        self._known.clear()

    def _serial(self, connection: Connection, record: StageSamples) -> int:
        frame, known = record.frame, self._known[record.stage]
        for layout in known:
            # Tuples compare by identity first, which spares the slow comparison of fractions.
            if (layout.origin, layout.tags, layout.period) == (record.origin, frame.tags, frame.period):
                return layout.serial
        description = json.dumps([record.stage, record.origin, frame.tags, str(frame.period)])
        insert_new(connection, layouts, [{"description": description}])
        serial: int = connection.execute(select(layouts.c.serial).filter_by(description=description)).scalar_one()
        known.insert(0, _Layout(serial, record.stage, record.origin, frame.tags, frame.period))
        return serial


def waiting(connection: Connection, stage: str, start: Nanos, end: Nanos) -> Iterator[StageSamples]:
    """One stage's frames in a range. Of each row, only the stage's own bytes are read."""
    prefix = json.dumps([stage])[:-1] + ","
    known = _layouts(connection.execute(select(layouts).where(layouts.c.description.between(prefix, prefix + "\x7f"))))
    rows = connection.execute(_LISTING).all() if known else []
    directory = _directory(rows)
    wanted = np.zeros(len(directory), np.bool_)
    for layout in known.values():
        own = np.flatnonzero(directory[:, _LAYOUT] == layout.serial)
        first, length = directory[own, _FIRST_SLOT], directory[own, _LENGTH]
        wanted[own] = (first <= slot_at(end, layout.period)) & (first + length > slot_at(start, layout.period))
    row_ends = np.cumsum([row.size // _BYTES for row in rows])
    driver = cast(sqlite3.Connection, connection.connection.driver_connection)
    values: list[Any] = []
    quality: list[Any] = []
    for offset, numbers in zip(_offsets(directory)[wanted].tolist(), directory[wanted, _NUMBERS].tolist(), strict=True):
        index = int(np.searchsorted(row_ends, offset, side="right"))
        in_row = rows[index].size // _BYTES
        offset -= int(row_ends[index]) - in_row
        with driver.blobopen(fragments.name, "data", rows[index].serial, readonly=True) as data:
            values.append(data[offset * _VALUE.itemsize : (offset + numbers) * _VALUE.itemsize])
            quality.append(data[in_row * _VALUE.itemsize + offset : in_row * _VALUE.itemsize + offset + numbers])
    arrays = np.frombuffer(b"".join(values), _VALUE), np.frombuffer(b"".join(quality), _QUALITY)
    return _joined(directory[wanted], *arrays, known)


def oldest(connection: Connection, most_bytes: int) -> tuple[list[int], Iterator[StageSamples]]:
    """The serials of the first rows, and their frames. The frames need the connection no longer."""
    rows = connection.execute(_LISTING).all()
    rows = rows[: int(np.searchsorted(np.cumsum([row.size for row in rows]), most_bytes)) + 1]
    total, done = sum(row.size for row in rows) // _BYTES, 0
    values, quality = np.empty(total, _VALUE), np.empty(total, _QUALITY)
    for data in connection.scalars(select(fragments.c.data).order_by(fragments.c.serial).limit(len(rows))):
        count = len(data) // _BYTES
        values[done : done + count] = np.frombuffer(data, _VALUE, count)
        quality[done : done + count] = np.frombuffer(data, _QUALITY, offset=count * _VALUE.itemsize)
        done += count
    known = _layouts(connection.execute(select(layouts)))
    return [row.serial for row in rows], _joined(_directory(rows), values, quality, known)


def _directory(rows: Sequence[Any]) -> NDArray[np.int64]:
    return np.frombuffer(b"".join(row.directory for row in rows), _LINE).reshape(-1, 4)


def _offsets(directory: NDArray[np.int64]) -> NDArray[np.int64]:
    offsets: NDArray[np.int64] = np.cumsum(directory[:, _NUMBERS]) - directory[:, _NUMBERS]
    return offsets


def _joined(
    directory: NDArray[np.int64], values: NDArray[Any], quality: NDArray[Any], known: dict[int, _Layout]
) -> Iterator[StageSamples]:
    """Frames of one layout are joined wherever they touch, and come in the order of their first commits."""
    if not len(directory):
        return
    order, offsets = np.argsort(directory[:, _LAYOUT], kind="stable"), _offsets(directory)
    serials, firsts, lengths, _ = directory[order].T
    breaks = np.flatnonzero((serials[1:] != serials[:-1]) | (firsts[1:] != (firsts + lengths)[:-1])) + 1
    for run in sorted(np.split(order, breaks), key=lambda lines: int(lines[0])):
        serial, first_slot, _, _ = directory[run[0]].tolist()
        layout = known[serial]
        where = _positions(offsets[run], directory[run, _LENGTH], len(layout.tags))
        tables = (np.ascontiguousarray(each.take(where).T) for each in (values, quality))
        yield StageSamples(layout.stage, Frame(layout.tags, layout.period, first_slot, *tables), layout.origin)


def _positions(offsets: NDArray[np.int64], lengths: NDArray[np.int64], tags: int) -> NDArray[np.int64]:
    """Where each (slot, tag) of the joined frame lies among the frames' flattened values."""
    first_tag = np.repeat(offsets - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    positions: NDArray[np.int64] = first_tag[:, None] + np.repeat(lengths, lengths)[:, None] * np.arange(tags)
    return positions


def _layouts(rows: Iterable[Any]) -> dict[int, _Layout]:
    return {serial: _parse(serial, description) for serial, description in rows}


@lru_cache(maxsize=4096)
def _parse(serial: int, description: str) -> _Layout:
    stage, origin, tags, period = json.loads(description)
    return _Layout(serial, stage, Origin(origin), tuple(tags), Fraction(period))
