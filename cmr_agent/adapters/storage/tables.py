"""The database's tables, which the migrations must equal. Times are nanoseconds since 1970 UTC."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)


class Words(TypeDecorator[str]):
    """Text from people. PostgreSQL refuses a NUL or half a surrogate pair, which would hold up all behind it."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd").encode(errors="replace").decode()


class Time(TypeDecorator[int]):
    """Takes numpy's integers too, and a time beyond 64 bits as the nearest that fits."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: int | None, dialect: Dialect) -> int | None:
        return None if value is None else max(-(2**63), min(int(value), 2**63 - 1))


def required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def serial() -> Column[Any]:
    """The order in which rows were stored, whatever the clock did."""
    return Column("serial", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def block_columns() -> list[Column[Any]]:
    # The bytes come last: SQLite reads a row only as far as the columns asked for.
    return [
        required("key", BigInteger),
        required("stage", Words),
        required("kind", Text),
        required("origin", Text),
        required("period", Text),
        required("start_ns", Time),
        required("end_ns", Time),
        required("length", Integer),
        required("numbers", Integer),
        required("level", Integer),
        required("size", Integer),
        Column("summary", LargeBinary),
        required("data", LargeBinary),
    ]


def _event_columns(name: str) -> list[Any]:
    identity = Index(f"{name}_id", "gateway", "id", unique=True)
    return [serial(), required("gateway", Words), required("id", Words), identity]


metadata = MetaData()

blocks = Table(
    "blocks",
    metadata,
    serial(),
    required("gateway", Words),
    Column("import_id", BigInteger),
    *block_columns(),
    Index("blocks_key", "gateway", "key", unique=True),
    Index("blocks_time", "gateway", "stage", "kind", "end_ns", "start_ns"),
    Index("blocks_level", "gateway", "level", "stage", "kind", "origin"),
)

imports = Table(
    "imports",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    required("gateway", Words),
    required("touched_ns", Time),
    required("finished", Boolean),
)

score_rows = Table(
    "score_rows",
    metadata,
    Column("gateway", Words, primary_key=True),
    Column("stage", Words, primary_key=True),
    Column("time_ns", Time, primary_key=True),
    Column("key", BigInteger, primary_key=True),  # keeps apart two windows that a stepped clock gave one time
    Column("score", Double),
    Column("threshold", Double),
    required("alarm", Boolean),
    required("state", Text),
    required("model_version", Integer),
    Column("leading_tag", Words),
    sqlite_with_rowid=False,
)

alarm_rows = Table(
    "alarm_rows",
    metadata,
    *_event_columns("alarm_rows"),
    required("revision", Integer),
    required("kind", Text),
    Column("stage", Words),
    Column("source", Words),
    required("priority", Text),
    required("state", Text),
    required("active", Boolean),
    required("acknowledged", Boolean),
    required("raised_ns", Time),
    Column("returned_ns", Time),
    Column("leading_tag", Words),
    Column("score", Double),
    Column("verdict", Text),
    required("message", Words),
    required("body", LargeBinary),
    Index("alarm_rows_time", "gateway", "stage", "raised_ns"),
    Index("alarm_rows_state", "gateway", "state"),
)

journal_rows = Table(
    "journal_rows",
    metadata,
    *_event_columns("journal_rows"),
    required("time_ns", Time),
    required("action", Text),
    required("announces", Boolean),
    Column("stage", Words),
    Column("source", Words),
    Column("alarm_id", Words),
    Column("kind", Text),
    Column("priority", Text),
    Column("username", Words),
    required("text", Words),
    required("reason", Words),
    required("body", LargeBinary),
    Index("journal_rows_time", "time_ns", "serial"),
    Index("journal_rows_gateway", "gateway", "time_ns", "serial"),
    Index("journal_rows_alarm", "alarm_id"),
)

marks = Table(
    "marks",
    metadata,
    *_event_columns("marks"),
    required("stage", Words),
    required("time_ns", Time),
    required("body", LargeBinary),
)

model_events = Table(
    "model_events",
    metadata,
    *_event_columns("model_events"),
    required("stage", Words),
    required("time_ns", Time),
    required("action", Text),
    Column("version", Integer),
    required("body", LargeBinary),
    Index("model_events_stage", "gateway", "stage"),
)

gateways = Table(
    "gateways",
    metadata,
    Column("gateway", Words, primary_key=True),
    required("instance", Text),
    required("seen_ns", Time),  # by the database's clock
    required("status", LargeBinary),
)

commands = Table(
    "commands",
    metadata,
    *_event_columns("commands"),
    required("sent_ns", Time),  # by the database's clock
    required("username", Words),
    required("state", Text),
    Column("answer", Words),
    required("body", LargeBinary),
    Index("commands_state", "gateway", "state"),
)

# The local journal holds its own copy of these.
EVENT_TABLES = (alarm_rows, journal_rows, marks, model_events)
