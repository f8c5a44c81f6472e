"""Merges small blocks, which reach the database promptly, into large ones, which compress and read well."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Row, func, select

from cmr_agent.adapters.storage import blocks as codec
from cmr_agent.adapters.storage.blocks import FINAL_LEVEL, MOST_VALUES, SAMPLES, SCORES
from cmr_agent.adapters.storage.database import Database
from cmr_agent.adapters.storage.tables import blocks
from cmr_agent.domain.records import Origin, StageScores
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.time import DAY, HOUR

# How many make a merge. Samples arrive minutes at a time, and scores window by window.
FAN_IN = {SAMPLES: 8, SCORES: 60}
_LONGEST_PAUSE_IN_SCORES = 6 * HOUR


def compact(database: Database, gateway: str) -> Iterator[None]:
    """Yields after each short transaction."""
    row = blocks.c
    for level in range(FINAL_LEVEL):
        small = (row.gateway == gateway) & (row.level == level) & (row.origin != Origin.IMPORT)
        series = row.stage, row.kind, row.origin
        with database.reading() as connection:
            crowded = (
                select(*series, func.count())
                .where(small)
                .group_by(*series)
                .having(func.count() >= min(FAN_IN.values()))
            )
            groups = connection.execute(crowded).all()
        for stage, kind, origin, count in groups:
            own = select(blocks).where(small, row.stage == stage, row.kind == kind, row.origin == origin)
            for _ in range(count // FAN_IN[kind]):
                with database.reading() as connection:
                    members = connection.execute(own.order_by(row.serial).limit(FAN_IN[kind])).all()
                _replace(database, members, list(_merged(members)))
                yield


def _replace(database: Database, members: Sequence[Row[Any]], merged: list[dict[str, Any]]) -> None:
    serials = [member.serial for member in members]
    with database.writing(durable=False) as connection:
        if merged and connection.execute(blocks.delete().where(blocks.c.serial.in_(serials))).rowcount == len(serials):
            connection.execute(blocks.insert(), merged)
        else:
            connection.rollback()  # someone else has changed them


def _merged(members: Sequence[Row[Any]]) -> Iterator[dict[str, Any]]:
    """A merged block takes the place of its first member in the order of storing, which decides overlaps."""
    for first, parts in _runs(members):
        if len(parts) == 1:
            block = dict(first._mapping)
        elif first.kind == SAMPLES:
            (block,) = codec.sample_blocks(first.stage, Origin(first.origin), *Frame.join(parts))
        else:
            block = codec.score_block(codec.join_scores(parts))
        same = {name: getattr(first, name) for name in ("serial", "gateway", "import_id", "key")}
        yield block | same | {"level": max(block["level"], first.level + 1)}


def _runs(members: Sequence[Row[Any]]) -> list[tuple[Row[Any], list[Any]]]:
    runs: list[tuple[Row[Any], list[Any]]] = []
    numbers = 0
    for member in members:
        part = codec.read_frame(member.data) if member.kind == SAMPLES else codec.read_scores(member.stage, member.data)
        numbers += member.numbers
        fits = runs and numbers <= MOST_VALUES // 2 and member.end_ns - runs[-1][0].start_ns <= 2 * DAY
        if fits and _follows(runs[-1][1][-1], part):
            runs[-1][1].append(part)
        else:
            runs.append((member, [part]))
            numbers = member.numbers
    return runs


def _follows(one: Any, other: Frame | StageScores) -> bool:
    if isinstance(other, Frame):
        return bool((one.tags, one.period, one.end_slot) == (other.tags, other.period, other.first_slot))
    alike = (one.tags, one.model_version, one.threshold) == (other.tags, other.model_version, other.threshold)
    return bool(alike and 0 < other.scores.time[0] - one.scores.time[-1] <= _LONGEST_PAUSE_IN_SCORES)
