"""Connections to SQLite and PostgreSQL that behave alike, and their failures in words."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from cmr_agent.adapters.atomic import locked, make_folder
from cmr_agent.adapters.storage.columns import Damaged
from cmr_agent.domain.errors import UserError

# A server that vanishes, or a lock that is never released, must end in an error and not in a wait.
_POSTGRES_DEFAULTS = {
    "application_name": "cmr-agent",
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
}
_SPARE_PAGES = 8192


class StorageError(UserError):
    """The journal or the database cannot be used just now. The message names the place."""


class Store:
    """An engine, with the two kinds of transaction that are used on it."""

    def __init__(self, url: URL, place: str, wait_s: float) -> None:
        self.place = place
        self.path = Path(str(url.database)) if url.get_backend_name() == "sqlite" else None
        self._wait_s = wait_s
        self.engine = _sqlite_engine(self.path, wait_s) if self.path else _postgres_engine(url)

    @contextmanager
    def writing(self, durable: bool = True) -> Iterator[Connection]:
        """Unless `durable`, SQLite's commit outlasts the process but need not outlast a power cut."""
        with self.explained(), self.engine.connect() as connection:
            if self.path:
                connection.exec_driver_sql(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                # The second keeps a gateway that vanishes mid-transaction from holding its locks for hours.
                connection.exec_driver_sql(
                    f"SELECT set_config('lock_timeout', '{round(self._wait_s * 1000)}', true),"
                    " set_config('idle_in_transaction_session_timeout', '2min', true)"
                )
            yield connection
            connection.commit()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Every statement sees the same snapshot."""
        with self.explained(), self.engine.connect() as connection:
            if self.path:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = {round(self._wait_s * 1000)}")
            yield connection

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            words = str(getattr(cause, "strerror", None) or cause).strip().splitlines() or [type(cause).__name__]
            raise StorageError(f"Cannot use {self.place}: {words[0].rstrip('.')}.") from None
        except Damaged as error:
            raise StorageError(f"A block in {self.place} is unreadable ({error}). Restore a backup.") from None

    def shrink(self) -> Iterator[None]:
        """Gives SQLite's free pages back to the disk, a few at a time. It keeps some, as it will need them again."""
        while self.path:
            with self.reading() as connection:
                if connection.exec_driver_sql("PRAGMA freelist_count").scalar_one() <= _SPARE_PAGES:
                    return
                if not connection.exec_driver_sql("PRAGMA auto_vacuum").scalar_one():
                    return
            with self.explained(), closing(self.engine.raw_connection()) as raw:
                raw.executescript("PRAGMA incremental_vacuum(1000)")  # `execute` would stop after one page
            yield

    def close(self) -> None:
        self.engine.dispose()


def upsert(connection: Connection, table: Table) -> Any:
    """An INSERT that takes ON CONFLICT."""
    return _insert(connection.dialect.name, table)


def insert_new(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Rows whose key is there already are left as they are."""
    if rows:
        connection.execute(_insert_new(connection.dialect.name, table), rows)


def _insert(dialect: str, table: Table) -> Any:
    return (sqlite if dialect == "sqlite" else postgresql).insert(table)


@cache
def _insert_new(dialect: str, table: Table) -> Any:
    return _insert(dialect, table).on_conflict_do_nothing()


def _postgres_engine(url: URL) -> Engine:
    url = url.set(drivername="postgresql+psycopg").update_query_dict({**_POSTGRES_DEFAULTS, **url.query})
    # One idle connection each is what lets many gateways share a server.
    return create_engine(url, pool_size=1, max_overflow=31, pool_timeout=10, pool_pre_ping=True, hide_parameters=True)


def _sqlite_engine(path: Path, wait_s: float) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"timeout": wait_s, "isolation_level": None, "check_same_thread": False},
        pool_size=4,
        max_overflow=-1,
        hide_parameters=True,
    )

    @event.listens_for(engine, "do_connect")
    def make_room(*_: Any) -> None:
        make_folder(path.parent)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        if connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            # SQLite does not wait for a rival while it changes mode.
            with locked(path.parent):
                # Nearly halves the cost of large blocks. Larger pages would wear a disk with every small commit.
                connection.execute("PRAGMA page_size = 8192")
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                if os.geteuid() == 0:  # a command run with sudo must not lock the service's own user out
                    os.chown(path, path.parent.stat().st_uid, path.parent.stat().st_gid)
                connection.execute("PRAGMA journal_mode = WAL").fetchall()
        connection.execute("PRAGMA journal_size_limit = 16777216")
        connection.execute("PRAGMA secure_delete = FAST")

    return engine
