"""The tables of the local journal, besides its copy of the event tables."""

from sqlalchemy import Column, Connection, Index, Integer, LargeBinary, MetaData, Table, Text

from cmr_agent.adapters.storage.blocks import SAMPLES, SCORES
from cmr_agent.adapters.storage.engines import StorageError
from cmr_agent.adapters.storage.tables import EVENT_TABLES, Time, Words, block_columns, required, serial
from cmr_agent.adapters.storage.tables import metadata as shared

VERSION = 1

metadata = MetaData()

# All the small frames of one commit, until enough have gathered to make blocks.
fragments = Table(
    "fragments",
    metadata,
    serial(),
    required("directory", LargeBinary),
    required("data", LargeBinary),
    sqlite_autoincrement=True,
)
layouts = Table("layouts", metadata, serial(), Column("description", Text, nullable=False, unique=True))

spooled_blocks = Table(
    "spooled_blocks",
    metadata,
    serial(),
    *block_columns(),
    Index("spooled_blocks_kind", "kind"),
    Index("spooled_blocks_time", "stage", "kind", "end_ns", "start_ns"),
    sqlite_autoincrement=True,
)
spooled_events = Table(
    "spooled_events",
    metadata,
    serial(),
    required("kind", Text),
    required("data", LargeBinary),
    sqlite_autoincrement=True,
)
# What the spool holds of each kind, kept by triggers so that it is never counted.
totals = Table(
    "totals", metadata, Column("kind", Text, primary_key=True), required("records", Integer), required("size", Integer)
)

deliveries = Table(
    "deliveries",
    metadata,
    serial(),
    required("target", Words),
    required("attempts", Integer),
    required("due_ns", Time),
    required("body", LargeBinary),
    Index("deliveries_target", "target"),
    sqlite_autoincrement=True,
)
key_values = Table("key_values", metadata, Column("key", Words, primary_key=True), required("value", LargeBinary))

FRAGMENTS, EVENTS = "fragments", "events"
_COUNTED = {
    fragments: (f"'{FRAGMENTS}'", "length({row}.data)"),
    spooled_events: (f"'{EVENTS}'", "length({row}.data)"),
    spooled_blocks: ("{row}.kind", "{row}.size"),
}


def is_current(connection: Connection, place: str) -> bool:
    version = connection.exec_driver_sql("PRAGMA user_version").scalar_one()
    if version > VERSION:
        raise StorageError(f"A newer cmr-agent wrote {place}. Upgrade, or restore a backup made by this version.")
    return bool(version == VERSION)


def create(connection: Connection) -> None:
    shared.create_all(connection, EVENT_TABLES)
    metadata.create_all(connection)
    empty = [{"kind": kind, "records": 0, "size": 0} for kind in (FRAGMENTS, EVENTS, SAMPLES, SCORES)]
    connection.execute(totals.insert(), empty)
    for table, (kind, size) in _COUNTED.items():
        for change, row, sign in (("INSERT", "NEW", "+"), ("DELETE", "OLD", "-")):
            update = f"UPDATE totals SET records = records {sign} 1, size = size {sign} {size} WHERE kind = {kind}"
            trigger = f"CREATE TRIGGER {table.name}_{row} AFTER {change} ON {table.name}"
            connection.exec_driver_sql(f"{trigger} BEGIN {update.format(row=row)}; END")
    connection.exec_driver_sql(f"PRAGMA user_version = {VERSION}")
