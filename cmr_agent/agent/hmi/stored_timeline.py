"""Reads what a stage's timeline needs: every value over a short span, and the stored summaries over a long one."""

from typing import Any

import numpy as np

from cmr_agent.adapters.storage import History, SampleChart, ScoreChart
from cmr_agent.agent.console import Traces
from cmr_agent.agent.hmi.timeline import POINTS, Samples, Span, timeline
from cmr_agent.config.base import exact_period
from cmr_agent.domain.alarms import AlarmKind
from cmr_agent.domain.records import StageScores
from cmr_agent.domain.scores import Scores
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.status import StageStatus
from cmr_agent.domain.time import SECOND, Nanos, nanos

_MOST_WINDOWS = 3000
_MOST_SAMPLES = 100_000
_MOST_ALARMS = 200


def shows_samples(stage: StageStatus, start: Nanos, end: Nanos) -> bool:
    return end - start <= nanos(_MOST_SAMPLES * stage.period_s)


def stored_timeline(
    history: History, name: str, stage: StageStatus, start: Nanos, end: Nanos, traces: Traces | None
) -> dict[str, Any]:
    tags, step = stage.causes + stage.effects, nanos(stage.stride * stage.period_s)
    if end - start <= _MOST_WINDOWS * step:
        scores = list(history.scores(name, start - step, end + step))
    else:
        chart = history.score_chart(name, start, end, POINTS, step)
        scores, step = _as_scores(name, chart), chart.width
    frames, samples = [], None
    if shows_samples(stage, start, end):
        frames = list(history.frames(name, tags, exact_period(stage.period_s), start, end))
    else:
        samples = _as_samples(history.sample_chart(name, tags, start, end, POINTS))
    return timeline(
        start,
        end,
        causes=stage.causes,
        effects=stage.effects,
        step_s=step / SECOND,
        scores=scores,
        frames=frames,
        samples=samples,
        traces=traces,
        units=stage.units,
        spans=_spans(history, name, start, end),
    )


def _as_scores(stage: str, chart: ScoreChart) -> list[StageScores]:
    """Each bucket as one window, in a record for each stretch of one model version and threshold."""
    known = np.flatnonzero(np.isfinite(chart.score))
    changes = np.flatnonzero(np.diff([chart.threshold[known], chart.model_version[known]]).any(axis=0)) + 1
    records = []
    for part in filter(len, np.split(known, changes)):
        tables = (
            table[:, part].T.astype(np.float32) for table in (chart.shares, chart.observed, chart.expected, chart.band)
        )
        time, unfamiliar = chart.time[part] + chart.width // 2, chart.unfamiliar[part]
        scores = Scores(time, chart.score[part].astype(np.float32), unfamiliar, *tables)
        states = tuple(StageState.UNFAMILIAR if each else StageState.MONITORING for each in unfamiliar)
        version, threshold = int(chart.model_version[part[0]]), chart.threshold[part[0]]
        records.append(StageScores(stage, version, chart.tags, threshold, scores, chart.alarm[part], states))
    return records


def _as_samples(chart: SampleChart) -> dict[str, Samples]:
    """Each bucket as its lowest value and then its highest."""
    time = np.column_stack([chart.time + chart.width // 4, chart.time + 3 * chart.width // 4]).ravel()
    return {
        tag: Samples(time, np.column_stack([low, high]).ravel(), chart.width)
        for tag, low, high in zip(chart.tags, chart.low, chart.high, strict=True)
    }


def _spans(history: History, stage: str, start: Nanos, end: Nanos) -> list[Span]:
    alarms = history.alarms(stage, start, end, AlarmKind.ANOMALY, _MOST_ALARMS)
    marks = (mark for mark in history.marks(stage) if mark.start <= end and mark.end >= start)
    spans = [Span(each.raised_at, each.returned_at or end, "alarm", f"Alarm: {each.leading_tag}") for each in alarms]
    spans += [Span(mark.start, mark.end, "mark", f"Marked {mark.label.replace('_', ' ')}") for mark in marks]
    return sorted(spans, key=lambda span: span.start)
