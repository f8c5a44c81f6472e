"""The part of the journal that waits for the database."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, Table, bindparam, select

from cmr_agent.adapters.storage import events, fragments
from cmr_agent.adapters.storage.blocks import SAMPLES, SCORES, sample_blocks
from cmr_agent.adapters.storage.engines import Store
from cmr_agent.adapters.storage.events import EVENT_TYPES, Event
from cmr_agent.adapters.storage.journal_tables import fragments as fragment_rows
from cmr_agent.adapters.storage.journal_tables import spooled_blocks, spooled_events, totals

SEAL_BYTES = 56 * 2**20
_PARCEL_BYTES = 4 * 2**20
_PARCEL_ROWS = 500
_KINDS = {kind: name for name, kind in EVENT_TYPES.items()}


@dataclass(frozen=True, slots=True)
class Parcel:
    """What goes to the database in one transaction."""

    event_rows: Sequence[Row[Any]]
    block_rows: Sequence[Row[Any]]

    def __bool__(self) -> bool:
        return bool(self.event_rows or self.block_rows)

    def blocks(self) -> list[dict[str, Any]]:
        """Without their serials, which the database gives anew."""
        names = spooled_blocks.c.keys()[1:]
        return [dict(zip(names, row[1:], strict=True)) for row in self.block_rows]

    def events(self) -> list[Event]:
        return [events.decode(EVENT_TYPES[row.kind], row.data) for row in self.event_rows]


def add_events(connection: Connection, new: Sequence[Event]) -> None:
    rows = [{"kind": _KINDS[type(event)], "data": events.encode(event)} for event in new]
    connection.execute(spooled_events.insert(), rows)


class Spool:
    def __init__(self, store: Store) -> None:
        self._store = store

    def totals(self) -> dict[str, tuple[int, int]]:
        """Records and bytes, by kind."""
        with self._store.reading() as connection:
            return {kind: (records, size) for kind, records, size in connection.execute(select(totals))}

    def seal(self) -> bool:
        """Turns the oldest fragments into blocks, holding no lock while it compresses. False if there are none."""
        with self._store.reading() as connection:
            serials, gathered = fragments.oldest(connection, SEAL_BYTES + SEAL_BYTES // 4)
        if not serials:
            return False
        blocks = [block for each in gathered for block in sample_blocks(each.stage, each.origin, each.frame)]
        taken = fragment_rows.c.serial <= serials[-1]
        with self._store.writing(durable=False) as connection:
            # Another process may have sealed the same rows meanwhile.
            if connection.execute(fragment_rows.delete().where(taken)).rowcount == len(serials):
                connection.execute(spooled_blocks.insert(), blocks)
            else:
                connection.rollback()
        return True

    def next_parcel(self, only_events: bool = False) -> Parcel:
        """Events and scores go ahead of samples, so that a backlog does not delay an alarm."""
        with self._store.reading() as connection:
            query = select(spooled_events).order_by(spooled_events.c.serial).limit(_PARCEL_ROWS)
            event_rows, blocks = _first(connection, query, _PARCEL_BYTES), []
            for kind in () if only_events else (SCORES, SAMPLES):
                query = select(spooled_blocks).where(spooled_blocks.c.kind == kind).order_by(spooled_blocks.c.serial)
                blocks += _first(connection, query.limit(_PARCEL_ROWS), _PARCEL_BYTES)
        return Parcel(event_rows, blocks)

    def remove(self, parcel: Parcel) -> None:
        with self._store.writing(durable=False) as connection:
            _delete(connection, spooled_events, parcel.event_rows)
            _delete(connection, spooled_blocks, parcel.block_rows)

    def drop(self, excess: int) -> tuple[int, int]:
        """Frees this many bytes: the oldest samples, then the oldest scores, and never an event.

        Returns the values and the windows that were dropped.
        """
        block, lost = spooled_blocks.c, {SAMPLES: 0, SCORES: 0}
        with self._store.writing(durable=False) as connection:
            for kind, count in ((SAMPLES, block.numbers), (SCORES, block.length)):
                query = select(block.serial, block.size, count).where(block.kind == kind).order_by(block.serial)
                doomed = []
                with connection.execute(query) as rows:
                    for row in rows:
                        if excess <= 0:
                            break
                        doomed.append(row)
                        excess -= row.size
                        lost[kind] += row[2]
                _delete(connection, spooled_blocks, doomed)
        return lost[SAMPLES], lost[SCORES]


def _first(connection: Connection, query: Any, most_bytes: int) -> list[Row[Any]]:
    taken = []
    with connection.execute(query) as rows:
        for row in rows:
            taken.append(row)
            most_bytes -= len(row.data)
            if most_bytes <= 0:
                break
    return taken


def _delete(connection: Connection, table: Table, rows: Sequence[Any]) -> None:
    if rows:
        statement = table.delete().where(table.c.serial == bindparam("gone"))
        connection.execute(statement, [{"gone": row.serial} for row in rows])
