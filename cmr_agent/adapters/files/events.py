"""A list of known events, such as failures and repairs, to hold a backtest against."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from cmr_agent.adapters.files.names import squeezed
from cmr_agent.adapters.files.options import DateOrder, ReadOptions
from cmr_agent.adapters.files.stamps import order_shown, parse_stamps
from cmr_agent.adapters.files.tables import LINE, Table, open_tables
from cmr_agent.adapters.files.zones import NO_SUCH_TIME, to_utc
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import Nanos

MAX_EVENTS = 10_000

_COLUMNS = {
    "start": ("start", "starttime", "from", "begin", "timestamp", "time", "date"),
    "end": ("end", "endtime", "to", "until", "stop"),
    "label": ("label", "name", "event", "description", "fault", "comment"),
    "stage": ("stage",),
}


@dataclass(frozen=True, slots=True)
class Event:
    start: Nanos
    end: Nanos
    label: str
    stage: str | None = None


def read_events(source: Path | pl.DataFrame, options: ReadOptions) -> list[Event]:
    table = open_tables(source, options.encoding)[0]
    rows = _rows(table)

    def order(example: str) -> DateOrder:
        shown = options.date_order or order_shown(pl.concat([rows["start"], rows["end"]]))
        if shown is None:
            raise UserError(f"{table.name}: {example} could be day or month first. Pass --date-order dmy or mdy.")
        return shown

    def times(column: str) -> list[Nanos]:
        stamps = parse_stamps(rows[column], order)
        if options.timezone is None and (stamps.known & ~stamps.zoned).any():
            raise UserError(f"{table.name} has times with no zone. Name it, such as --timezone Europe/Helsinki.")
        time = np.where(stamps.zoned, stamps.time, to_utc(stamps.time, options.timezone or "UTC")[0])
        if (wrong := ~stamps.known | (time == NO_SUCH_TIME)).any():
            row = rows.row(int(wrong.argmax()), named=True)
            raise UserError(f"{table.name} line {row[LINE]}: the {column} {row[column] or ''!r} is not a time.")
        return list(time.tolist())

    events: list[Event] = []
    for start, end, row in zip(times("start"), times("end"), rows.iter_rows(named=True), strict=True):
        if end < start:
            raise UserError(f"{table.name} line {row[LINE]}: the event ends before it starts.")
        events.append(Event(start, end, row["label"] or f"Event {len(events) + 1}", row["stage"]))
    return sorted(events, key=lambda event: event.start)


def _rows(table: Table) -> pl.DataFrame:
    for index, row in enumerate(table.head):
        keys = [squeezed(cell) for cell in row]
        found = {role: keys.index(name) for role, names in _COLUMNS.items() for name in names[::-1] if name in keys}
        if "start" in found and any(map(any, table.head[index + 1 :])):
            break
    else:
        raise UserError(f"{table.name} needs a header with the column start, and may have end, label and stage.")
    cells = [
        (pl.col(str(found[role])).cast(pl.String).str.strip_chars().replace("", None) if role in found else None, role)
        for role in _COLUMNS
    ]
    parts: list[pl.DataFrame] = []
    for chunk in table.chunks(index + 1, sorted(found.values())):
        part = chunk.select(LINE, **{role: pl.lit(None, pl.String) if cell is None else cell for cell, role in cells})
        parts.append(part.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null())))
        if sum(map(len, parts)) > MAX_EVENTS:
            raise UserError(f"{table.name} lists over {MAX_EVENTS:,} events, which is the limit.")
    return pl.concat(parts).with_columns(pl.col("end").fill_null(pl.col("start")))
