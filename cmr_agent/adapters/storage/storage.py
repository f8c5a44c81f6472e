"""A gateway's journal and database, put together."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Self

from cmr_agent.adapters.storage import imports, tables
from cmr_agent.adapters.storage.compaction import compact
from cmr_agent.adapters.storage.database import Database
from cmr_agent.adapters.storage.engines import StorageError
from cmr_agent.adapters.storage.forwarding import Forwarder, forward
from cmr_agent.adapters.storage.history import History
from cmr_agent.adapters.storage.journal import Journal
from cmr_agent.adapters.storage.retention import Retention
from cmr_agent.config.schema import Config
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.status import StorageStatus
from cmr_agent.domain.time import Clock, nanos

_LAST_FLUSH_S = 5.0


class Storage:
    """Opening it does not connect to the database. The daemon also calls `start`; other processes do not."""

    def __init__(self, config: Config, clock: Clock = time.time_ns) -> None:
        self.gateway = config.gateway
        self.database = Database.of(config)
        self.journal = Journal(config.state_dir, config.gateway)
        self.history = History(self.database, config.gateway, self.journal)
        self.lenient_history = replace(self.history, lenient=True)
        self._clock = clock
        self._forwarder = Forwarder(self.journal, self._retention(config), clock)
        self._started = False
        if earlier := self.journal.earlier_name():
            self._rename(earlier, private=config.database is None)

    def start(self) -> None:
        self._started = True
        self._forwarder.start()

    def reconfigure(self, config: Config) -> None:
        """Takes new `[storage]` settings and stages. The database and the gateway's name stay."""
        self._forwarder.retention = self._retention(config)

    def status(self) -> StorageStatus:
        """From memory."""
        return self._forwarder.status()

    def import_frames(self, frames: Iterable[tuple[str, Frame]]) -> imports.ImportResult:
        """All or nothing. Values that an earlier import has already stored are not stored again."""
        return imports.import_frames(self.database, self.gateway, frames, self._clock)

    def flush(self, within_s: float = float("inf")) -> None:
        """Forwards everything that is committed, or raises StorageError."""
        deadline = time.monotonic() + within_s
        while self.journal.spool.seal() and time.monotonic() < deadline:
            pass
        while forward(self.journal, self.database) and time.monotonic() < deadline:
            pass

    def tidy(self) -> None:
        """Applies retention and merges small blocks now, as a started storage does by itself."""
        self.flush()
        sweep = self._forwarder.retention.sweep(self._clock())
        shrinking = self.database.shrink(), self.journal.store.shrink()
        for _ in chain(sweep, compact(self.database, self.gateway), *shrinking):
            pass

    def close(self) -> None:
        """What cannot be forwarded stays in the journal for the next start."""
        self.journal.commit([])
        with suppress(StorageError):
            if self._started:
                self._started = False
                if self._forwarder.stop():
                    self.flush(_LAST_FLUSH_S)
            elif self.journal.committed.is_set():
                self.flush(_LAST_FLUSH_S)
        self.journal.close()
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _retention(self, config: Config) -> Retention:
        windows = {name: nanos(stage.window * stage.period_s) for name, stage in config.stages.items()}
        return Retention(self.database, self.gateway, config.storage, windows)

    def _rename(self, earlier: str, private: bool) -> None:
        """The name defaults to the host's, and history must not vanish when that changes.

        In a shared database the rows stay where they are: the earlier name may be that of a machine this one was
        cloned from.
        """
        if private:
            with self.database.writing() as connection:
                for table in tables.metadata.sorted_tables:
                    renaming = table.update().prefix_with("OR IGNORE").where(table.c.gateway == earlier)
                    connection.execute(renaming.values(gateway=self.gateway))
        self.journal.adopt_name()
