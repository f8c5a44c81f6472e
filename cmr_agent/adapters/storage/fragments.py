"""Small frames as they wait in the journal: one row for a whole commit, whatever its number of stages."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Row, select

from cmr_agent.adapters.storage.engines import insert_new
from cmr_agent.adapters.storage.journal_tables import fragments, layouts
from cmr_agent.domain.records import Origin, StageSamples
from cmr_agent.domain.samples import Frame

_LAYOUT, _FIRST_SLOT, _LENGTH, _NUMBERS = range(4)


@dataclass(frozen=True, slots=True)
class _Layout:
    serial: int
    stage: str
    origin: Origin
    tags: tuple[str, ...]
    period: Fraction


class FragmentWriter:
    def __init__(self) -> None:
        self._latest: dict[tuple[str, Origin], _Layout] = {}

    def write(self, connection: Connection, records: Sequence[StageSamples]) -> int:
        """Returns the bytes written."""
        directory, values, quality = [], [], []
        for record in records:
            frame = record.frame
            layout = self._latest.get((record.stage, record.origin))
            if not (layout and layout.tags == frame.tags and _same(layout.period, frame.period)):
                layout = self._latest[record.stage, record.origin] = _register(connection, record)
            directory.append((layout.serial, frame.first_slot, frame.values.shape[1], frame.values.size))
            values.append(frame.values)
            quality.append(frame.quality)
        data = (
            np.concatenate(values, None, dtype="<f8").tobytes() + np.concatenate(quality, None).astype("u1").tobytes()
        )
        connection.execute(fragments.insert(), {"directory": np.array(directory, "<i8").tobytes(), "data": data})
        return len(data)

    def forget(self) -> None:
        """After a rollback, which takes any new layouts with it."""
        self._latest.clear()


def waiting(connection: Connection, stage: str) -> list[StageSamples]:
    """One stage's frames, in the order of their commits."""
    prefix = json.dumps([stage])[:-1] + ","
    own = layouts.c.description.between(prefix, prefix + "\x7f")
    known = _layouts(connection.execute(select(layouts).where(own)))
    rows = connection.execute(select(fragments).order_by(fragments.c.serial)).all() if known else []
    return list(_gather(rows, known))


def gather(connection: Connection, rows: Sequence[Row[Any]]) -> list[StageSamples]:
    """Joins the frames in these rows, wherever they touch."""
    return list(_gather(rows, _layouts(connection.execute(select(layouts)))))


def _gather(rows: Sequence[Row[Any]], known: dict[int, _Layout]) -> Iterator[StageSamples]:
    if not rows:
        return
    directory = np.frombuffer(b"".join(row.directory for row in rows), "<i8").reshape(-1, 4)
    values = np.concatenate([np.frombuffer(row.data, "<f8", len(row.data) // 9) for row in rows])
    quality = np.concatenate([np.frombuffer(row.data, "u1", offset=len(row.data) // 9 * 8) for row in rows])
    offsets = np.cumsum(directory[:, _NUMBERS]) - directory[:, _NUMBERS]
    runs: dict[int, list[list[int]]] = defaultdict(list)
    ends: dict[int, int] = {}
    ordered: list[tuple[int, list[int]]] = []
    wanted = np.flatnonzero(np.isin(directory[:, _LAYOUT], list(known)))
    for index, (serial, first, length, _) in zip(wanted.tolist(), directory[wanted].tolist(), strict=True):
        if ends.get(serial) != first:
            runs[serial].append([])
            ordered.append((serial, runs[serial][-1]))
        runs[serial][-1].append(index)
        ends[serial] = first + length
    for serial, run in ordered:
        layout = known[serial]
        where = _positions(offsets[run], directory[run, _LENGTH], len(layout.tags))
        first_slot = int(directory[run[0], _FIRST_SLOT])
        frame = Frame(layout.tags, layout.period, first_slot, values[where], quality[where])
        yield StageSamples(layout.stage, frame, layout.origin)


def _positions(offsets: NDArray[np.int64], lengths: NDArray[np.int64], tags: int) -> NDArray[np.int64]:
    """Where each (tag, slot) of the joined frame lies among the frames' flattened values."""
    first_tag = np.repeat(offsets - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    positions: NDArray[np.int64] = first_tag + np.arange(tags)[:, None] * np.repeat(lengths, lengths)
    return positions


def _same(one: Fraction, other: Fraction) -> bool:
    return one is other or one == other  # comparing fractions is slow


def _register(connection: Connection, record: StageSamples) -> _Layout:
    frame = record.frame
    description = json.dumps([record.stage, record.origin, frame.tags, str(frame.period)])
    insert_new(connection, layouts, [{"description": description}])
    serial = connection.execute(select(layouts.c.serial).where(layouts.c.description == description)).scalar_one()
    return _Layout(serial, record.stage, record.origin, frame.tags, frame.period)


def _layouts(rows: Iterable[Row[Any]]) -> dict[int, _Layout]:
    return {serial: _parse(serial, description) for serial, description in rows}


@lru_cache(maxsize=4096)
def _parse(serial: int, description: str) -> _Layout:
    stage, origin, tags, period = json.loads(description)
    return _Layout(serial, stage, Origin(origin), tuple(tags), Fraction(period))
