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
from cmr_agent.agent.cli.options import config_option, load, stage_option
from cmr_agent.domain.errors import UserError
lazy from cmr_agent.adapters.files.writer import check_output, write_table
lazy from cmr_agent.adapters.model_store import ModelStore
lazy from cmr_agent.agent.calibration import load_active
lazy from cmr_agent.agent.scoring import score_recording
lazy from cmr_agent.domain.time import nanos


@click.command("score")
@files_argument
@stage_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="/dev/stdout",
    help="A .csv, .tsv or .parquet file. Default: CSV on standard output.",
)
@period_options
@file_options
@config_option
def command(
    files: tuple[Path, ...],
    stage: str,
    out: Path,
    start: str | None,
    end: str | None,
    reading: ReadOptions,
    config_path: Path | None,
) -> None:
    """Score sample files with a stage's active model, a row per window."""
    config = load(config_path)
    spec, period = config.spec(stage), span(start, end, reading.timezone)
    check_output(out, files)
    active = load_active(ModelStore(config.state_dir), spec)
    if active is None:
        raise UserError(f"Stage {stage} has no model yet. Run `cmr-agent calibrate --stage {stage} --from FILE`.")
    version, detector = active
    with opened(files, spec.tags, reading, config.tags) as recording, progress_through("Scoring", recording) as seen:
        tables = score_recording(recording, detector, version, config.stage(stage), *period, seen)
        rows = write_table(out, tables, decimals=9 if nanos(spec.period) % 1000 or recording.start % 1000 else 6)
    click.echo(f"Scored {rows:,} windows with model version {version}.", err=True)
