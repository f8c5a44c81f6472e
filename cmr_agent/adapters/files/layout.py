"""Works out from a table's first rows where its header, stamps, tags, values and qualities are."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from cmr_agent.adapters.files import stamps
from cmr_agent.adapters.files.names import Names, folded, split_unit, squeezed
from cmr_agent.adapters.files.quality import is_quality_word
from cmr_agent.adapters.files.tables import Table
from cmr_agent.config.suggest import closest
from cmr_agent.domain.errors import UserError

_TIME_NAME = re.compile(r"time|date|stamp|zeit|datum|fecha|heure|epoch|^ts?$|^utc$|^$|^indexlevel0$")
_TAG_NAMES: tuple[str, ...] = (
    "tagname",
    "tag",
    "varname",
    "tagpath",
    "path",
    "variable",
    "point",
    "pointname",
    "item",
    "itemid",
)
_TAG_NAMES += ("name", "signal", "sensor", "channel", "metric", "field", "parameter", "nodeid", "tagid", "id")
_VALUE_NAMES = ("value", "varvalue", "val", "reading", "tagvalue", "floatvalue", "intvalue", "vvalue", "wert")
_QUALITY_NAMES = ("opcquality", "quality", "validity", "qualitycode", "dataintegrity", "statuscode", "status")
_QUALITY_SUFFIX = re.compile(r"(.*?)[\W_]*(?:(opc ?quality|quality|validity)|(?<![a-z])q|status)\)?")
_MOST_TITLE_ROWS = 60


@dataclass(frozen=True, slots=True)
class Layout:
    header: list[str]
    first_row: int
    time: tuple[int, ...]  # one column, or a date and a time of day
    values: list[int]  # wide: a column per tag. Long: the first that is filled holds the value
    tag: int | None = None  # only in a long table
    qualities: dict[int, int] = field(default_factory=dict)  # value column to quality column
    units: dict[int, str] = field(default_factory=dict)

    def column(self, *names: str) -> int | None:
        return _find(self.header, names)


def find_layouts(table: Table, names: Names, time_column: str | None) -> list[Layout]:
    """One layout, or one per time column where each tag has its own. None if the table holds no dated rows."""
    width = max(map(len, table.head), default=0)
    rows = [row + [""] * (width - len(row)) for row in table.head]
    dated = _dated_columns(rows, stamps.is_date) or _dated_columns(rows, stamps.looks_like_time)
    if not dated:
        return []
    header_row, first_row = _find_header(rows, dated[0], names, table.name)
    header, body = rows[header_row], [row for row in rows[first_row:] if any(row)]
    if not table.separator or any(header):
        header = header[: max(len(table.head[header_row]), dated[-1] + 1)]
    dated = [column for column in dated if stamps.is_date(body[0][column]) or _is_time_name(header[column])] or dated
    if not any(stamps.is_date(row[dated[0]]) for row in body) and not (time_column or _is_time_name(header[dated[0]])):
        return []
    time = _time_columns(header, body, dated, time_column, table.name)
    if long := _long_layout(header, first_row, body, time, names):
        return [long]
    units = _units(rows[header_row + 1 : first_row], header)
    others = [column for column in range(len(header)) if column not in (*dated, *time)]
    qualities = _quality_columns(header, body, others, names)
    values = [column for column in others if header[column] and column not in qualities.values()]
    blocks = [(time, values)] if time_column or len(time) > 1 else _blocks(dated, time, values)
    return [Layout(header, first_row, time, values, None, qualities, units) for time, values in blocks]


def _is_time_name(name: str) -> bool:
    return bool(_TIME_NAME.search(squeezed(name)))


def _find(header: list[str], names: tuple[str, ...]) -> int | None:
    keys = [squeezed(split_unit(cell)[0]) for cell in header]
    return next((keys.index(name) for name in names if name in keys), None)


def _dated_columns(rows: list[list[str]], test: Callable[[str], bool]) -> list[int]:
    filled = [row for row in rows if any(row)]
    sample = filled[:: max(len(filled) // 24, 1)]
    counts = [sum(map(test, column)) for column in zip(*sample, strict=True)]
    most = max(counts, default=0)
    return [column for column, count in enumerate(counts) if count and count >= most / 4 and (count > 1 or most == 1)]


def _find_header(rows: list[list[str]], time: int, names: Names, place: str) -> tuple[int, int]:
    """The header's row and the first row of data. Titles above the header may hold dates too."""
    dated = [index for index, row in enumerate(rows) if stamps.looks_like_time(row[time])]
    undated = sorted(set(range(min(dated[-1], _MOST_TITLE_ROWS))) - set(dated))

    def likeness(index: int) -> tuple[int, bool, int, bool]:
        row = rows[index]
        words = {cell for column, cell in enumerate(row) if column != time and re.search(r"[^\W\d]", cell)}
        long = _find(row, _TAG_NAMES) is not None and _find(row, _VALUE_NAMES) is not None
        return names.count(row), long, len(words), bool(row[time]) and _is_time_name(row[time])

    candidates = [index for index in undated if sum(map(bool, rows[index])) > bool(rows[index][time])]
    if not candidates:
        raise UserError(f"{place} has no header. Add a first row that names the columns.")
    header = max(candidates, key=likeness)
    # A header that is repeated further down must not hide the rows above it.
    header = next(index for index in candidates if likeness(index)[0::2] == likeness(header)[0::2] and (
        index == header or any(index < each < header for each in dated[1:])
    ))  # fmt: skip
    first = next(index for index in dated if index > header)
    # A first row with a damaged stamp is data to be refused, not a row of units.
    damaged = (index for index in range(header + 1, first) if re.match(r"\d+[-/.]\d", rows[index][time]))
    return header, next(damaged, first)


def _time_columns(
    header: list[str], body: list[list[str]], dated: list[int], chosen: str | None, place: str
) -> tuple[int, ...]:
    if chosen is not None:
        column = _find(header, (squeezed(split_unit(chosen)[0]),))
        if column is None:
            raise UserError(f"{place} has no column {chosen!r}. {closest(chosen, filter(None, header))}")
    else:
        column = max(dated, key=lambda each: (
            any(stamps.has_clock(row[each]) and not stamps.is_clock(row[each]) for row in body[:30]),
            stamps.has_zone(body[0][each]) or "utc" in folded(header[each]),
            not stamps.is_clock(body[0][each]),
        ))  # fmt: skip
    if not any(stamps.has_clock(row[column]) for row in body):
        for clock, cell in enumerate(body[0]):
            if clock != column and stamps.is_clock(cell):
                return column, clock
    return (column,)


def _long_layout(
    header: list[str], first_row: int, body: list[list[str]], time: tuple[int, ...], names: Names
) -> Layout | None:
    def wordy(column: int) -> bool:
        cells = [row[column] for row in body[:40] if row[column]]
        return 2 * sum(bool(re.search(r"[^\W\deE]", cell)) for cell in cells) > len(cells)

    others = [column for column in range(len(header)) if column not in time and header[column]]
    values = [column for name in _VALUE_NAMES if (column := _find(header, (name,))) is not None]
    quality = _find(header, _QUALITY_NAMES)
    holding_tags = [each for each in others if wordy(each) and names.count(row[each] for row in body)]
    tag = holding_tags[0] if holding_tags else _find(header, _TAG_NAMES)
    if holding_tags and not values and not names.count(header):
        values = [column for column in others if column not in (tag, quality)]
        values = values if len(values) == 1 else []
    if tag is None or not values or (names.count([header[tag]]) and not holding_tags):
        return None
    return Layout(header, first_row, time, values, tag, {} if quality is None else {values[0]: quality})


def _units(rows: list[list[str]], header: list[str]) -> dict[int, str]:
    units = {column: split_unit(name)[1] for column, name in enumerate(header)}
    for row in rows:
        if any(row) and max(map(len, row)) <= 16:
            units |= {column: cell.strip("[]()") for column, cell in enumerate(row) if cell.strip("-=")}
    return units


def _quality_columns(header: list[str], body: list[list[str]], columns: list[int], names: Names) -> dict[int, int]:
    by_name = {folded(split_unit(header[column])[0]): column for column in columns}
    by_name |= {re.sub(r"[\W_]*value$", "", name): column for name, column in by_name.items() if name != "value"}
    named: dict[int, int] = {}
    bare: list[int] = []
    for column in columns:
        match = _QUALITY_SUFFIX.fullmatch(folded(header[column]))
        if not match or (names.count([header[column]]) and names.match(header[column])[0] < 2):
            continue
        cells = {row[column] for row in body}
        if any(map(is_quality_word, cells)) or "192" in cells or (match[2] and all(map(str.isdigit, cells - {""}))):
            if not match[1]:
                bare.append(column)
            elif match[1] in by_name:
                named[by_name[match[1]]] = column
    if len(bare) == 1:
        return {column: bare[0] for column in columns if column not in (*bare, *named.values())} | named
    return {column - 1: column for column in bare} | named


def _blocks(dated: list[int], time: tuple[int, ...], values: list[int]) -> list[tuple[tuple[int, ...], list[int]]]:
    blocks: dict[int, list[int]] = {}
    for column in values:
        blocks.setdefault(max((each for each in dated if each < column), default=dated[0]), []).append(column)
    return [((column,), tags) for column, tags in blocks.items()] if len(blocks) > 1 else [(time, values)]
