"""The gateway's own SQLite file. Everything is committed here first, so nothing depends on the database being up."""

import json
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import structlog
from sqlalchemy import URL, Connection, func, select

from cmr_agent.adapters.codec import from_json, to_json
from cmr_agent.adapters.storage import events, journal_tables, outbox, spool
from cmr_agent.adapters.storage.blocks import sample_blocks, score_block
from cmr_agent.adapters.storage.engines import StorageError, Store, upsert
from cmr_agent.adapters.storage.events import Event
from cmr_agent.adapters.storage.fragments import FragmentWriter
from cmr_agent.adapters.storage.journal_tables import key_values, spooled_blocks
from cmr_agent.adapters.storage.reserve import Reserve
from cmr_agent.adapters.storage.tables import EVENT_TABLES, alarm_rows, journal_rows
from cmr_agent.domain.alarms import Alarm, AlarmState, JournalEntry, Outage
from cmr_agent.domain.records import Mark, ModelEvent, Record, StageSamples, StageScores
from cmr_agent.domain.status import GatewayStatus

FILE_NAME = "journal.db"
RECENT_ENTRIES = 10_000

# A frame of this many values is worth a block of its own at once.
_LARGE_FRAME = 2**15
_MOST_UNWRITTEN = 100_000
_OUTAGES, _STATUS, _GATEWAY = "journal.outages", "journal.status", "journal.gateway"

log = structlog.get_logger()


@dataclass
class _Vital:
    """What must not be lost, and so waits in memory while the disk refuses it."""

    events: list[Event] = field(default_factory=list)
    messages: list[tuple[str, JournalEntry]] = field(default_factory=list)
    outages: tuple[Outage, ...] | None = None

    def __bool__(self) -> bool:
        return bool(self.events) or self.outages is not None


class Journal:
    """Safe across threads and processes."""

    def __init__(self, state_dir: Path, gateway: str) -> None:
        path = state_dir / FILE_NAME
        self.gateway = gateway
        self.store = Store(URL.create("sqlite", database=str(path)), f"the journal {path}", wait_s=30)
        self.spool = spool.Spool(self.store)
        self.outbox = outbox.Outbox(self.store)
        self.reserve = Reserve(state_dir / "reserve")
        self.committed = threading.Event()  # set when there is something for the database
        self.announced = threading.Event()  # set when an alarm calls for attention
        self.fault: str | None = None  # why samples and scores are not being written
        self.dropped_samples = self.dropped_scores = 0
        self._lock = threading.RLock()
        self._fragments = FragmentWriter()
        self._unwritten = _Vital()
        self._prepare()

    def commit(
        self,
        records: Sequence[Record],
        *,
        outages: Sequence[Outage] | None = None,
        notify: outbox.Notify | None = None,
    ) -> bool:
        """Stores the records in one transaction, with a notification for each target that `notify` names.

        If the disk refuses, samples and scores are dropped and counted, and the rest is tried again without them.
        False means that some of the rest is not durable yet: it waits in memory for the next commit.
        """
        small, blocks, new = _sorted(records)
        entries = [event for event in new if isinstance(event, JournalEntry)]
        with self._lock:
            vital = self._unwritten
            vital.events += new
            vital.messages += [(target, entry) for entry in entries for target in notify(entry)] if notify else []
            if outages is not None:
                vital.outages = tuple(outages)
            if small or blocks:
                if self.reserve.has_room() and self._write(small, blocks):
                    self.fault = None
                else:
                    samples = sum(each.frame.values.size for each in records if isinstance(each, StageSamples))
                    self.count_dropped(samples, sum(len(r.scores) for r in records if isinstance(r, StageScores)))
            elif self._unwritten and self.reserve.has_room() and self._write([], []):
                self.fault = None
            # A first failure frees the reserve, so the second try may find room.
            if self._unwritten and not (self._write([], []) or self._write([], [])):
                del vital.events[:-_MOST_UNWRITTEN], vital.messages[:-_MOST_UNWRITTEN]
            return not self._unwritten

    def count_dropped(self, samples: int, scores: int) -> None:
        with self._lock:
            self.dropped_samples += samples
            self.dropped_scores += scores

    def open_alarms(self) -> list[Alarm]:
        """Oldest first."""
        with self.store.reading() as connection:
            own = alarm_rows.c.gateway == self.gateway
            return events.alarms(connection, own, events.OPEN, ~events.KEPT_BY_CONSOLE)[::-1]

    def outages(self) -> list[Outage]:
        return from_json(list[Outage], self._read(_OUTAGES) or b"[]")

    def marks(self, stage: str | None = None) -> list[Mark]:
        with self.store.reading() as connection:
            return events.listed(connection, Mark, self.gateway, stage)

    def model_events(self, stage: str | None = None) -> list[ModelEvent]:
        with self.store.reading() as connection:
            return events.listed(connection, ModelEvent, self.gateway, stage)

    def save_status(self, status: GatewayStatus) -> None:
        """Does nothing if the disk refuses."""
        value = events.encode(replace(status, alarms=(), outages=()))
        with suppress(StorageError), self.store.writing(durable=False) as connection:
            _put(connection, _STATUS, value)

    def last_status(self) -> GatewayStatus | None:
        """As last saved, but with the alarms and outages as last committed."""
        if (saved := self._read(_STATUS)) is None:
            return None
        status = events.decode(GatewayStatus, saved)
        return replace(status, alarms=tuple(self.open_alarms()), outages=tuple(self.outages()))

    def get(self, key: str) -> Any:
        return json.loads(self._read(key) or b"null")

    def put(self, key: str, value: Any) -> None:
        """Durable on return, or raises StorageError."""
        with self.store.writing() as connection:
            _put(connection, key, to_json(value))

    def prune(self) -> None:
        """The database has the history. Only what is open or recent is needed here."""
        with self.store.writing(durable=False) as connection:
            newest = connection.execute(select(func.max(journal_rows.c.serial))).scalar_one() or 0
            connection.execute(journal_rows.delete().where(journal_rows.c.serial <= newest - RECENT_ENTRIES))
            mentioned = select(journal_rows.c.alarm_id).where(journal_rows.c.alarm_id.is_not(None))
            closed = alarm_rows.c.state == AlarmState.NORMAL
            connection.execute(alarm_rows.delete().where(closed, alarm_rows.c.id.not_in(mentioned)))

    def earlier_name(self) -> str | None:
        """The gateway's name when this journal was last used, if it has changed since."""
        name = self.get(_GATEWAY)
        return None if name == self.gateway else name

    def adopt_name(self) -> None:
        with self.store.writing() as connection:
            for table in EVENT_TABLES:
                connection.execute(table.update().prefix_with("OR REPLACE").values(gateway=self.gateway))
            _put(connection, _GATEWAY, to_json(self.gateway))

    def close(self) -> None:
        self.commit([])
        self.store.close()

    def _prepare(self) -> None:
        with self.store.reading() as connection:
            if journal_tables.is_current(connection, self.store.place):
                return
        with self.store.writing() as connection:
            if not journal_tables.is_current(connection, self.store.place):
                journal_tables.create(connection)
                _put(connection, _GATEWAY, to_json(self.gateway))

    def _write(self, small: list[StageSamples], blocks: list[dict[str, Any]]) -> bool:
        vital = self._unwritten
        try:
            with self.store.writing(durable=bool(vital)) as connection:
                if small:
                    self._fragments.write(connection, small)
                if blocks:
                    connection.execute(spooled_blocks.insert(), blocks)
                self._write_vital(connection, vital)
        except StorageError as error:
            self._fragments.forget()
            self.reserve.release()
            if self.fault is None:
                log.warning("samples and scores are being dropped", reason=str(error))
            self.fault = str(error)
            return False
        self._unwritten = _Vital()
        if vital or blocks:
            self.committed.set()
        if any(isinstance(event, JournalEntry) and event.announces for event in vital.events):
            self.announced.set()
        return True

    def _write_vital(self, connection: Connection, vital: _Vital) -> None:
        if vital.events:
            events.write(connection, self.gateway, vital.events)
            spool.add_events(connection, vital.events)
        if vital.messages:
            outbox.add(connection, vital.messages)
        if vital.outages is not None:
            _put(connection, _OUTAGES, to_json(vital.outages))

    def _read(self, key: str) -> bytes | None:
        with self.store.reading() as connection:
            value: bytes | None = connection.scalar(select(key_values.c.value).where(key_values.c.key == key))
            return value


def _put(connection: Connection, key: str, value: bytes) -> None:
    insert = upsert(connection, key_values).values(key=key, value=value)
    connection.execute(insert.on_conflict_do_update(index_elements=["key"], set_={"value": insert.excluded.value}))


def _sorted(records: Sequence[Record]) -> tuple[list[StageSamples], list[dict[str, Any]], list[Event]]:
    small: list[StageSamples] = []
    blocks: list[dict[str, Any]] = []
    new: list[Event] = []
    for record in records:
        if isinstance(record, StageSamples):
            if 0 < record.frame.values.size < _LARGE_FRAME:
                small.append(record)
            else:
                blocks += sample_blocks(record.stage, record.origin, record.frame)
        elif isinstance(record, StageScores):
            blocks += [score_block(record)] if len(record.scores) else []
        else:
            new.append(record)
    return small, blocks, new
