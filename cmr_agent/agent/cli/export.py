from itertools import chain
from pathlib import Path

import click

from cmr_agent.agent.cli.file_options import period_options, progress_bar, span
from cmr_agent.agent.cli.options import config_option, load, stage_option
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import NEVER
lazy from cmr_agent.adapters.files.writer import check_output, write_samples
lazy from cmr_agent.adapters.storage import Storage
lazy from cmr_agent.domain.samples import Frame
lazy from cmr_agent.domain.windowing import without_uncertain


@click.command("export")
@stage_option
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="A .csv, .tsv or .parquet file."
)
@period_options
@click.option("--timezone", metavar="ZONE", help="The zone of --start and --end. The file is always in UTC.")
@config_option
def command(
    stage: str, out: Path, start: str | None, end: str | None, timezone: str | None, config_path: Path | None
) -> None:
    """Write a stage's recorded samples to a file."""
    config = load(config_path)
    spec, (first, beyond) = config.spec(stage), span(start, end, timezone)
    check_output(out)
    with Storage(config) as storage, progress_bar("Exporting", None, " rows") as bar:

        def as_scored(frame: Frame) -> Frame:
            bar.update(len(frame))
            return without_uncertain(frame) if config.stage(stage).uncertain == "drop" else frame

        frames = storage.history.frames(stage, spec.tags, spec.period, first or 0, (beyond or NEVER) - 1)
        if (frame := next(frames, None)) is None:
            raise UserError(
                f"Stage {stage} has no recorded samples{' in that period' if start or end else ''}. "
                "They come from `cmr-agent run` and `cmr-agent import`."
            )
        rows = write_samples(out, map(as_scored, chain([frame], frames)))
    click.echo(f"Wrote {rows:,} rows to {out}.", err=True)
