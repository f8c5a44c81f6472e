"""`cmr-agent calibrate`."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from cmr_agent.adapters.files.options import ReadOptions
from cmr_agent.agent.cli.file_options import file_options, opened, progress_bar
from cmr_agent.agent.cli.options import config_option, load, parse_time, stage_option
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import NEVER, SECOND, iso, spoken
lazy from cmr_agent.adapters.executor import open_executor
lazy from cmr_agent.adapters.storage import Storage
lazy from cmr_agent.agent.calibration import calibrate, healthy_sample, warm_up
lazy from cmr_agent.agent.control import local_user
lazy from cmr_agent.agent.refit.archive import Archive, clipped
lazy from cmr_agent.agent.refit.server_history import server_frames
lazy from cmr_agent.config.schema import Config
lazy from cmr_agent.domain.eligibility import Span, without
lazy from cmr_agent.domain.samples import Frame
lazy from cmr_agent.domain.windows import Run

_MOST_LISTED = 8


@click.command("calibrate")
@config_option
@stage_option
@click.option(
    "--from",
    "files",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Fit on this file of healthy running instead. May be repeated.",
)
@click.option("--history", is_flag=True, help="Fit on the OPC UA server's own history instead. Needs --start.")
@click.option("--start", metavar="TIME", help="Use nothing before this. In --timezone or UTC, if it has no offset.")
@click.option("--end", metavar="TIME", help="Use nothing after this.")
@file_options
def command(
    config_path: Path | None,
    stage: str,
    files: tuple[Path, ...],
    history: bool,
    start: str | None,
    end: str | None,
    reading: ReadOptions,
) -> None:
    """Fit a stage's model on healthy data, and activate it.

    It learns from the stage's recorded and imported data, less alarms and periods marked faulty.
    A running daemon picks the model up.
    """
    config = load(config_path)
    config.stage(stage)
    bounds = parse_time(start, reading.timezone) if start else 0, parse_time(end, reading.timezone) if end else NEVER
    if bounds[0] >= bounds[1]:
        raise UserError("--start must be before --end.")
    if history and (files or not start):
        raise UserError("--history needs --start, and does not go with --from.")

    narrowed = (f" from {iso(bounds[0])}" if start else "") + (f" up to {iso(bounds[1])}" if end else "")
    origin = ", ".join(map(str, files)) or ("the server's history" if history else "the recorded data")
    with Storage(config) as storage, open_executor(config.compute) as executor:
        executor.submit(warm_up)
        if files:
            runs = _from_files(config, stage, files, reading, bounds, origin + narrowed)
        else:
            runs = _from_plant(config, stage, storage, history, bounds, origin + narrowed)
        click.echo(f"Fitting {stage}{f' on {config.compute.cluster}' if config.compute.cluster else ''}...", err=True)
        done = calibrate(config, stage, runs, executor, user=local_user(), origin=origin, show_progress=True)
        storage.journal.commit([done.event])
    click.echo(f"{done.report}\n\nVersion {done.version} is now the active and approved model of {stage}.")


def _from_files(
    config: Config, stage: str, files: tuple[Path, ...], reading: ReadOptions, bounds: Span, origin: str
) -> list[Run]:
    spec = config.spec(stage)
    with opened(files, spec.tags, reading, config.tags) as recording:
        start, end = bounds[0] or None, bounds[1] + 1
        return healthy_sample(config, stage, _shown(recording.frames(spec.tags, spec.period, start, end)), origin)


def _from_plant(
    config: Config, stage: str, storage: Storage, from_server: bool, bounds: Span, origin: str
) -> list[Run]:
    archive = Archive(storage.history, config, stage)
    if from_server:
        bounds = bounds[0], min(bounds[1], time.time_ns())
    elif stored := storage.history.spans(stage, archive.spec.period):
        bounds = max(bounds[0], stored[0][0]), min(bounds[1], stored[-1][1])
    elif storage.history.extent(stage):
        raise UserError(f"The data of stage {stage} was recorded at a longer period_s. Record or import it again.")
    else:
        raise UserError(
            f"Too little healthy data: stage {stage} has none recorded. Collect some with `cmr-agent run`, "
            "load some with `cmr-agent import FILE`, or pass --from FILE."
        )
    spans = archive.past.for_calibration(bounds)
    if excluded := without([bounds], spans):
        _say_excluded(excluded)
        origin += " that is clear of alarms and marks (`cmr-agent models mark` can vouch for more)"
    frames = clipped(server_frames(config, stage, *bounds), spans) if from_server else archive.frames(spans)
    return healthy_sample(config, stage, _shown(frames), origin)


def _say_excluded(spans: list[Span]) -> None:
    total = spoken(sum(end - start for start, end in spans) / SECOND)
    click.echo(f"Excluded {total} as alarmed, out of service, marked faulty or before the baseline:", err=True)
    for start, end in spans[:_MOST_LISTED]:
        click.echo(f"  {iso(start)} to {iso(end)}", err=True)
    if len(spans) > _MOST_LISTED:
        click.echo(f"  and {len(spans) - _MOST_LISTED} more", err=True)


def _shown(frames: Iterable[Frame]) -> Iterator[Frame]:
    with progress_bar("Sampling", None, " samples") as bar:
        for frame in frames:
            bar.update(len(frame))
            yield frame
