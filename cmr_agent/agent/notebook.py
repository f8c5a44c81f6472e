"""The commands' steps for Python: data frames or files in, data frames out.

Results are pandas frames where the data was one, and polars frames otherwise. Nothing here writes to `state_dir`.
Further keyword arguments are those of `ReadOptions`, such as `timezone`.
"""

import os
import tomllib
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl
from polars.selectors import by_name

from cmr_agent.adapters.atomic import write_atomically
from cmr_agent.adapters.files.events import read_events
from cmr_agent.adapters.files.options import ReadOptions
from cmr_agent.adapters.files.reader import Input, read_files
from cmr_agent.adapters.files.recording import Recording
from cmr_agent.adapters.files.writer import sample_table, utc
from cmr_agent.adapters.model_store import ModelStore
from cmr_agent.agent import calibration
from cmr_agent.agent.backtest import report, run
from cmr_agent.agent.backtest.result import Backtest, Episode
from cmr_agent.agent.cli.file_options import span
from cmr_agent.agent.proposal import text
from cmr_agent.agent.proposal.proposal import from_recording
from cmr_agent.agent.scoring import score_recording
from cmr_agent.config.base import exact_period
from cmr_agent.config.load import load_config, parse_config
from cmr_agent.config.schema import Config
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import SECOND, Nanos
lazy from cmr_agent.models.detector import load as load_detector

Data = Any  # a pandas or polars frame, a path, or a list of them
Table = Any  # a pandas or polars frame
Configuration = Config | Mapping[str, Any] | str | os.PathLike[str]  # a string with a line break is TOML, not a path
Time = str | datetime | None


def read(data: Data, tags: Sequence[str] | None = None, period_s: float | str | None = None, **options: Any) -> Table:
    """The samples on a time grid: `timestamp` in UTC and a column per tag. The period defaults to the data's."""
    with _opened(_inputs(data), tags, ReadOptions(**options)) as recording:
        period = recording.step if period_s is None else exact_period(period_s)
        table = pl.concat(map(sample_table, recording.frames(recording.tags, period)))
    empty = {name: pl.lit(None, pl.Float64) for name in recording.names if name not in recording.series}
    return _like(data, table.with_columns(**empty).select(pl.nth(0), *map(by_name, tags or recording.names)))


def propose(data: Data, **options: Any) -> str:
    """The configuration that `cmr-agent init` would write."""
    with _opened(_inputs(data), None, ReadOptions(**options)) as recording:
        return text.configuration(from_recording(recording))


class Model:
    """A stage's fitted detector, from `calibrate` or `load`."""

    def __init__(self, config: Config, stage: str, model: bytes) -> None:
        self._config, self.stage, self._detector = config, stage, load_detector(model)

    def __repr__(self) -> str:
        return f"Model of stage {self.stage}\n{self.report}"

    @property
    def report(self) -> str:
        """What `cmr-agent calibrate` prints."""
        return self._detector.report.text()

    def score(self, data: Data, *, start: Time = None, end: Time = None, **options: Any) -> Table:
        """The table that `cmr-agent score` writes."""
        config, reading = self._config, ReadOptions(**options)
        with _opened(_inputs(data), self._detector.spec.tags, reading, config.tags) as recording:
            parts = score_recording(recording, self._detector, 0, config.stage(self.stage), *_span(start, end, reading))
            return _like(data, pl.concat(parts))


def calibrate(
    data: Data, config: Configuration, stage: str | None = None, *, start: Time = None, end: Time = None, **options: Any
) -> Model:
    """Fits a stage on healthy data. `stage` may be left out if there is only one."""
    settings, reading = _config(config), ReadOptions(**options)
    spec = settings.spec(_stage(settings, stage))
    with _opened(_inputs(data), spec.tags, reading, settings.tags) as recording:
        frames = recording.frames(spec.tags, spec.period, *_span(start, end, reading))
        runs = calibration.healthy_sample(settings, spec.name, frames)
    return Model(settings, spec.name, calibration.fit_model(runs, spec, settings.stage(spec.name).detector, True))


def load(config: Configuration, stage: str | None = None) -> Model:
    """The stage's active model in the configuration's `state_dir`."""
    settings = _config(config)
    spec, store = settings.spec(_stage(settings, stage)), ModelStore(settings.state_dir)
    if (version := store.active(spec.name)) is None:
        raise UserError(f"Stage {spec.name} has no model in {settings.state_dir}.")
    return Model(settings, spec.name, calibration.read_version(store, spec, version))


@dataclass(frozen=True, repr=False)
class BacktestResult:
    scores: dict[str, Table]  # by stage
    alarms: Table
    events: Table
    _found: Backtest = field(compare=False)

    def __repr__(self) -> str:
        return report.summary(self._found)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the HTML report."""
        write_atomically(Path(path), report.render(self._found))


def backtest(
    data: Data,
    config: Configuration,
    *,
    stages: Sequence[str] = (),
    healthy: Data = None,
    calibrate_start: Time = None,
    calibrate_end: Time = None,
    events: Data = None,
    lead_s: float = 0.0,
    **options: Any,
) -> BacktestResult:
    """As `cmr-agent backtest`, with `healthy` for its `--from`."""
    settings, reading, inputs = _config(config), ReadOptions(**options), _inputs(data)
    plan = run.Plan(
        stages,
        *_span(calibrate_start, calibrate_end, reading),
        events=[] if events is None else read_events(_inputs(events)[0], reading),
        lead_s=lead_s,
        timezone=reading.timezone or "UTC",
        title=", ".join(each.name for each in inputs if isinstance(each, Path)),
    )
    tags = run.tags_of(settings, plan)
    with ExitStack() as stack:
        sources = [inputs] if healthy is None else [inputs, _inputs(healthy)]
        recording, *reference = (stack.enter_context(_opened(each, tags, reading, settings.tags)) for each in sources)
        found = run.backtest(settings, plan, recording, reference[0] if reference else None)
    scores = {stage.spec.name: _like(data, stage.scores) for stage in found.stages}
    return BacktestResult(scores, _like(data, _alarm_table(found)), _like(data, _event_table(found)), found)


def _alarm_table(found: Backtest) -> pl.DataFrame:
    alarms = [(stage.spec.name, episode) for stage in found.stages for episode in stage.agent.episodes]
    return pl.DataFrame(
        [
            pl.Series("stage", [stage for stage, _ in alarms], pl.String),
            utc([each.start for _, each in alarms], "raised"),
            utc([each.end if each.returned else None for _, each in alarms], "returned"),
            pl.Series("leading_tag", [each.tag for _, each in alarms], pl.String),
            pl.Series("message", [each.message for _, each in alarms], pl.String),
            pl.Series("peak_score", [each.peak for _, each in alarms], pl.Float64),
            pl.Series("event", [each.event.label if each.event else None for _, each in alarms], pl.String),
        ]
    )


def _event_table(found: Backtest) -> pl.DataFrame:
    def delay(episode: Episode | None, start: Nanos) -> float | None:
        return (episode.start - start) / SECOND if episode else None

    rows = found.verdicts
    return pl.DataFrame(
        [
            pl.Series("label", [each.event.label for each in rows], pl.String),
            utc([each.event.start for each in rows], "start"),
            utc([each.event.end for each in rows], "end"),
            pl.Series("caught", [bool(each.agent) if each.replayed else None for each in rows], pl.Boolean),
            pl.Series("delay_s", [delay(each.agent, each.event.start) for each in rows], pl.Float64),
            pl.Series("limit_check_delay_s", [delay(each.limit_check, each.event.start) for each in rows], pl.Float64),
        ]
    )


def _opened(*arguments: Any) -> Recording:
    recording = read_files(*arguments)
    for note in recording.notes:
        warnings.warn(note, stacklevel=3)
    return recording


def _several(data: Data) -> Sequence[Any]:
    if isinstance(data, list | tuple) and not data:
        raise UserError("Give at least one file or data frame.")
    return data if isinstance(data, list | tuple) else [data]


def _is_pandas(data: Data) -> bool:
    return any(kind.__module__.startswith("pandas") and kind.__name__ == "DataFrame" for kind in type(data).__mro__)


def _inputs(data: Data) -> list[Input]:
    def converted(each: Any) -> Input:
        if _is_pandas(each):
            has_times = each.index.dtype.kind not in "iu"
            return pl.from_pandas(each.reset_index(drop=not has_times or each.index.name in each.columns))
        if isinstance(each, pl.DataFrame | pl.LazyFrame):
            return each.lazy().collect()
        return Path(each)

    return [converted(each) for each in _several(data)]


def _like(data: Data, table: pl.DataFrame) -> Table:
    return table.to_pandas() if _is_pandas(_several(data)[0]) else table


def _config(config: Configuration) -> Config:
    if isinstance(config, str) and "\n" in config:
        try:
            config = tomllib.loads(config)
        except tomllib.TOMLDecodeError as error:
            raise UserError(f"The configuration is not valid TOML: {error}.") from None
    if isinstance(config, Mapping):
        return parse_config(dict(config), Path.cwd())
    return config if isinstance(config, Config) else load_config(Path(config))


def _stage(config: Config, stage: str | None) -> str:
    if stage is None and len(config.stages) != 1:
        raise UserError(f"Name a stage. The configuration has {', '.join(config.stages) or 'none'}.")
    return stage or next(iter(config.stages))


def _span(start: Time, end: Time, reading: ReadOptions) -> tuple[Nanos | None, Nanos | None]:
    first, last = (each.isoformat() if isinstance(each, datetime) else each for each in (start, end))
    return span(first, last, reading.timezone)
