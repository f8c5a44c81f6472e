"""The options of every command that reads sample files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any

import click
lazy from tqdm import tqdm

from cmr_agent.adapters.files.options import CHOICES, ReadOptions
from cmr_agent.agent.cli.options import parse_time
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import Nanos
lazy from cmr_agent.adapters.files.reader import read_files
lazy from cmr_agent.adapters.files.recording import Recording
lazy from cmr_agent.config.tags import TagSettings
lazy from cmr_agent.domain.samples import Frame

files_argument = click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))

_OPTIONS = [
    click.option("--timezone", metavar="ZONE", help="The zone of times that state none, such as Europe/Helsinki."),
    click.option("--encoding", metavar="NAME", help="Of text files, such as cp1252 or utf-16. Default: UTF-8."),
    click.option("--date-order", type=click.Choice(CHOICES["date_order"]), help="For dates such as 01/02/2026."),
    click.option("--decimal", type=click.Choice(CHOICES["decimal"]), help="For numbers such as 1,234."),
    click.option(
        "--rows",
        type=click.Choice(CHOICES["rows"]),
        help="Whether an absent reading is a gap (regular) or an unchanged value (changes).",
    ),
    click.option(
        "--repeated-hour",
        type=click.Choice(CHOICES["repeated_hour"]),
        help="Where rows of the hour that autumn repeats belong, if their order does not show it.",
    ),
    click.option("--good-quality", type=int, metavar="CODE", help="The code for good in a quality column."),
    click.option("--time-column", metavar="NAME", help="The column to take the time from."),
    click.option("--sheet", metavar="NAME", help="Of a workbook. Default: every sheet with dated rows."),
]


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and passes them on as one argument, `reading`."""

    @wraps(command)
    def with_reading(*arguments: Any, **options: Any) -> None:
        given = {field.name: value for field in fields(ReadOptions) if (value := options.pop(field.name)) is not None}
        command(*arguments, reading=ReadOptions(**given), **options)

    decorated: Callable[..., None] = with_reading
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def period_options(command: Callable[..., None]) -> Callable[..., None]:
    start = click.option("--start", metavar="TIME", help="Only from this time on, such as 2026-03-01T06:00.")
    end = click.option("--end", metavar="TIME", help="Only before this time.")
    return start(end(command))


def span(start: str | None, end: str | None, zone: str | None) -> tuple[Nanos | None, Nanos | None]:
    first, last = (None if text is None else parse_time(text, zone) for text in (start, end))
    if first is not None and last is not None and last <= first:
        raise UserError(f"The period ends ({end}) before it starts ({start}).")
    return first, last


@contextmanager
def progress_through(label: str, recording: Recording) -> Iterator[Callable[[Frame], object]]:
    """Gives a function to call with each frame that is done."""
    with progress_bar(label, recording.end - recording.start + 1, "") as bar:
        bar.bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
        yield lambda frame: bar.update(min(frame.end, recording.end) - recording.start - bar.n)


def progress_bar(label: str, total: int | None, unit: str) -> tqdm[Any]:
    """On standard error, once the work has taken a moment."""
    return tqdm(desc=label, total=total, unit=unit, unit_scale=True, delay=2, mininterval=1, leave=False)


def opened(
    paths: Sequence[Path],
    tags: Sequence[str] | None,
    reading: ReadOptions,
    settings: Mapping[str, TagSettings] | None = None,
    required: Sequence[str] | None = None,
) -> Recording:
    """Reads the files with a progress bar, and says on standard error how they were understood."""
    with progress_bar("Reading", sum(path.stat().st_size for path in paths if path.is_file()), "B") as bar:
        recording = read_files(paths, tags, reading, settings, required=required, advance=bar.update)
    for note in recording.notes:
        click.echo(note, err=True)
    return recording
