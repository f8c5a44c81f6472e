"""Moves what the journal has spooled to the database, and looks after both."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import structlog
from sqlalchemy import select

from cmr_agent.adapters.storage import events
from cmr_agent.adapters.storage.compaction import compact
from cmr_agent.adapters.storage.database import Database
from cmr_agent.adapters.storage.engines import StorageError
from cmr_agent.adapters.storage.journal import Journal
from cmr_agent.adapters.storage.journal_tables import FRAGMENTS
from cmr_agent.adapters.storage.retention import MB, Retention
from cmr_agent.adapters.storage.spool import SEAL_BYTES
from cmr_agent.adapters.storage.tables import alarm_rows
from cmr_agent.domain.alarm_book import AlarmBook
from cmr_agent.domain.status import StorageStatus
from cmr_agent.domain.time import Clock, Nanos

PROBE_EVERY_S = 5.0
_TICK_S = 0.25
_RETRY_S = 1.0
_FLUSH_ON_ALARM_S = 10.0
_UPKEEP_EVERY_S = 30.0
_UPKEEP_SHARE = 0.02
_SLICE_S = 0.03
_STUCK_AFTER_S = 30.0
_OVERFLOW_SHOWN_S = 10.0

log = structlog.get_logger()


def forward(journal: Journal, database: Database, only_events: bool = False) -> bool:
    """Sends one parcel, or returns False if there is none. A crash between the two steps sends it again, harmlessly."""
    if parcel := journal.spool.next_parcel(only_events):
        with journal.store.explained():
            new_events = parcel.events()
        database.store(journal.gateway, new_events, parcel.blocks())
        journal.spool.remove(parcel)
    return bool(parcel)


def close_orphans(journal: Journal, database: Database, now: Nanos) -> None:
    """If a journal is lost, the alarms that it had open would stand in the database for ever."""
    with database.reading() as connection:
        own = alarm_rows.c.gateway == journal.gateway
        standing = events.alarms(connection, own, events.OPEN, ~events.KEPT_BY_CONSOLE)
    with journal.store.reading() as connection:
        known = set(connection.scalars(select(alarm_rows.c.id)))
    for alarm in standing:
        if alarm.id not in known:
            book = AlarmBook(journal.gateway, lambda: secrets.token_hex(8), [alarm])
            book.close(lambda _: True, "The gateway's journal no longer has it", None, now)
            journal.commit(book.drain())


class Forwarder:
    """Two threads, so that a database that hangs cannot keep the spool from being compressed and bounded."""

    def __init__(self, journal: Journal, retention: Retention, clock: Clock) -> None:
        self.retention = retention
        self._journal, self._database, self._clock = journal, retention.database, clock
        self._stopping = threading.Event()
        self._reconciled = False
        self._faults: dict[str, str] = {}
        self._totals = (0, 0)
        self._sealed_at = self._answered_at = time.monotonic()
        self._overflowed_at = -_OVERFLOW_SHOWN_S
        self._upkeep: Iterator[None] | None = None
        self._upkeep_due = self._sweep_due = 0.0
        self._threads = [
            threading.Thread(target=self._repeat, args=(name, step), name=f"storage-{name}", daemon=True)
            for name, step in (("spool", self._tend_spool), ("database", self._tend_database))
        ]

    def start(self) -> None:
        self._journal.reserve.claim()
        for thread in self._threads:
            thread.start()

    def stop(self) -> bool:
        """Returns whether the database was answering."""
        self._stopping.set()
        self._journal.committed.set()
        for thread in self._threads:
            thread.join(timeout=3)
        return not any(thread.is_alive() for thread in self._threads)

    def status(self) -> StorageStatus:
        journal, now = self._journal, time.monotonic()
        faults = [journal.fault, self._faults.get("spool"), self._faults.get("database")]
        if not faults[-1] and now - self._answered_at > _STUCK_AFTER_S:
            faults.append(f"There is no answer from {self._database.place}.")
        if now - self._overflowed_at < _OVERFLOW_SHOWN_S:
            faults.append("The spool is full, so its oldest samples are being dropped. See storage.spool_mb.")
        detail = " ".join(dict.fromkeys(filter(None, faults)))
        records, size = self._totals
        return StorageStatus(not detail, detail, size, records, journal.dropped_samples, journal.dropped_scores)

    def _repeat(self, name: str, step: Callable[[], None]) -> None:
        while not self._stopping.is_set():
            try:
                step()
            except Exception as error:  # the thread must outlive any fault, and the status shows it
                expected = isinstance(error, StorageError)
                if name not in self._faults:
                    log.warning("storage fault", reason=str(error), exc_info=not expected)
                self._faults[name] = str(error) if expected else f"Storage has failed: {error!r}."
                self._stopping.wait(_RETRY_S)
            else:
                if self._faults.pop(name, None):
                    log.info("storage works again", part=name)

    def _tend_spool(self) -> None:
        journal, settings = self._journal, self.retention.settings
        journal.commit([])
        totals = journal.spool.totals()
        self._totals = sum(records for records, _ in totals.values()), sum(size for _, size in totals.values())
        excess, waiting = self._totals[1] - round(settings.spool_mb * MB), totals[FRAGMENTS][1]
        # Whoever opens an alarm at a fleet console needs the samples that led to it.
        wait_s = min(settings.flush_s, _FLUSH_ON_ALARM_S) if journal.announced.is_set() else settings.flush_s
        if waiting and (excess > 0 or waiting >= SEAL_BYTES or time.monotonic() - self._sealed_at >= wait_s):
            journal.announced.clear()
            journal.spool.seal()
            journal.committed.set()
            self._sealed_at = time.monotonic()
            excess = sum(size for _, size in journal.spool.totals().values()) - round(settings.spool_mb * MB)
        if excess > 0 and any(lost := journal.spool.drop(excess)):
            journal.count_dropped(*lost)
            self._overflowed_at = time.monotonic()
        if waiting < 2 * SEAL_BYTES:
            self._stopping.wait(min(_TICK_S, settings.flush_s))

    def _tend_database(self) -> None:
        committed = self._journal.committed
        committed.clear()
        try:
            sent = forward(self._journal, self._database)
        except StorageError:
            # Deleting old rows may be the very thing that a full database needs.
            with suppress(StorageError):
                self._keep_up()
            raise
        if not sent and ("database" in self._faults or time.monotonic() - self._answered_at > PROBE_EVERY_S):
            with self._database.writing(durable=False):
                sent = True
        if sent:
            self._answered_at = time.monotonic()
        elif not self._reconciled:
            close_orphans(self._journal, self._database, self._clock())
            self._reconciled = True
        if not self._keep_up() and not sent:
            committed.wait(_RETRY_S)

    def _keep_up(self) -> bool:
        """Does a slice of the upkeep, between parcels. Returns whether there is more."""
        started = time.monotonic()
        if self._upkeep is None and started < self._upkeep_due:
            return False
        upkeep, self._upkeep = self._upkeep or self._upkeep_steps(), None
        self._upkeep_due = started + _UPKEEP_EVERY_S
        for _ in upkeep:
            if time.monotonic() - started >= _SLICE_S:
                self._upkeep = upkeep
                break
        return self._upkeep is not None

    def _upkeep_steps(self) -> Iterator[None]:
        if time.monotonic() >= self._sweep_due:
            used = time.thread_time()
            yield from self.retention.sweep(self._clock())
            self._journal.prune()
            yield from self._database.shrink()
            yield from self._journal.store.shrink()
            # A sweep looks at every block, so a large database gets one less often.
            self._sweep_due = time.monotonic() + (time.thread_time() - used) / _UPKEEP_SHARE
        yield from compact(self._database, self._journal.gateway)
