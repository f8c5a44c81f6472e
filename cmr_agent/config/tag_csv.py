"""Tag lists kept in a spreadsheet: `tags_file = "tags.csv"` in a source of either protocol."""

import codecs
import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationInfo

from cmr_agent.config.base import FilePath

_NAME_COLUMNS = ("tag", "name")
_NOTE_COLUMNS = ("description", "comment", "note")
_MOST_BYTES = 32 * 2**20
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")


def with_tag_file(source: Any, info: ValidationInfo) -> Any:
    """For a source's "before" validator: adds each row of `tags_file` to `tags`, as a table of its filled cells."""
    if not isinstance(source, dict) or not isinstance(source.get("tags_file"), str | Path):
        return source
    written = source.get("tags", {})
    if not isinstance(written, dict):
        return source
    path = TypeAdapter(FilePath).validate_python(source["tags_file"], context=info.context)
    listed = read_tag_csv(path)
    if both := listed.keys() & written.keys():
        raise ValueError(f"tag {min(both)} is both in {path} and under tags; remove one")
    return source | {"tags": listed | written}


def read_tag_csv(path: Path) -> dict[str, dict[str, str]]:
    text = _text_of(path).lstrip("\r\n")
    if stated := re.match(r"sep=(.)\r?\n", text):
        delimiter, text = stated[1], "\n" + text[stated.end() :]
    else:
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    rows = (cells for row in reader if any(cells := [cell.strip() for cell in row]))
    tags: dict[str, dict[str, str]] = {}
    try:
        columns, name_column = _heading(next(rows, []))
        for cells in rows:
            name, settings = _tag(columns, name_column, cells)
            if tags.setdefault(name, settings) is not settings:
                raise ValueError(f"tag {name} is listed twice")
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}, line {max(reader.line_num, 1)}: {error}") from None
    return tags


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read the tags_file {path}: {error.strerror}") from None
    if len(data) > _MOST_BYTES:
        raise ValueError(f"{path} is over {_MOST_BYTES // 2**20} MB, too large for a tag list")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError(f"{path} is a workbook; save the sheet as CSV")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")  # what Excel calls plain "CSV"


def _heading(cells: list[str]) -> tuple[list[str], str]:
    columns = [cell.lower().replace(" ", "_") for cell in cells]
    if repeated := [column for column, count in Counter(columns).items() if column and count > 1]:
        raise ValueError(f"the column {repeated[0]} appears twice")
    for name_column in _NAME_COLUMNS:
        if name_column in columns:
            return columns, name_column
    raise ValueError('the first row must name the columns, one of them "tag"')


def _tag(columns: list[str], name_column: str, cells: list[str]) -> tuple[str, dict[str, str]]:
    filled = {column: cell for column, cell in zip(columns, cells, strict=False) if cell}
    if "" in filled or any(cells[len(columns) :]):
        raise ValueError("a cell has no column heading; put quotes around a value that contains the separator")
    if name_column not in filled:
        raise ValueError("the tag has no name")
    return filled.pop(name_column), {
        column: cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
        for column, cell in filled.items()
        if column not in _NOTE_COLUMNS
    }
