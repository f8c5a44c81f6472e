"""Scores a recording by the live rules, as a table with a row per window."""

from collections.abc import Callable, Iterator
from dataclasses import fields

import numpy as np
import polars as pl

from cmr_agent.adapters.files.recording import Recording
from cmr_agent.adapters.files.writer import utc
from cmr_agent.agent.monitor import StageMonitor
from cmr_agent.config.stages import StageSettings
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.records import StageScores
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.scores import Detector, Scores
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.time import SECOND, Nanos, spoken
from cmr_agent.domain.windowing import Windower, without_uncertain

_ROWS_AT_ONCE = 20_000


def score_recording(
    recording: Recording,
    detector: Detector,
    version: int,
    settings: StageSettings,
    start: Nanos | None = None,
    end: Nanos | None = None,
    seen: Callable[[Frame], object] = len,
) -> Iterator[pl.DataFrame]:
    """Each stretch between gaps starts unalarmed. Raises UserError if there is no window at all."""
    spec = detector.spec
    windower = Windower(spec)
    monitor = StageMonitor(detector, version, settings, alarms_outlast_gaps=False, explain=False)
    held: list[StageScores] = []
    rows = 0
    for frame in recording.frames(spec.tags, spec.period, start, end):
        for windows in windower.push(without_uncertain(frame) if settings.uncertain == "drop" else frame):
            if rows >= _ROWS_AT_ONCE:
                yield score_table(joined(held), recording, spec)
                held, rows = [], 0
            held.append(monitor.assess(windows).record)
            rows += len(windows)
        seen(frame)
    if not held:
        raise nothing_to_score(spec, recording)
    yield score_table(joined(held), recording, spec)


def nothing_to_score(spec: StageSpec, recording: Recording) -> UserError:
    needed = "a whole cycle" if spec.trigger else f"{spec.window} unbroken samples ({spoken(spec.window_s)})"
    return UserError(
        f"Stage {spec.name} has nothing to score: it needs {needed} with every cause and one effect"
        f"{' while the machine runs' if spec.running else ''}. The rows are {spoken(recording.spacing / SECOND)} "
        "apart. If the file logs only changes, pass --rows changes."
    )


def joined(parts: list[StageScores]) -> StageScores:
    """Successive scores of one model version as one record."""
    first = parts[0]
    columns = {
        each.name: np.concatenate([getattr(part.scores, each.name) for part in parts]) for each in fields(Scores)
    }
    alarm = np.concatenate([part.alarm for part in parts])
    states = tuple(state for part in parts for state in part.states)
    return StageScores(first.stage, first.model_version, first.tags, first.threshold, Scores(**columns), alarm, states)


def score_table(record: StageScores, recording: Recording, spec: StageSpec) -> pl.DataFrame:
    scores = record.scores
    return pl.DataFrame(
        [
            utc(recording.row_stamps(scores.time, spec.period)),
            pl.Series("score", scores.score),
            pl.Series("alarm", record.alarm.astype(np.int8)),
            pl.Series("threshold", np.full(len(scores), record.threshold, np.float32)),
            pl.Series("state", [state.value for state in record.states]),
            pl.Series("leading_tag", record.tags).gather(scores.shares.argmax(axis=1)),
            *(pl.Series(f"share_{tag}", scores.shares[:, row].round(4)) for row, tag in enumerate(record.tags)),
        ]
    )
