"""Tag lists kept in a spreadsheet: `tags_file = "tags.csv"` in a source of either protocol."""

import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationInfo

from cmr_agent.config.base import FilePath

TAGS_ENCODING = "utf-8-sig"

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
    listed = read_tag_csv(path, str(source.get("tags_encoding", TAGS_ENCODING)))
    if both := listed.keys() & written.keys():
        raise ValueError(f"tag {min(both)} is both in {path} and under tags; remove one")
    return source | {"tags": listed | written}


def read_tag_csv(path: Path, encoding: str) -> dict[str, dict[str, str]]:
    text = _text_of(path, encoding).lstrip("\n")
    if stated := re.match(r"sep=(.)\n", text):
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


def _text_of(path: Path, encoding: str) -> str:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a workbook; save the sheet as CSV")
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"{path} is over {_MOST_BYTES // 2**20} MB, too large for a tag list")
        return path.read_text(encoding)
    except OSError as error:
        raise ValueError(f"cannot read the tags_file {path}: {error.strerror}") from None
    except UnicodeError, LookupError:
        raise ValueError(
            f'{path} is not {encoding.removesuffix("-sig")} text; set tags_encoding, such as "cp1252" or "utf-16"'
        ) from None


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
