"""The rows of one table that hold data, with their stamps in UTC."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cmr_agent.adapters.files.layout import Layout
from cmr_agent.adapters.files.names import folded
from cmr_agent.adapters.files.options import DateOrder, ReadOptions
from cmr_agent.adapters.files.stamps import parse_stamps
from cmr_agent.adapters.files.tables import LINE, Table
from cmr_agent.adapters.files.zones import NO_SUCH_TIME, second_pass, to_utc
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import DAY

TIME = "time"
_LATER = "later"
_SUMMARY = r"(?i)^\W*(?:grand |sub)?(?:total|sum|average|avg|mean|min|max|count|std)"


@dataclass
class _Direction:
    forwards: int = 0
    backwards: int = 0

    def see(self, time: NDArray[np.int64]) -> None:
        steps = np.diff(time)
        self.forwards += int((steps > 0).sum())
        self.backwards += int((steps < 0).sum())

    @property
    def against(self) -> int:
        return min(self.forwards, self.backwards)


class DatedRows:
    def __init__(self, table: Table, layout: Layout, options: ReadOptions, order: Callable[[str], DateOrder]) -> None:
        self._table, self._layout, self._options, self._order = table, layout, options, order
        named_utc = re.search(r"(?<![a-z])(utc|gmt)(?!\s*[-+a-z])", folded(layout.header[layout.time[-1]]))
        self._zone = "UTC" if named_utc else options.timezone
        self._direction = _Direction()
        self._undated: tuple[int, str] | None = None  # a row with values but no stamp, which only a footer may be
        self.notes: list[str] = []

    def read(self, chunks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Adds the TIME column. Rows of a repeated hour come last, when their order is known."""
        repeated = []
        for chunk in chunks:
            dated = self._dated(self._without_markers(chunk))
            unclear = dated[TIME] != dated[_LATER]
            if unclear.any():
                repeated.append(dated.filter(unclear))
                dated = dated.filter(~unclear)
            self._direction.see(dated[TIME].to_numpy())
            if len(dated):
                yield dated
        if self._undated:
            self.notes.append(
                f"{self._table.name}: left out the rows from line {self._undated[0]}, which have no time."
            )
        if repeated and self._options.repeated_hour != "skip":
            rows = pl.concat(repeated, how="vertical_relaxed")
            for hour in rows.with_columns(night=(pl.col(TIME) + DAY // 2) // (7 * DAY)).partition_by("night"):
                yield hour.with_columns(
                    hour[_LATER].zip_with(pl.Series(self._second_pass(hour)), hour[TIME]).alias(TIME)
                )

    def _without_markers(self, chunk: pl.DataFrame) -> pl.DataFrame:
        if self._layout.tag is None:
            return chunk
        # Siemens logs have rows such as $RT_OFF$ among the tags.
        return chunk.filter(~pl.col(str(self._layout.tag)).cast(pl.String).str.starts_with("$RT_").fill_null(False))

    def _cells(self, chunk: pl.DataFrame) -> pl.Series:
        cells = [chunk[str(column)] for column in self._layout.time]
        if len(cells) == 1:
            return cells[0]
        date, clock = (each.cast(pl.String).str.strip_chars() for each in cells)
        return date.str.replace(r"[ T]00:00:00[.0]*$", "") + " " + clock.str.replace(r"^1899-12-3[01] ", "")

    def _dated(self, chunk: pl.DataFrame) -> pl.DataFrame:
        cells = self._cells(chunk)
        stamps = parse_stamps(cells, self._order)
        time, zoned = stamps.time, stamps.zoned
        if not stamps.known.all():
            self._inspect(chunk.with_columns(cells.cast(pl.String).alias(TIME)).filter(~stamps.known))
            chunk, cells = chunk.filter(stamps.known), cells.filter(stamps.known)
            time, zoned = time[stamps.known], zoned[stamps.known]
        if self._undated and len(chunk) and chunk[LINE][-1] > self._undated[0]:
            raise self._unreadable(*self._undated)
        self._check_width(chunk)
        later = time
        if not zoned.all():
            if self._zone is None:
                row = int(zoned.argmin())
                raise UserError(
                    f"{self._at(chunk[LINE][row])}: the time {cells[row]} has no zone. "
                    "Name it, such as --timezone Europe/Helsinki or --timezone UTC."
                )
            time, later = (np.where(zoned, time, meaning) for meaning in to_utc(time, self._zone))
            if (time == NO_SUCH_TIME).any():
                row = int((time == NO_SUCH_TIME).argmax())
                raise UserError(
                    f"{self._at(chunk[LINE][row])}: the clocks of {self._zone} skipped {cells[row]}. If the logger "
                    "keeps winter time all year, name a fixed zone, such as --timezone Etc/GMT-2 for UTC+2."
                )
        return chunk.with_columns(pl.Series(TIME, time), pl.Series(_LATER, later))

    def _inspect(self, undated: pl.DataFrame) -> None:
        """Empty rows, comments, totals and repeats of the header are passed over. A damaged stamp is not."""
        header = self._layout.header
        values = [str(column) for column in self._layout.values if str(column) in undated.columns]
        text = undated.with_columns(pl.exclude(LINE).cast(pl.String).str.strip_chars().fill_null(""))
        time = self._layout.time[0]
        heading = (pl.col(str(time)) == header[time]) & (pl.col(values[0]).is_in(header) & (pl.col(values[0]) != ""))
        for row in text.filter(heading).iter_rows(named=True):
            if any(row[each] != header[int(each)] for each in values):
                raise UserError(f"{self._at(row[LINE])} starts a table with other columns. Give it its own file.")
        comment = pl.col("0" if "0" in text else TIME).str.contains(r"^#(?:\s|$)")
        filled = pl.any_horizontal(pl.col(values).str.contains(r"\d"))
        suspects = text.filter(filled & ~heading & ~comment & ~pl.col(TIME).str.contains(_SUMMARY))
        for line, stamp in suspects.filter(pl.col(TIME).str.contains(r"^\d")).select(LINE, TIME).head(1).iter_rows():
            raise self._unreadable(line, stamp)
        if len(suspects) and self._undated is None:
            self._undated = suspects.select(LINE, TIME).row(0)

    def _check_width(self, chunk: pl.DataFrame) -> None:
        beyond = str(len(self._layout.header))
        if beyond in chunk.columns and chunk[beyond].null_count() < len(chunk):
            lines = chunk.filter(pl.col(beyond).cast(pl.String).str.strip_chars() != "")[LINE]
            if len(lines):
                raise UserError(
                    f"{self._at(lines[0])} has more cells than the header's {beyond}. "
                    "Put quotes around any cell that holds the separator."
                )

    def _second_pass(self, hour: pl.DataFrame) -> NDArray[np.bool_]:
        if self._options.repeated_hour:
            return np.full(len(hour), self._options.repeated_hour == "second")
        direction, time = self._direction, hour[TIME].to_numpy()
        descending = direction.backwards > direction.forwards
        ordered = direction.against <= (direction.forwards + direction.backwards) / 5
        long = self._layout.tag is not None
        if ordered and not (long and direction.against) and (later := second_pass(time, descending)) is not None:
            return later
        later = np.zeros(len(hour), bool)
        tags = hour[str(self._layout.tag)] if long else pl.zeros(len(hour), eager=True)
        for rows in pl.DataFrame({"tag": tags}).with_row_index().partition_by("tag"):
            index = rows["index"].to_numpy()
            if not ordered or (found := second_pass(time[index], descending)) is None:
                lines = hour[LINE].gather(index)
                raise UserError(
                    f"{self._table.name} lines {lines[0]} to {lines[-1]} fall in the hour that {self._zone} repeats "
                    f"({self._cells(hour)[int(index[0])]}), and their order does not show which pass they belong to. "
                    "Say so with --repeated-hour first, second or skip."
                )
            later[index] = found
        return later

    def _unreadable(self, line: int, stamp: str) -> UserError:
        problem = f"{stamp[:60]!r} is not a time from 1970 to 2099 like the others" if stamp else "the time is missing"
        return UserError(f"{self._at(line)}: {problem}. Correct or remove that row.")

    def _at(self, line: int) -> str:
        return f"{self._table.name} {'line' if self._table.separator else 'row'} {line}"
