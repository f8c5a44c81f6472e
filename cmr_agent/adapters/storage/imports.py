"""Imports of history. Blocks are written in short transactions, and become visible together in the last."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from cmr_agent.adapters.storage import shelf
from cmr_agent.adapters.storage.blocks import MOST_VALUES, SAMPLES, sample_blocks, split
from cmr_agent.adapters.storage.database import Database
from cmr_agent.adapters.storage.engines import StorageError
from cmr_agent.adapters.storage.tables import blocks, imports
from cmr_agent.domain.records import Origin
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.time import Clock

_BATCH_BYTES = 8 * 2**20
_BATCH_BLOCKS = 2000
_MOST_HELD_VALUES = 16 * MOST_VALUES


@dataclass
class ImportResult:
    """Counts of values, set against earlier imports."""

    added: int = 0
    replaced: int = 0
    unchanged: int = 0


def import_frames(database: Database, gateway: str, frames: Iterable[tuple[str, Frame]], clock: Clock) -> ImportResult:
    job = _Import(database, gateway, clock)
    try:
        for stage, frame in _gathered(frames):
            for part in split(frame):
                job.add(stage, part)
        job.write(finished=True)
    except BaseException:
        with suppress(StorageError), database.writing() as connection:  # or else retention clears it away
            discard(connection, gateway, job.id)
        raise
    return job.result


def discard(connection: Connection, gateway: str, id: int) -> None:
    if connection.execute(imports.delete().where(imports.c.id == id, ~imports.c.finished)).rowcount:
        connection.execute(blocks.delete().where(blocks.c.gateway == gateway, blocks.c.import_id == id))


class _Import:
    def __init__(self, database: Database, gateway: str, clock: Clock) -> None:
        self.id = secrets.randbits(62) + 1
        self.result = ImportResult()
        self._database, self._gateway, self._clock = database, gateway, clock
        self._rows: list[dict[str, Any]] = []
        self._size = 0
        self._started = False
        with database.reading() as connection:
            earlier = select(blocks.c.stage).where(blocks.c.gateway == gateway, blocks.c.origin == Origin.IMPORT)
            self._imported_before = set(connection.scalars(earlier.distinct()))

    def add(self, stage: str, frame: Frame) -> None:
        known = int(np.count_nonzero(~np.isnan(frame.values)))
        present, same = self._compare(stage, frame) if stage in self._imported_before else (0, 0)
        self.result.added += known - present
        self.result.replaced += present - same
        self.result.unchanged += same
        if same < known:
            for row in sample_blocks(stage, Origin.IMPORT, frame):
                self._rows.append(row | {"gateway": self._gateway, "import_id": self.id})
                self._size += row["size"]
        if self._size >= _BATCH_BYTES or len(self._rows) >= _BATCH_BLOCKS:
            self.write(finished=False)

    def write(self, finished: bool) -> None:
        if not (self._rows or self._started):
            return
        state = {"touched_ns": self._clock(), "finished": finished}
        with self._database.writing(durable=finished) as connection:
            if not self._started:
                connection.execute(imports.insert(), state | {"id": self.id, "gateway": self._gateway})
            elif not connection.execute(imports.update().where(imports.c.id == self.id), state).rowcount:
                raise StorageError("The import stood still for a day and was cleared away. Run it again.")
            if self._rows:
                connection.execute(blocks.insert(), self._rows)
        self._rows, self._size, self._started = [], 0, True

    def _compare(self, stage: str, frame: Frame) -> tuple[int, int]:
        """How many of its values an earlier import has, and how many of those are the same."""
        present = same = 0
        with self._database.reading() as connection:
            found = shelf.in_database(connection, self._gateway, stage, SAMPLES, frame.start, frame.end)
            earlier = [each for each in found.values() if each.origin == Origin.IMPORT and each.period == frame.period]
            for old in shelf.frames(earlier, frame.tags, frame.period, frame.start, frame.end):
                new = frame.between(old.first_slot, old.end_slot)
                present += int(np.count_nonzero(~np.isnan(old.values) & ~np.isnan(new.values)))
                same += int(np.count_nonzero((old.values == new.values) & (old.quality == new.quality)))
        return present, same


def _gathered(frames: Iterable[tuple[str, Frame]]) -> Iterator[tuple[str, Frame]]:
    """Joins each stage's small frames where they touch."""
    held: dict[str, list[Frame]] = defaultdict(list)
    total = 0
    for stage, frame in frames:
        own = held[stage]
        if own and (own[-1].tags, own[-1].period) != (frame.tags, frame.period):
            yield from ((stage, joined) for joined in Frame.join(held.pop(stage)))
        held[stage].append(frame)
        total += max(frame.values.size, 64)
        if total >= _MOST_HELD_VALUES:
            yield from ((name, joined) for name, each in held.items() for joined in Frame.join(each))
            held, total = defaultdict(list), 0
    yield from ((name, joined) for name, each in held.items() for joined in Frame.join(each))
