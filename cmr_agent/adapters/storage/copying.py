"""Copies one gateway's rows between databases of either kind. It only adds, so it can be repeated."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy import Connection, Table, select, union

from cmr_agent.adapters.storage import events, tables
from cmr_agent.adapters.storage.database import Database
from cmr_agent.adapters.storage.engines import Store, insert_new
from cmr_agent.adapters.storage.tables import alarm_rows, blocks, imports, journal_rows, score_rows
from cmr_agent.domain.records import Origin

Progress = Callable[[int], object]  # takes bytes
Rows = list[dict[str, Any]]

_BATCH_BYTES = 8 * 2**20
_ROW_BYTES = 400  # besides its blobs: a batch is then at most 20,000 rows


def copy_gateway(source: Database, target: Database, gateway: str, progress: Progress = lambda _: None) -> None:
    """From one snapshot, in short transactions. A SQLite file that holds one gateway is taken under any name."""
    with source.reading() as reading:
        names = reading.scalars(union(select(blocks.c.gateway), select(journal_rows.c.gateway))).all()
        name = names[0] if source.path and len(names) == 1 else gateway
        is_new = _block_filter(target, gateway)
        # Imports come last, as their rows are what makes imported blocks visible.
        for table in (*tables.EVENT_TABLES, score_rows, blocks, imports):
            for rows, size in batches(reading, table, name):
                add(target, table, gateway, list(filter(is_new, rows)) if table is blocks else rows)
                progress(size)


def batches(connection: Connection, table: Table, gateway: str) -> Iterator[tuple[Rows, int]]:
    """In the order of storing, which the copy keeps."""
    query = select(*(column for column in table.c if column.name != "serial")).where(table.c.gateway == gateway)
    query = query.order_by(*table.primary_key).execution_options(yield_per=20 if table is blocks else 2000)
    rows: Rows = []
    size = 0
    for row in connection.execute(query).mappings():
        rows.append(dict(row))
        size += _ROW_BYTES + len(row.get("data") or row.get("body") or b"")
        if size >= _BATCH_BYTES:
            yield rows, size
            rows, size = [], 0
    if rows:
        yield rows, size


def add(target: Store, table: Table, gateway: str, rows: Rows) -> None:
    rows = [row | {"gateway": gateway} for row in rows]
    with target.writing() as connection:
        if table is alarm_rows:
            events.write_alarms(connection, rows)
        else:
            insert_new(connection, table, rows)


def _block_filter(target: Database, gateway: str) -> Callable[[dict[str, Any]], bool]:
    """A small block may be there already as part of a merged one, under another key."""
    row = blocks.c
    merged = select(row.stage, row.kind, row.origin, row.period, row.start_ns, row.end_ns)
    spans: dict[tuple[str, ...], list[tuple[int, int]]] = defaultdict(list)
    with target.reading() as connection:
        for *series, start, end in connection.execute(
            merged.where(row.gateway == gateway, row.level > 0, row.origin != Origin.IMPORT)
        ):
            spans[tuple(series)].append((start, end))

    def is_new(block: dict[str, Any]) -> bool:
        own = spans[block["stage"], block["kind"], block["origin"], block["period"]]
        return not any(start <= block["start_ns"] and block["end_ns"] <= end for start, end in own)

    return is_new
