"""Sorts the cells of wide and long tables into a series of readings per tag."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cmr_agent.adapters.files.layout import Layout
from cmr_agent.adapters.files.names import Names, squeezed
from cmr_agent.adapters.files.options import DateOrder, ReadOptions
from cmr_agent.adapters.files.quality import QualityColumn
from cmr_agent.adapters.files.rows import TIME, DatedRows
from cmr_agent.adapters.files.series import Readings, Series, Spool, is_rising
from cmr_agent.adapters.files.tables import LINE, MAX_COLUMNS, Advance, Table
from cmr_agent.adapters.files.values import Numbers
from cmr_agent.config.tags import TagSettings
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.samples import Quality

_SAMPLE_CELLS = 20_000


class Collector:
    def __init__(
        self,
        names: Names,
        options: ReadOptions,
        settings: Mapping[str, TagSettings],
        order: Callable[[str], DateOrder],
    ) -> None:
        self._names, self._options, self._settings, self._order = names, options, settings, order
        self.spool = Spool()
        self.series: defaultdict[str, Series] = defaultdict(lambda: Series(self.spool))
        self.rows = Series(self.spool)
        self.seen: set[str] = set()  # every name in the files, wanted or not
        self.units: dict[str, str] = {}
        self.words: Counter[str] = Counter()
        self.notes: list[str] = []

    def add(self, table: Table, layout: Layout, advance: Advance | None) -> None:
        body = table.head[layout.first_row :]
        sample = [row[column] for row in body for column in layout.values if column < len(row)][:_SAMPLE_CELLS]
        numbers = Numbers(table.name, self._options.decimal, sample, table.separator)
        qualities = {column: self._quality(table, layout, column) for column in set(layout.qualities.values())}
        dated = DatedRows(table, layout, self._options, self._order)

        def chunks(values: list[int]) -> Iterator[pl.DataFrame]:
            columns = {*layout.time, *values, *(layout.qualities[each] for each in values if each in layout.qualities)}
            columns |= {len(layout.header)} if table.separator else set()
            columns |= set() if layout.tag is None else {layout.tag}
            numeric = values if numbers.mark else []
            return dated.read(
                table.chunks(layout.first_row, sorted(columns), numeric, numbers.mark == "comma", advance)
            )

        (self._add_wide if layout.tag is None else self._add_long)(table.name, layout, chunks, numbers, qualities)
        self.words += numbers.words
        self.notes += dated.notes

    def _quality(self, table: Table, layout: Layout, column: int) -> QualityColumn:
        good, name = self._options.good_quality, squeezed(layout.header[column])
        if good is None:
            aveva = name == "quality" and layout.column("qualitydetail", "vvalue") is not None
            good = 0 if aveva else {"validity": 1, "opcquality": 192}.get(name)
        return QualityColumn(f"The column {layout.header[column]} of {table.name}", good)

    def _states(self, tag: str) -> Mapping[str, float]:
        return self._settings[tag].states if tag in self._settings else {}

    def _add_wide(
        self,
        place: str,
        layout: Layout,
        chunks: Callable[[list[int]], Iterator[pl.DataFrame]],
        numbers: Numbers,
        qualities: dict[int, QualityColumn],
    ) -> None:
        names = [layout.header[column] for column in layout.values]
        self.seen.update(names)
        columns = {tag: layout.values[found[0]] for tag, found in self._names.assign(names, place).items()}
        self.units |= {tag: unit for tag, column in columns.items() if (unit := layout.units.get(column))}
        if not columns:
            return
        for chunk in chunks(list(columns.values())):
            time, lines = chunk[TIME].to_numpy(), chunk[LINE]
            if not is_rising(time):
                chunk = chunk.sort(TIME, maintain_order=True)
                time, lines = chunk[TIME].to_numpy(), chunk[LINE]
            self._add_rows(time)
            shared = self.rows.pieces[-1] if is_rising(time) else None
            stated = {each: column.read(chunk[str(each)]) for each, column in qualities.items() if str(each) in chunk}
            for tag, column in columns.items():
                value, quality = numbers.read(chunk[str(column)], lines, self._states(tag))
                if column in layout.qualities:
                    value, quality = _with_stated(value, quality, stated[layout.qualities[column]])
                series = self.series[tag]
                series.usable += len(value) if quality is None else int((quality < Quality.BAD).sum())
                if shared and (quality is None or quality.max() < Quality.MISSING):
                    series.pieces.append(self.spool.beside(shared, value, quality))
                else:
                    quality = np.zeros(len(value), np.uint8) if quality is None else quality
                    filled = quality < Quality.MISSING
                    series.add(Readings(time[filled], value[filled], quality[filled]))

    def _add_long(
        self,
        place: str,
        layout: Layout,
        chunks: Callable[[list[int]], Iterator[pl.DataFrame]],
        numbers: Numbers,
        qualities: dict[int, QualityColumn],
    ) -> None:
        by_name: defaultdict[str, Series] = defaultdict(lambda: Series(self.spool))
        key = str(layout.tag)
        for chunk in chunks(layout.values):
            self._add_rows(chunk[TIME].to_numpy())
            chunk = chunk.with_columns(pl.col(key).cast(pl.String).str.strip_chars().str.strip_chars('"').fill_null(""))
            for column, reader in qualities.items():
                chunk = chunk.with_columns(stated=reader.read(chunk[str(column)]))
            for (name,), rows in chunk.partition_by(key, as_dict=True).items():
                self.seen.add(name)
                if tags := self._names.match(name)[1]:
                    readings = _long_readings(rows, layout, numbers, self._states(tags[0]))
                    by_name[name].add(readings)
                    by_name[name].usable += int((readings.quality < Quality.BAD).sum())
            if len(by_name) > MAX_COLUMNS:
                raise UserError(f"{place} has over {MAX_COLUMNS:,} tags, which is the limit. Split it by tags.")
        parts = list(by_name.values())
        for tag, found in self._names.assign(list(by_name), place, merge=True).items():
            for position in found:
                self.series[tag].extend(parts[position])

    def _add_rows(self, time: NDArray[np.int64]) -> None:
        distinct = time if is_rising(time) else pl.Series(time).sort().unique(maintain_order=True).to_numpy()
        self.rows.pieces.append(self.spool.stamps(distinct))


def _long_readings(rows: pl.DataFrame, layout: Layout, numbers: Numbers, states: Mapping[str, float]) -> Readings:
    value, quality = np.full(len(rows), np.nan), np.full(len(rows), Quality.MISSING, np.uint8)
    for column in layout.values:
        if (empty := quality >= Quality.BAD).any():
            found, flags = numbers.read(rows[str(column)].filter(empty), rows[LINE].filter(empty), states)
            value[empty], quality[empty] = found, Quality.GOOD if flags is None else flags
    # A row with no value says that the tag had none then.
    quality = np.minimum(quality, np.uint8(Quality.BAD))
    if "stated" in rows:
        value, quality = _with_stated(value, quality, rows["stated"].to_numpy())
    return Readings(rows[TIME].to_numpy(), value, quality)


def _with_stated(
    value: NDArray[np.float64], quality: NDArray[np.uint8] | None, stated: NDArray[np.uint8]
) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
    bad = stated == Quality.BAD
    return np.where(bad, np.nan, value), stated if quality is None else np.where(
        bad, stated, np.maximum(quality, stated)
    )
