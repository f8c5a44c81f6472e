from collections.abc import Iterator
from pathlib import Path

import click

from cmr_agent.adapters.files.options import ReadOptions
from cmr_agent.agent.cli.file_options import (
    file_options,
    files_argument,
    opened,
    period_options,
    progress_through,
    span,
)
from cmr_agent.agent.cli.options import config_option, load
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import iso
lazy from cmr_agent.adapters.storage import Storage
lazy from cmr_agent.domain.samples import Frame


@click.command("import")
@files_argument
@click.option("--stage", "stages", multiple=True, help="Only this stage; may be repeated. Default: all in the files.")
@period_options
@file_options
@config_option
def command(
    files: tuple[Path, ...],
    stages: tuple[str, ...],
    start: str | None,
    end: str | None,
    reading: ReadOptions,
    config_path: Path | None,
) -> None:
    """Store history from files for the configured tags. All of it is stored, or none."""
    config = load(config_path)
    specs, period = (
        [config.spec(name) for name in dict.fromkeys(stages or config.stages)],
        span(start, end, reading.timezone),
    )
    if not specs:
        raise UserError("The configuration has no stages. Add a [stages.NAME] table, or run `cmr-agent init FILE`.")
    tags = list(dict.fromkeys(tag for spec in specs for tag in spec.tags))
    lines = []
    with opened(files, tags, reading, config.tags, required=()) as recording, Storage(config) as storage:

        def frames() -> Iterator[tuple[str, Frame]]:
            for spec in specs:
                present = [tag for tag in spec.tags if tag in recording.series]
                absent = ", ".join(tag for tag in spec.tags if tag not in present)
                first, last, slots = None, 0, 0
                with progress_through(f"Storing {spec.name}", recording) as seen:
                    for frame in recording.frames(present, spec.period, *period) if present else ():
                        first, last, slots = first or frame.start, frame.end, slots + len(frame)
                        seen(frame)
                        yield spec.name, frame
                found = f"{slots:,} samples from {iso(first)} to {iso(last)}" if first else "nothing"
                lines.append(f"{spec.name}: {found}{f'; no values for {absent}' if absent and present else ''}")

        result = storage.import_frames(frames())
    if not result.added + result.replaced + result.unchanged:
        raise UserError(f"Nothing to import: the files run from {iso(recording.start)} to {iso(recording.end)}.")
    click.echo("\n".join(lines))
    click.echo(f"Values: {result.added:,} new, {result.replaced:,} replaced, {result.unchanged:,} already stored.")
