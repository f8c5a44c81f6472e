"""How gateways and fleet consoles talk through the database: statuses one way, commands the other.

Ages are taken by the database's clock, so no gateway's clock can make it look alive or silent.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, func, literal_column, select

from cmr_agent.adapters.codec import from_json, to_json
from cmr_agent.adapters.storage import events
from cmr_agent.adapters.storage.database import Database
from cmr_agent.adapters.storage.engines import upsert
from cmr_agent.adapters.storage.tables import alarm_rows, commands, gateways
from cmr_agent.domain.alarms import Alarm, JournalEntry
from cmr_agent.domain.commands import Command
from cmr_agent.domain.status import GatewayStatus
from cmr_agent.domain.time import DAY, SECOND, Nanos

# A command that nobody took in this time was given up by its sender.
COMMAND_LIFE = 60 * SECOND
_SQLITE_NOW = "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER) * 1000000"
_POSTGRES_NOW = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint * 1000"
_OPEN_SILENCES = events.OPEN & events.KEPT_BY_CONSOLE


class CommandState(StrEnum):
    QUEUED = "queued"
    TAKEN = "taken"
    DONE = "done"
    REFUSED = "refused"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True, slots=True)
class Order:
    id: str
    state: CommandState
    user: str
    command: Command | None  # None if a newer console sent one that this version does not know
    answer: str | None


class Heard(NamedTuple):
    beat: Nanos  # changes with every status
    silent_s: float


class Exchange:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._now = literal_column(f"({_SQLITE_NOW if database.path else _POSTGRES_NOW})", BigInteger)

    def publish(self, status: GatewayStatus, instance: str) -> str | None:
        """Returns the instance that published before under this name."""
        row = {"instance": instance, "status": events.encode(status)}
        own = gateways.c.gateway == status.gateway
        with self.database.writing(durable=False) as connection:
            before: str | None = connection.scalar(select(gateways.c.instance).where(own))
            change = gateways.update().where(own) if before else upsert(connection, gateways).on_conflict_do_nothing()
            connection.execute(change.values(seen_ns=self._now), row | {"gateway": status.gateway})
        return before

    def heard(self) -> dict[str, Heard]:
        query = select(gateways.c.gateway, gateways.c.seen_ns, self._now)
        with self.database.reading() as connection:
            return {name: Heard(seen, max(now - seen, 0) / SECOND) for name, seen, now in connection.execute(query)}

    def statuses(self, names: Sequence[str]) -> dict[str, GatewayStatus | None]:
        """None stands for a status that this version cannot read."""
        found: dict[str, GatewayStatus | None] = {}
        for first in range(0, len(names), 1000):
            wanted = gateways.c.gateway.in_(names[first : first + 1000])
            with self.database.reading() as connection:
                rows = connection.execute(select(gateways.c.gateway, gateways.c.status).where(wanted)).all()
            found |= {name: _readable(events.decode, GatewayStatus, body) for name, body in rows}
        return found

    def forget(self, gateway: str) -> bool:
        """Takes a retired gateway off the consoles. Its history stays."""
        with self.database.writing() as connection:
            return bool(connection.execute(gateways.delete().where(gateways.c.gateway == gateway)).rowcount)

    def silence_alarms(self) -> list[Alarm]:
        with self.database.reading() as connection:
            return events.alarms(connection, _OPEN_SILENCES)

    def change_silence_alarm[T](
        self, gateway: str, change: Callable[[list[Alarm]], tuple[T, list[JournalEntry]]]
    ) -> tuple[T, list[JournalEntry]]:
        """Under a lock, so that several consoles keep one alarm between them."""
        with self.database.writing() as connection:
            if not self.database.path:
                connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(gateway))))
            result, entries = change(events.alarms(connection, _OPEN_SILENCES, alarm_rows.c.gateway == gateway))
            events.write(connection, gateway, entries)
        return result, entries

    def send(self, gateway: str, id: str, command: Command, user: str) -> None:
        row = {"gateway": gateway, "id": id, "username": user, "state": CommandState.QUEUED, "body": to_json(command)}
        old = (commands.c.gateway == gateway) & (commands.c.sent_ns < self._now - 30 * DAY)
        with self.database.writing() as connection:
            connection.execute(commands.delete().where(old))
            connection.execute(commands.insert().values(sent_ns=self._now), row)

    def unanswered(self, gateway: str) -> list[Order]:
        row = commands.c
        queued = (row.state == CommandState.QUEUED) & (row.sent_ns > self._now - COMMAND_LIFE)
        return self._orders(row.gateway == gateway, queued | (row.state == CommandState.TAKEN))

    def order(self, gateway: str, id: str) -> Order:
        return self._orders(commands.c.gateway == gateway, commands.c.id == id)[0]

    def move(
        self, gateway: str, id: str, before: Collection[CommandState], after: CommandState, text: str = ""
    ) -> bool:
        """False if the command was in none of the states `before`: taking and withdrawing exclude each other."""
        own = commands.update().where(commands.c.gateway == gateway, commands.c.id == id, commands.c.state.in_(before))
        with self.database.writing() as connection:
            return bool(connection.execute(own.values(state=after, answer=text)).rowcount)

    def _orders(self, *conditions: Any) -> list[Order]:
        with self.database.reading() as connection:
            rows = connection.execute(select(commands).where(*conditions).order_by(commands.c.serial)).all()
        return [
            Order(row.id, CommandState(row.state), row.username, _readable(from_json, Command, row.body), row.answer)
            for row in rows
        ]


def _readable(read: Callable[[Any, bytes], Any], kind: object, body: bytes) -> Any:
    try:
        return read(kind, body)
    except ValueError:
        return None
