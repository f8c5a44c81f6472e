"""One stage's blocks as they stand at one moment, wherever each of them lies."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, partial

import numpy as np
from sqlalchemy import ColumnElement, Connection, Table, bindparam, select

from cmr_agent.adapters.storage import fragments, merging
from cmr_agent.adapters.storage.blocks import SAMPLES, read_frame, read_scores, select_scores
from cmr_agent.adapters.storage.journal_tables import spooled_blocks
from cmr_agent.adapters.storage.tables import blocks, imports
from cmr_agent.domain.records import Origin, StageScores
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.slots import slot_at
from cmr_agent.domain.time import Nanos

# What is in the spool was committed after what is in the database, and fragments after both.
_SPOOLED, _UNSEALED = 2**61, 2**62
_ORIGINS = {origin.value: rank for rank, origin in enumerate(Origin)}
period_of: Callable[[str], Fraction] = lru_cache(maxsize=256)(lambda text: Fraction(text or 0))


@dataclass(frozen=True, slots=True)
class Block:
    """A block that has not been read yet."""

    origin: str
    order: int
    period: Fraction
    start: Nanos
    end: Nanos
    length: int
    size: int
    fetch: Callable[[str], bytes | None] | None = None  # by column
    unsealed: Frame | None = None

    @property
    def rank(self) -> merging.Rank:
        """What was recorded first stands, even if the clock steps back over it. A later import corrects an earlier."""
        return _ORIGINS[self.origin], -self.order if self.origin == Origin.IMPORT else self.order

    def summary(self) -> bytes | None:
        return self.fetch("summary") if self.fetch else None

    def data(self) -> bytes:
        return (self.fetch("data") if self.fetch else None) or b""


def in_database(
    connection: Connection, gateway: str, stage: str, kind: str, start: Nanos, end: Nanos
) -> dict[int, Block]:
    """By key. The blocks of an unfinished import are left out."""
    finished = select(imports.c.id).where(imports.c.finished)
    visible = (blocks.c.gateway == gateway) & (blocks.c.import_id.is_(None) | blocks.c.import_id.in_(finished))
    return _listed(connection, blocks, 0, visible & _within(blocks, stage, kind, start, end))


def in_spool(connection: Connection, stage: str, kind: str, start: Nanos, end: Nanos) -> dict[int, Block]:
    found = _listed(connection, spooled_blocks, _SPOOLED, _within(spooled_blocks, stage, kind, start, end))
    for index, record in enumerate(fragments.waiting(connection, stage, start, end) if kind == SAMPLES else ()):
        frame = record.frame
        if frame.start <= end and frame.end >= start:
            span = frame.period, frame.start, frame.end, len(frame), frame.values.size * 9
            found[-1 - index] = Block(record.origin.value, _UNSEALED + index, *span, unsealed=frame)
    return found


def frames(
    found: Iterable[Block], tags: tuple[str, ...], period: Fraction, start: Nanos, end: Nanos
) -> Iterator[Frame]:
    """Samples recorded at a longer period are left out: they cannot fill this grid."""
    first_slot, end_slot = merging.first_slot_from(start, period), slot_at(end, period) + 1

    def ranked() -> Iterator[tuple[merging.Rank, Frame]]:
        for block in sorted((block for block in found if block.period <= period), key=lambda block: block.start):
            frame = merging.with_period(block.unsealed or read_frame(block.data()), period)
            if len(frame := frame.between(first_slot, end_slot)):
                yield block.rank, merging.with_tags(frame, tags)

    return merging.merged(ranked())


def scores(found: Iterable[Block], stage: str, start: Nanos, end: Nanos) -> Iterator[StageScores]:
    """In the order of their first windows. Where two windows have the same time, one is given."""
    recent = np.empty(0, np.int64)
    for block in sorted(found, key=lambda block: (block.start, block.order)):
        record = read_scores(stage, block.data())
        time, recent = record.scores.time, recent[recent >= block.start]
        wanted = (time >= start) & (time <= end)
        if len(recent):
            wanted &= ~np.isin(time, recent)
        recent = np.concatenate([recent, time])
        if wanted.any():
            yield record if wanted.all() else select_scores(record, np.flatnonzero(wanted))


def _within(table: Table, stage: str, kind: str, start: Nanos, end: Nanos) -> ColumnElement[bool]:
    return (table.c.stage == stage) & (table.c.kind == kind) & (table.c.end_ns >= start) & (table.c.start_ns <= end)


def _listed(connection: Connection, table: Table, offset: int, condition: ColumnElement[bool]) -> dict[int, Block]:
    row = table.c
    queries = {name: select(row[name]).where(row.serial == bindparam("wanted")) for name in ("summary", "data")}

    def fetch(serial: int, column: str) -> bytes | None:
        data: bytes | None = connection.scalar(queries[column], {"wanted": serial})
        return data

    listing = select(row.key, row.serial, row.origin, row.period, row.start_ns, row.end_ns, row.length, row.size)
    return {
        key: Block(origin, offset + serial, period_of(period), start, end, length, size, partial(fetch, serial))
        for key, serial, origin, period, start, end, length, size in connection.execute(listing.where(condition))
    }
