"""The database: SQLite or PostgreSQL, with one schema whose rows are keyed by gateway."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

from sqlalchemy import URL, Connection, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError
lazy from alembic import command
lazy from alembic.config import Config as AlembicConfig

from cmr_agent.adapters.storage import events
from cmr_agent.adapters.storage.blocks import SCORES, read_scores
from cmr_agent.adapters.storage.engines import StorageError, Store, insert_new
from cmr_agent.adapters.storage.events import Event
from cmr_agent.adapters.storage.tables import blocks, score_rows
from cmr_agent.config.schema import Config
from cmr_agent.config.secret import Secret
from cmr_agent.domain.errors import UserError

FILE_NAME = "cmr-agent.db"
REVISION = "0001"
VERSION_TABLE = "cmr_agent_version"

_MIGRATION_LOCK = int.from_bytes(b"cmragent")
_REST_AFTER_SLOW_FAILURE_S = 2.0
_alembic = threading.Lock()  # it keeps the running migration in module variables


class Database(Store):
    """Connects at first use, and then brings the schema up to date."""

    def __init__(self, url: str | URL, password: Secret | None = None, wait_s: float = 5) -> None:
        parsed = _parse(url)
        if parsed.get_backend_name() == "sqlite":
            place = f"the database {parsed.database}"
        else:
            server = f"{parsed.host or parsed.query.get('host', 'localhost')}:{parsed.port or 5432}"
            place = f"the PostgreSQL database {parsed.database or parsed.username or ''} at {server}"
        super().__init__(parsed, place, wait_s)
        if password and not self.path:
            event.listen(self.engine, "do_connect", partial(_give_password, password))
        self._migrated = False
        self._failure: tuple[float, str] | None = None

    @classmethod
    def of(cls, config: Config) -> Self:
        if config.database is None:
            return cls(default_url(config.state_dir))
        url = _parse(config.database)
        if url.get_backend_name() == "sqlite":
            url = url.set(database=str(config.state_dir / str(url.database)))
        return cls(url, config.database_password)

    @contextmanager
    def writing(self, durable: bool = True) -> Iterator[Connection]:
        with self._available(), super().writing(durable) as connection:
            yield connection

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._available(), super().reading() as connection:
            yield connection

    def store(self, gateway: str, new_events: Sequence[Event], new_blocks: Sequence[dict[str, Any]]) -> None:
        """One transaction, which may safely be repeated."""
        rows = [block | {"gateway": gateway} for block in new_blocks]
        windows = [window for row in rows if row["kind"] == SCORES for window in _score_rows(row)]
        with self.writing() as connection:
            events.write(connection, gateway, new_events)
            insert_new(connection, score_rows, windows)
            insert_new(connection, blocks, rows)

    def migrate(self) -> None:
        """One transaction under a lock, so that rivals wait and a kill leaves the old schema whole."""
        with super().reading() as connection:
            current = revision_of(connection) == REVISION
        if not current:
            with _alembic, super().writing() as connection:
                if not self.path:
                    connection.exec_driver_sql("SET LOCAL lock_timeout = '10min'")
                    connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
                self._upgrade(connection)
        self._migrated = True

    def _upgrade(self, connection: Connection) -> None:
        if (found := revision_of(connection) or "") > REVISION:
            raise StorageError(f"A newer cmr-agent has brought {self.place} to schema {found}. Upgrade this one.")
        settings = AlembicConfig(attributes={"connection": connection, "version_table": VERSION_TABLE})
        settings.set_main_option("script_location", "cmr_agent:migrations")
        command.upgrade(settings, "head")

    @contextmanager
    def _available(self) -> Iterator[None]:
        """After a connection has timed out, callers get that answer at once for a while."""
        started = time.monotonic()
        if (failure := self._failure) and started < failure[0]:
            raise StorageError(failure[1])
        try:
            if not self._migrated:
                self.migrate()
            yield
        except StorageError as error:
            self._migrated = False  # it may come back empty
            if "timeout expired" in str(error):
                self._failure = time.monotonic() + _REST_AFTER_SLOW_FAILURE_S, str(error)
            raise


def default_url(state_dir: Path) -> URL:
    return URL.create("sqlite", database=str(state_dir / FILE_NAME))


def revision_of(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    return revision


def _give_password(password: Secret, _dialect: object, _record: object, _: object, parameters: dict[str, Any]) -> None:
    """Read at each connect, so that what needs only the journal works without it, and it can be changed."""
    try:
        parameters["password"] = password.reveal()
    except UserError as error:
        raise StorageError(f"database_password: {error}") from None


def _parse(url: str | URL) -> URL:
    try:
        parsed = make_url(url)
    except ArgumentError, ValueError:
        parsed = URL.create("unreadable")
    backend = parsed.get_backend_name()
    if backend in ("postgresql", "postgres"):
        if "@" in f"{parsed.host}{parsed.database}":
            raise UserError("database: write an @ in the password as %40, or better, use database_password.")
        return parsed.set(drivername="postgresql")
    if backend == "sqlite" and parsed.database not in (None, "", ":memory:"):
        return parsed
    raise UserError(
        "database is not a usable URL. Write it like postgresql://cmr@localhost/cmr or sqlite:////path/to/file.db, "
        "or leave it out to use SQLite in state_dir."
    )


def _score_rows(block: dict[str, Any]) -> Iterator[dict[str, Any]]:
    record = read_scores(block["stage"], block["data"])
    scores = record.scores
    shared = {name: block[name] for name in ("gateway", "stage", "key")}
    shared |= {"model_version": record.model_version, "threshold": events.finite(record.threshold)}
    leading = [record.tags[index] for index in scores.shares.argmax(axis=1).tolist()]
    windows = scores.time.tolist(), scores.score.tolist(), record.alarm.tolist(), record.states, leading
    for time_ns, score, alarm, state, tag in zip(*windows, strict=True):
        own = {"time_ns": time_ns, "score": events.finite(score), "alarm": alarm, "state": state.value}
        yield shared | own | {"leading_tag": tag}
