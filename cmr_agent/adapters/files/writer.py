"""Writes tables of any length as CSV or Parquet. A file appears whole or not at all."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cmr_agent.adapters.atomic import replacing
from cmr_agent.adapters.files.tables import EXPORT_KEY
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.samples import Frame

TIMESTAMP = "timestamp"

_EXPORT_FORMAT = "1"
_CELLS_AT_ONCE = 2**20
_FORMULA = r"^([=+\-@\t\r])"
_NOT_WRITTEN = {".xlsx", ".xls", ".ods", ".json", ".gz", ".zip"}


def utc(times: NDArray[np.int64] | list[int] | list[int | None], name: str = TIMESTAMP) -> pl.Series:
    return pl.Series(name, times, pl.Int64).cast(pl.Datetime("ns", "UTC"))


def sample_table(frame: Frame) -> pl.DataFrame:
    if TIMESTAMP in frame.tags:
        raise UserError(f"A tag named {TIMESTAMP} cannot stand beside the time column. Rename the tag.")
    columns = (pl.Series(tag, values, nan_to_null=True) for tag, values in zip(frame.tags, frame.values, strict=True))
    return pl.DataFrame([utc(frame.times()), *columns])


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuses, before any long work, a place that could not take the result."""
    if not path.parent.is_dir():
        raise UserError(f"There is no folder {path.parent} to write {path.name} in.")
    if path.suffix.lower() in _NOT_WRITTEN:
        raise UserError(f"Cannot write {path.suffix} files. Tables are written as .csv, .tsv or .parquet.")
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise UserError(f"{path} is also an input. Choose another name for the result.")


def write_samples(path: Path, frames: Iterable[Frame]) -> int:
    """Nine decimals in the stamps, or a key in a Parquet file, tell the reader that an empty cell is missing."""
    return write_table(path, map(sample_table, frames), decimals=9, metadata={EXPORT_KEY: _EXPORT_FORMAT})


def write_table(
    path: Path, parts: Iterable[pl.DataFrame], decimals: int = 6, metadata: dict[str, str] | None = None
) -> int:
    """Takes at least one part, and returns the number of rows."""
    rows = 0
    with replacing(path) as partial, partial.open("wb") as file:
        if path.suffix.lower() == ".parquet":
            with TemporaryDirectory() as folder:
                for number, part in enumerate(_gathered(parts)):
                    part.write_ipc(Path(folder, f"{number:09}"), compression="lz4")
                    rows += len(part)
                pl.scan_ipc(sorted(Path(folder).iterdir()), glob=False).sink_parquet(file, metadata=metadata)
        else:
            separator = "\t" if path.suffix.lower() == ".tsv" else ","
            stamp = f"%Y-%m-%dT%H:%M:%S%.{decimals}fZ"
            tables = _gathered(parts)
            first = next(tables)
            header = pl.DataFrame([first.columns], orient="row")
            for part in chain([header, first], tables):
                _as_text(part).write_csv(file, include_header=False, separator=separator, datetime_format=stamp)
                rows += 0 if part is header else len(part)
    return rows


def _as_text(table: pl.DataFrame) -> pl.DataFrame:
    """Keeps a spreadsheet from running a tag's name as a formula."""
    return table.with_columns(pl.col(pl.String).str.replace(_FORMULA, "'$1"))


def _gathered(parts: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    held: list[pl.DataFrame] = []
    cells = 0
    for part in parts:
        held.append(part)
        if (cells := cells + part.height * part.width) >= _CELLS_AT_ONCE:
            yield pl.concat(held, rechunk=True)
            held, cells = [], 0
    if held:
        yield pl.concat(held, rechunk=True)
