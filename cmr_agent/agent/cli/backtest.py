from contextlib import ExitStack
from pathlib import Path

import click

from cmr_agent.adapters.files.options import ReadOptions
from cmr_agent.agent.cli.file_options import file_options, files_argument, opened, progress_through, span
from cmr_agent.agent.cli.options import config_option, load, parse_duration
lazy from cmr_agent.adapters.atomic import write_atomically
lazy from cmr_agent.adapters.files.events import read_events
lazy from cmr_agent.adapters.files.writer import check_output
lazy from cmr_agent.agent.backtest.report import render, summary
lazy from cmr_agent.agent.backtest.run import Plan, backtest, tags_of

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("backtest")
@files_argument
@click.option("--stage", "stages", multiple=True, help="Only this stage; may be repeated. Default: all.")
@click.option("--out", type=_FILE, default="backtest.html", show_default=True, help="The report.")
@click.option("--calibrate-start", metavar="TIME", help="Where the healthy period begins. Default: the first row.")
@click.option("--calibrate-end", metavar="TIME", help="Where it ends. Default: after a third of the samples.")
@click.option("--from", "healthy", type=_FILE, multiple=True, help="Calibrate on this file, and replay all of FILES.")
@click.option("--events", type=_FILE, help="Known events: a table of start, and optionally end, label and stage.")
@click.option("--lead", metavar="DURATION", default="0s", help="An alarm this long before an event also catches it.")
@file_options
@config_option
def command(
    files: tuple[Path, ...],
    stages: tuple[str, ...],
    out: Path,
    calibrate_start: str | None,
    calibrate_end: str | None,
    healthy: tuple[Path, ...],
    events: Path | None,
    lead: str,
    reading: ReadOptions,
    config_path: Path | None,
) -> None:
    """Calibrate on one period of history, replay the rest, and write a report. Stored models are not touched."""
    config = load(config_path)
    check_output(out, [*files, *healthy, *filter(None, [events])])
    plan = Plan(
        stages,
        *span(calibrate_start, calibrate_end, reading.timezone),
        events=read_events(events, reading) if events else [],
        lead_s=parse_duration(lead),
        timezone=reading.timezone or "UTC",
        title=", ".join(path.name for path in files),
    )
    tags = tags_of(config, plan)
    with ExitStack() as stack:
        recording = stack.enter_context(opened(files, tags, reading, config.tags))
        reference = stack.enter_context(opened(healthy, tags, reading, config.tags)) if healthy else None
        result = backtest(config, plan, recording, reference, progress_through)
    write_atomically(out, render(result))
    click.echo(summary(result))
    click.echo(f"Report: {out}")
