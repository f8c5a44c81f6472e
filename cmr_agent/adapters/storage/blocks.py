"""Samples and scores as compressed blocks of columns, each with a coarse summary for charts of long spans."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmr_agent.adapters.storage import columns
from cmr_agent.domain.records import Origin, StageScores
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.scores import Scores
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.time import DAY

SAMPLES, SCORES = "samples", "scores"
SUMMARY_PARTS = 8

# Small blocks start at level 0, and rise by one each time that they are merged.
FINAL_LEVEL = 2
_LARGE_VALUES = 2**15
MOST_VALUES = 2**18

_SUMMARISED_FROM = 512
# Stored by position, so a new one goes at the end.
_STATES = tuple(map(StageState, ("monitoring", "unfamiliar", "degraded", "out_of_service", "stopped", "warming_up")))
# The rows of a score series that come before the tables, which have a row per tag each.
SCORE_ROWS = ("score", "threshold", "alarm", "unfamiliar", "degraded", "model_version")
SCORE_TABLES = ("shares", "observed", "expected", "band")


@dataclass(frozen=True, slots=True)
class Series:
    """Rows of numbers over time. Each column stands for one sample or, in a summary, for a run of them."""

    tags: tuple[str, ...]
    time: NDArray[np.int64]
    low: NDArray[Any]
    high: NDArray[Any]
    mean: NDArray[Any]
    count: NDArray[Any]

    @classmethod
    def of_frame(cls, frame: Frame) -> Series:
        return cls._of(frame.tags, frame.times(), frame.values)

    @classmethod
    def of_scores(cls, record: StageScores) -> Series:
        scores = record.scores
        degraded = [state is StageState.DEGRADED for state in record.states]
        threshold, version = (np.full(len(scores), value) for value in (record.threshold, record.model_version))
        rows = [scores.score, threshold, record.alarm, scores.unfamiliar, degraded, version]
        tables = [getattr(scores, name).T for name in SCORE_TABLES]
        return cls._of(record.tags, scores.time, np.vstack([np.array(rows, np.float32), *tables]))

    @classmethod
    def _of(cls, tags: tuple[str, ...], time: NDArray[np.int64], values: NDArray[Any]) -> Series:
        return cls(tags, time, values, values, values, ~np.isnan(values))

    def reduced(self, starts: NDArray[np.intp], time: NDArray[np.int64]) -> Series:
        """One column for each run of columns, given by where it starts."""
        count = np.add.reduceat(self.count, starts, axis=1, dtype=np.int64)
        weighted = self.mean if self.count.dtype == np.bool_ else self.mean * self.count
        with np.errstate(invalid="ignore", over="ignore"):
            known = weighted if self.count.all() else np.where(self.count, weighted, 0)
            mean = np.add.reduceat(known, starts, axis=1, dtype=np.float64) / count
        low, high = np.fmin.reduceat(self.low, starts, axis=1), np.fmax.reduceat(self.high, starts, axis=1)
        return Series(self.tags, time, low, high, mean, count)


def sample_blocks(stage: str, origin: Origin, frame: Frame) -> Iterator[dict[str, Any]]:
    """Rows for a table of blocks."""
    for part in split(frame):
        header = {"tags": part.tags, "period": str(part.period), "first_slot": int(part.first_slot)}
        values = np.asarray(part.values, np.float64)
        data = columns.pack(header, [np.asarray(part.quality, np.uint8), *columns.narrow(values)])
        summary = _summary(Series.of_frame(part)) if len(part) >= _SUMMARISED_FROM else None
        row = _row(stage, SAMPLES, part.start, part.end, len(part), values.size, summary, data)
        yield row | {"origin": origin.value, "period": str(part.period)}


def split(frame: Frame) -> Iterator[Frame]:
    """Into even parts that each fit a block."""
    if not frame.values.size:
        return
    parts = -(-len(frame) // max(MOST_VALUES // len(frame.tags), 1))
    length = -(-len(frame) // parts)
    for first in range(frame.first_slot, frame.end_slot, length):
        yield frame if parts == 1 else frame.between(first, first + length)


def read_frame(data: bytes) -> Frame:
    header, (quality, *narrowed) = columns.unpack(data)
    period = Fraction(header["period"])
    return Frame(tuple(header["tags"]), period, header["first_slot"], columns.widen(narrowed), quality)


def score_block(record: StageScores) -> dict[str, Any]:
    scores = record.scores
    header = {"tags": record.tags, "version": int(record.model_version), "threshold": float(record.threshold)}
    flags = np.array([record.alarm, scores.unfamiliar, [_STATES.index(state) for state in record.states]], np.uint8)
    table = np.vstack([scores.score, *(getattr(scores, name).T for name in SCORE_TABLES)], dtype=np.float32)
    time = np.asarray(scores.time, np.int64)
    data = columns.pack(header, [np.diff(time, prepend=0), flags, table])
    summary = _summary(Series.of_scores(record)) if len(scores) >= _SUMMARISED_FROM else None
    row = _row(record.stage, SCORES, int(time.min()), int(time.max()), len(scores), table.size, summary, data)
    return row | {"origin": Origin.LIVE.value, "period": ""}


def read_scores(stage: str, data: bytes) -> StageScores:
    header, (steps, flags, table) = columns.unpack(data)
    tags = tuple(header["tags"])
    tables = table[1:].reshape(len(SCORE_TABLES), len(tags), len(steps)).transpose(0, 2, 1)
    scores = Scores(np.cumsum(steps), table[0], flags[1].view(np.bool_), *tables)
    states = tuple(map(_STATES.__getitem__, flags[2].tolist()))
    return StageScores(stage, header["version"], tags, header["threshold"], scores, flags[0].view(np.bool_), states)


def join_scores(records: Sequence[StageScores]) -> StageScores:
    scores = Scores(*(np.concatenate([getattr(each.scores, f.name) for each in records]) for f in fields(Scores)))
    states = tuple(state for each in records for state in each.states)
    return replace(records[0], scores=scores, alarm=np.concatenate([each.alarm for each in records]), states=states)


def select_scores(record: StageScores, rows: NDArray[np.intp]) -> StageScores:
    scores = Scores(*(getattr(record.scores, field.name)[rows] for field in fields(Scores)))
    return replace(record, scores=scores, alarm=record.alarm[rows], states=tuple(record.states[row] for row in rows))


def read_summary(data: bytes) -> Series:
    header, (time, table, count) = columns.unpack(data)
    return Series(tuple(header["tags"]), time, table[0], table[1], table[2], count)


def _summary(series: Series) -> bytes:
    """Parts are equal in time, so that no part hides a gap longer than itself."""
    offsets = series.time - series.time[0]
    starts = np.unique(np.searchsorted(offsets, np.arange(SUMMARY_PARTS) * (offsets[-1] // SUMMARY_PARTS + 1)))
    starts = starts[starts < len(offsets)]
    lasts = np.append(starts[1:], len(offsets)) - 1
    parts = series.reduced(starts, series.time[0] + (offsets[starts] + offsets[lasts]) // 2)
    table = np.array([parts.low, parts.high, parts.mean], series.mean.dtype)
    return columns.pack({"tags": series.tags}, [parts.time, table, parts.count.astype(np.int32)])


def _row(
    stage: str, kind: str, start: int, end: int, count: int, values: int, summary: bytes | None, data: bytes
) -> dict[str, Any]:
    return {
        "key": secrets.randbits(63),  # made locally, so that sending a block twice stores it once
        "stage": stage,
        "kind": kind,
        "start_ns": start,
        "end_ns": end,
        "length": count,
        "numbers": values,
        "level": FINAL_LEVEL if values >= _LARGE_VALUES or end - start >= DAY // 4 else 0,
        "size": len(data) + len(summary or b""),
        "summary": summary,
        "data": data,
    }
