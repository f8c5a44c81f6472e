"""The one way from files to samples. All of the input is checked before the first frame is given."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import polars as pl

from cmr_agent.adapters.files import cadence
from cmr_agent.adapters.files.cadence import Hold
from cmr_agent.adapters.files.collect import Collector
from cmr_agent.adapters.files.date_order import DateOrderOf
from cmr_agent.adapters.files.layout import Layout, find_layouts
from cmr_agent.adapters.files.names import Names
from cmr_agent.adapters.files.options import ReadOptions
from cmr_agent.adapters.files.recording import Recording
from cmr_agent.adapters.files.series import Series
from cmr_agent.adapters.files.tables import Advance, Table, open_tables
from cmr_agent.config.suggest import closest
from cmr_agent.config.tags import TagSettings
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.time import SECOND, Nanos, iso, nanos, spoken

Input = Path | pl.DataFrame

_NO_OPTIONS = ReadOptions()
_MANY_FILES = 10
_ROWS_KEPT_OF_MANY = 20
_EVEN_ENOUGH = 0.9
_EXPORTED_STAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z")


def read_frames(
    paths: Sequence[Input],
    tags: Sequence[str],
    period: Fraction,
    options: ReadOptions = _NO_OPTIONS,
    settings: Mapping[str, TagSettings] | None = None,
    start: Nanos | None = None,
    end: Nanos | None = None,
) -> Iterator[Frame]:
    with read_files(paths, tags, options, settings) as recording:
        yield from recording.frames(tags, period, start, end)


def read_files(
    paths: Sequence[Input],
    tags: Sequence[str] | None = None,
    options: ReadOptions = _NO_OPTIONS,
    settings: Mapping[str, TagSettings] | None = None,
    *,
    required: Sequence[str] | None = None,
    advance: Advance | None = None,
) -> Recording:
    """Reads `tags`, or else every tag. Those `required`, by default all of `tags`, must have values."""
    settings = settings or {}
    columns = {tag: (settings[tag].column if tag in settings else None) or tag for tag in tags or ()}
    names = Names(None if tags is None else columns)
    tables = []
    for path in paths:
        tables += _tables(path, names, options)
        if len(paths) > _MANY_FILES:
            table, layout = tables[-1]
            del table.head[layout.first_row + _ROWS_KEPT_OF_MANY :]
    collector = Collector(names, options, settings, DateOrderOf(tables, options.date_order))
    place = tables[0][0].name + (" and the other files" if len(paths) > 1 else "")
    try:
        for table, layout in tables:
            collector.add(table, layout, advance)
        _check_tags(collector, columns, list(columns) if required is None else required, place)
        exported = all(_is_export(table, layout) for table, layout in tables)
        wide = all(layout.tag is None for _, layout in tables)
        return _recording(
            collector, replace(options, rows="regular") if exported else options, settings, wide, exported
        )
    except BaseException:
        collector.spool.close()
        raise


def _tables(source: Input, names: Names, options: ReadOptions) -> list[tuple[Table, Layout]]:
    tables = open_tables(source, options.encoding, options.sheet)
    found = [(table, layout) for table in tables for layout in find_layouts(table, names, options.time_column)]
    if not found:
        raise UserError(
            f"{tables[0].name} has no rows with a date and time, such as 2026-03-01 06:00:00. "
            "It needs a header, a time column, and either a column per tag or tag and value columns."
        )
    return found


def _is_export(table: Table, layout: Layout) -> bool:
    first_stamp = table.head[layout.first_row][0] if table.head[layout.first_row] else ""
    return table.exported or (table.head[0][:1] == ["timestamp"] and bool(_EXPORTED_STAMP.fullmatch(first_stamp)))


def _check_tags(collector: Collector, columns: Mapping[str, str], required: Sequence[str], place: str) -> None:
    usable = any(series.usable for series in collector.series.values())
    for tag in required if usable or required else columns:
        if tag not in collector.series:
            raise UserError(
                f"{place} has no tag {columns[tag]}. {closest(columns[tag], filter(None, collector.seen))} "
                f"If it has another name there, set `column` under [tags.{tag}]."
            )
        if not collector.series[tag].usable:
            hint = f" If words such as {_common_words(collector)} are states, set `states` under [tags.{tag}]."
            raise UserError(f"The tag {tag} has no good values in {place}.{hint if collector.words else ''}")
    if not usable:
        raise UserError(f"{place} has no column of numbers.")


def _common_words(collector: Collector) -> str:
    return ", ".join(repr(word) for word, _ in collector.words.most_common(4))


def _recording(
    collector: Collector, options: ReadOptions, settings: Mapping[str, TagSettings], wide: bool, exported: bool
) -> Recording:
    series = {tag: each for tag, each in collector.series.items() if each.usable}
    for each in (collector.rows, *series.values()):
        each.settle()
    notes = collector.notes + _conflicts(series)
    if collector.words:
        notes.append(
            f"{collector.words.total():,} cells with text such as {_common_words(collector)} count as missing."
        )
    cadences = {tag: cadence.measure(each) for tag, each in series.items()}
    rows = cadence.measure(collector.rows)
    step = cadence.fastest_step(cadences) or SECOND
    regular = (options.rows or cadence.rows_shown(cadences, rows)) == "regular"
    if regular and options.rows and wide:
        step = (rows.shortest if exported else rows.step) or SECOND
        holds = dict.fromkeys(series, Hold.sampled(step))
    elif regular:
        holds = {tag: Hold.sampled(each.step or step) for tag, each in cadences.items()}
    else:
        holds = {tag: cadence.hold_in_change_log(each, stated=bool(options.rows)) for tag, each in cadences.items()}
    silence = Hold.sampled(step).bridge if regular else cadence.longest_silence(step)
    if not regular and not options.rows:
        notes.append(
            "The readings are unevenly spaced, so each stands until the tag's next, unless no tag has one for "
            f"{spoken(silence / SECOND)}. If they are samples with holes, pass --rows regular."
        )
    if (
        regular
        and not options.rows
        and (even := min(each.regular for each in cadences.values())) < _EVEN_ENOUGH
        and rows.readings > 2
    ):
        notes.append(
            f"Up to {1 - even:.0%} of a tag's readings are unevenly spaced, and what is absent between them counts as "
            "missing. If the file logs only changes, pass --rows changes."
        )
    # An export already holds what the settings made of its source.
    for tag in () if exported else holds.keys() & settings.keys():
        if longest := settings[tag].max_gap_s:
            holds[tag] = Hold.up_to(nanos(longest))
            silence = max(silence, nanos(longest))
        holds[tag] = replace(holds[tag], lines=settings[tag].interpolation == "lines")
    return Recording(
        spool=collector.spool,
        series=series,
        holds=holds,
        rows=collector.rows,
        alive=Hold(silence, step),
        spacing=step,
        regular=regular,
        units=collector.units,
        names=tuple(collector.series),
        notes=notes,
    )


def _conflicts(series: Mapping[str, Series]) -> list[str]:
    tag, worst = max(series.items(), key=lambda item: item[1].conflicts)
    if worst.conflicts > max(len(worst) / 2, 10):
        raise UserError(
            f"Most times have several different values for {tag}, first at {iso(worst.first_conflict)}. The stamps "
            "may have lost their seconds in a spreadsheet, or the rows come from more than one machine."
        )
    if not worst.conflicts:
        return []
    count = sum(each.conflicts for each in series.values())
    return [
        f"{count:,} readings share a time with another value ({tag} at {iso(worst.first_conflict)}); the last is used."
    ]
