"""Notifications that are still to be delivered. They are added in the transaction of their journal entry."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from cmr_agent.adapters.storage import events
from cmr_agent.adapters.storage.engines import Store
from cmr_agent.adapters.storage.journal_tables import deliveries
from cmr_agent.domain.alarms import JournalEntry
from cmr_agent.domain.time import HOUR, Nanos

Notify = Callable[[JournalEntry], Iterable[str]]

MOST_PER_TARGET = 10_000
# No retry is put off for this long, so a later time means that the clock has stepped back.
_LONGEST_WAIT = 6 * HOUR


@dataclass(frozen=True, slots=True)
class Delivery:
    id: int
    target: str
    entry: JournalEntry
    attempts: int


class Outbox:
    """Every method raises StorageError if the journal cannot be used."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def add(self, messages: Sequence[tuple[str, JournalEntry]]) -> None:
        """For entries that are not this journal's."""
        if messages:
            with self._store.writing() as connection:
                add(connection, messages)

    def due(self, now: Nanos, limit: int = 50) -> list[Delivery]:
        """Oldest first. A target's later messages wait behind one that is postponed, so they stay in order."""
        row = deliveries.c
        waiting = select(row.target).where(row.due_ns > now, row.due_ns < now + _LONGEST_WAIT)
        query = select(deliveries).where(row.target.not_in(waiting)).order_by(row.serial).limit(limit)
        with self._store.reading() as connection:
            return [
                Delivery(each.serial, each.target, events.decode(JournalEntry, each.body), each.attempts)
                for each in connection.execute(query)
            ]

    def delivered(self, id: int) -> None:
        with self._store.writing() as connection:
            connection.execute(deliveries.delete().where(deliveries.c.serial == id))

    def postpone(self, id: int, until: Nanos) -> None:
        change = deliveries.update().values(attempts=deliveries.c.attempts + 1, due_ns=until)
        with self._store.writing() as connection:
            connection.execute(change.where(deliveries.c.serial == id))

    def pending(self) -> int:
        with self._store.reading() as connection:
            return connection.execute(select(func.count()).select_from(deliveries)).scalar_one()

    def keep_targets(self, names: Collection[str]) -> None:
        """Drops what waits for a target that is no longer configured."""
        with self._store.writing() as connection:
            connection.execute(deliveries.delete().where(deliveries.c.target.not_in(list(names))))


def add(connection: Connection, messages: Sequence[tuple[str, JournalEntry]]) -> None:
    """A target that never answers loses its oldest messages."""
    rows = [{"target": target, "attempts": 0, "due_ns": 0, "body": events.encode(entry)} for target, entry in messages]
    connection.execute(deliveries.insert(), rows)
    for target in {target for target, _ in messages}:
        own = deliveries.c.target == target
        surplus = select(deliveries.c.serial).where(own).order_by(deliveries.c.serial.desc()).offset(MOST_PER_TARGET)
        connection.execute(deliveries.delete().where(deliveries.c.serial.in_(surplus)))
