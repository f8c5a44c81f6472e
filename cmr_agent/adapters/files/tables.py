"""Text files, workbooks, Parquet files and data frames, all seen as cells that come a chunk at a time."""

import csv
import io
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, TextIO

import fastexcel
import polars as pl

from cmr_agent.adapters.files.stamps import looks_like_time
from cmr_agent.domain.errors import UserError

LINE = "line"
EXPORT_KEY = "cmr_agent.export"

MAX_COLUMNS = 25_000
MAX_LINE_CHARS = 4 * 2**20
MAX_WORKBOOK_BYTES = 2 * 2**30  # unpacked

_HEAD_ROWS = 400
_HEAD_CHARS = 2**19
_CHUNK_CHARS = 2**23
_CHUNK_CELLS = 2**21
_SEPARATORS = "\t;|,"
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}

Advance = Callable[[int], object]


class Table(Protocol):
    name: str
    head: list[list[str]]  # the first rows as stripped text
    separator: str
    exported: bool

    def chunks(
        self,
        first_row: int,
        columns: Sequence[int],
        numeric: Collection[int] = (),
        decimal_comma: bool = False,
        advance: Advance | None = None,
    ) -> Iterator[pl.DataFrame]:
        """Columns are named by their position, beside LINE. Those in `numeric` may come already parsed."""


def open_tables(path: Path | pl.DataFrame, encoding: str, sheet: str | None = None) -> list[Table]:
    if isinstance(path, pl.DataFrame):
        return [TypedTable("The data frame", path.lazy())]
    if not path.is_file():
        raise UserError(f"{path} is not a file." if path.exists() else f"There is no file {path}.")
    with path.open("rb") as file:
        magic = file.read(4)
    if not magic:
        raise UserError(f"{path} is empty.")
    with library_errors(str(path)):
        if magic == b"PAR1" or path.suffix.lower() == ".parquet":
            exported = EXPORT_KEY in pl.read_parquet_metadata(path)
            return [TypedTable(str(path), pl.scan_parquet(path, glob=False), path.stat().st_size, exported)]
        if path.suffix.lower() in _WORKBOOKS:
            return _sheets(path, sheet)
        return [TextTable(path, encoding)]


@contextmanager
def library_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, fastexcel.FastExcelError, zipfile.BadZipFile, csv.Error) as error:
        reason = str(error).strip().splitlines()[0][:200]
        raise UserError(f"{name} is damaged, or is not a CSV, Excel or Parquet table: {reason}") from None


class TextTable:
    exported = False

    def __init__(self, path: Path, encoding: str) -> None:
        self.name, self._path, self._encoding = str(path), path, encoding
        with self._open() as file:
            text = self._whole_lines(file, _HEAD_CHARS)
            text += "".join(self._line(file) for _ in range(12 - text.count("\n")))
        lines = io.StringIO(text).readlines()[:_HEAD_ROWS]
        self.separator = max(_SEPARATORS, key=lambda separator: _dated_rows(lines[:60], separator))
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        self.head: list[list[str]] = []
        self._lines_before = [0]
        for row in reader:
            self.head.append([cell.strip() for cell in row])
            self._lines_before.append(reader.line_num)
        _check_width(self.name, max(map(len, self.head), default=0))

    def chunks(
        self,
        first_row: int,
        columns: Sequence[int],
        numeric: Collection[int] = (),
        decimal_comma: bool = False,
        advance: Advance | None = None,
    ) -> Iterator[pl.DataFrame]:
        header = self.separator.join(map(str, range(max(columns) + 1))) + "\n"
        line, position = self._lines_before[first_row], 0
        with self._open() as file, library_errors(self.name):
            for _ in range(line):
                file.readline()
            while text := self._whole_lines(file, _CHUNK_CHARS):
                data = (header + text).encode()
                chunk = self._with_numbers(data, columns, numeric, decimal_comma) if numeric else None
                if chunk is None:
                    numeric, chunk = (), self._parse(data, columns)
                yield _numbered(chunk, line + 1)
                line += len(chunk)
                if advance:
                    advance(file.buffer.tell() - position)
                    position = file.buffer.tell()

    def _with_numbers(
        self, data: bytes, columns: Sequence[int], numeric: Collection[int], decimal_comma: bool
    ) -> pl.DataFrame | None:
        """None if any of these cells is more than a plain number."""
        try:
            chunk = self._parse(data, columns, numeric, decimal_comma)
        except pl.exceptions.ComputeError:
            return None
        if decimal_comma:  # polars would also take the point in 1.234 for a decimal mark
            in_text = chunk.select(pl.col(pl.String).str.count_matches(".", literal=True).sum())
            return chunk if data.count(b".") == sum(map(sum, in_text.rows())) else None
        return chunk

    def _parse(
        self, data: bytes, columns: Sequence[int], numeric: Collection[int] = (), decimal_comma: bool = False
    ) -> pl.DataFrame:
        return pl.read_csv(
            data,
            separator=self.separator,
            columns=sorted(columns),
            infer_schema=False,
            schema_overrides={str(column): pl.Float64 for column in numeric},
            decimal_comma=decimal_comma,
            truncate_ragged_lines=True,
        )

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with self._path.open(encoding=self._encoding) as file:
                yield file
        except UnicodeError:
            raise self._not_text() from None

    def _not_text(self) -> UserError:
        return UserError(
            f"{self.name} is not {self._encoding.removesuffix('-sig')} text. "
            "Name its encoding, such as --encoding cp1252 or --encoding utf-16."
        )

    def _whole_lines(self, file: TextIO, size: int) -> str:
        text = file.read(size) + self._line(file)
        if "\0" in text:  # a few are left by a logger that lost power
            if "\0" in text[:4]:
                raise self._not_text()
            text = text.replace("\0", "")
        if '"' in text and text.count('"') % 2:  # the cut fell inside a quoted cell
            for _ in range(100):
                text += (line := self._line(file))
                if line.count('"') % 2:
                    break
        return text

    def _line(self, file: TextIO) -> str:
        line = file.readline(MAX_LINE_CHARS)
        if len(line) == MAX_LINE_CHARS:
            raise UserError(f"{self.name} has a line of over {MAX_LINE_CHARS:,} characters, which is the limit.")
        return line


class TypedTable:
    separator = ""

    def __init__(self, name: str, frame: pl.LazyFrame, size: int = 0, exported: bool = False) -> None:
        self.name, self.exported, self._size = name, exported, size
        schema = frame.collect_schema()
        _check_width(name, len(schema))
        names = [each for each, kind in schema.items() if not (kind.is_nested() or kind in (pl.Binary, pl.Duration))]
        self._frame = frame.select(pl.nth(schema.names().index(each)).alias(str(i)) for i, each in enumerate(names))
        self.head = [[each.strip() for each in names], *_text_rows(self._frame.head(_HEAD_ROWS).collect())]

    def chunks(
        self,
        first_row: int,
        columns: Sequence[int],
        numeric: Collection[int] = (),
        decimal_comma: bool = False,
        advance: Advance | None = None,
    ) -> Iterator[pl.DataFrame]:
        with library_errors(self.name):
            rows = self._frame.select(pl.len()).collect().item()
            wanted = self._frame.select(str(column) for column in columns if column < len(self.head[0]))
            size = max(_CHUNK_CELLS // len(columns), 256)
            for start in range(first_row - 1, rows, size):
                chunk = wanted.slice(start, size).collect()
                yield _numbered(chunk, start + 1)
                if advance:
                    advance(self._size * len(chunk) // rows)


class SheetTable:
    separator = ""
    exported = False

    def __init__(self, name: str, book: fastexcel.ExcelReader, sheet: str, size: int) -> None:
        self.name, self._book, self._sheet, self._size = name, book, sheet, size
        top = book.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=_HEAD_ROWS, dtypes="string")
        self.head = _text_rows(top.to_polars())

    def chunks(
        self,
        first_row: int,
        columns: Sequence[int],
        numeric: Collection[int] = (),
        decimal_comma: bool = False,
        advance: Advance | None = None,
    ) -> Iterator[pl.DataFrame]:
        with library_errors(self.name):
            sheet = self._book.load_sheet(self._sheet, header_row=None, skip_rows=first_row, schema_sample_rows=None)
            cells = sheet.to_polars()
        chunk = cells.select(pl.nth(column).alias(str(column)) for column in columns if column < cells.width)
        yield _numbered(chunk, first_row + 1)
        if advance:
            advance(self._size)


def _sheets(path: Path, wanted: str | None) -> list[Table]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise UserError(f"{path} unpacks to over {MAX_WORKBOOK_BYTES >> 30} GB, the limit. Save it as CSV.")
    book = fastexcel.read_excel(path)
    if wanted is not None and wanted not in book.sheet_names:
        raise UserError(f"{path} has no sheet {wanted!r}. Choose from {', '.join(book.sheet_names)}.")
    names = book.sheet_names if wanted is None else [wanted]
    return [SheetTable(f"{path} (sheet {name})", book, name, path.stat().st_size // len(names)) for name in names]


def _dated_rows(lines: list[str], separator: str) -> int:
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return sum(len(row) > 1 and any(looks_like_time(cell.strip()) for cell in row[:200] + row[-3:]) for row in rows)


def _text_rows(frame: pl.DataFrame) -> list[list[str]]:
    return [[(cell or "").strip() for cell in row] for row in frame.cast(pl.String).iter_rows()]


def _numbered(chunk: pl.DataFrame, first: int) -> pl.DataFrame:
    return chunk.with_columns(pl.int_range(first, first + len(chunk), dtype=pl.Int64).alias(LINE))


def _check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise UserError(f"{name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}. Split it by tags.")
