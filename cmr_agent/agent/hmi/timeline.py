"""Scores and samples of one stage as the JSON that the timeline chart draws. Times are seconds since 1970."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmr_agent.agent.console import Traces
from cmr_agent.agent.hmi.thinning import Picked, pick
from cmr_agent.domain.records import StageScores
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.time import SECOND, Nanos, nanos

# With fewer windows than this in view, their means say less than the samples do.
_FEW_WINDOWS = 8
POINTS = 1200


@dataclass(frozen=True, slots=True)
class Span:
    """A shaded stretch of time. The kinds "alarm" and "event" have styles of their own."""

    start: Nanos
    end: Nanos
    kind: str
    label: str = ""


@dataclass(frozen=True, slots=True)
class Samples:
    """One tag's values in time order."""

    time: NDArray[np.int64]
    values: NDArray[np.float64]
    longest_step: Nanos


def timeline(
    start: Nanos,
    end: Nanos,
    *,
    causes: Sequence[str],
    effects: Sequence[str],
    step_s: float,
    scores: Sequence[StageScores] = (),
    frames: Sequence[Frame] = (),
    samples: Mapping[str, Samples] | None = None,
    traces: Traces | None = None,
    units: Mapping[str, str] | None = None,
    spans: Sequence[Span] = (),
    points: int = POINTS,
) -> dict[str, Any]:
    """`step_s` is the time between scores when none is missing. `samples` may stand in for `frames`."""
    bucket, step = max((end - start) // points, 1), nanos(step_s)
    windows = _Windows(scores, (*causes, *effects), start - step, end + step, bucket, step * 3 // 2)
    samples = samples or _samples_of(frames, start, end)
    too_few = len(windows.time) < (_FEW_WINDOWS if step > 2 * bucket else 1)
    # Samples reach a fleet's database after the scores do, and retention drops them sooner.
    slack = max(step, (end - start) // 30)
    scored = (int(windows.time[0]) + slack, int(windows.time[-1]) - slack) if len(windows.time) > 1 else (end, start)
    tags = []
    for row, tag in enumerate(windows.tags):
        traced = traces is not None and tag in traces.tags
        use_samples = tag in samples and (traced or ((tag in causes or too_few) and _reach(samples[tag], *scored)))
        tags.append(
            {
                "name": tag,
                "role": "cause" if tag in causes else "effect",
                "unit": (units or {}).get(tag, ""),
                "weight": windows.weight(row),
                "share": windows.peaks.column(windows.table("shares", row).round(3)),
                **(_sample_series(tag, samples[tag], traces, bucket) if use_samples else windows.means(row)),
            }
        )
    return {
        "start": start / SECOND,
        "end": end / SECOND,
        "step_s": max(step, bucket) / SECOND,
        "score": windows.score_series(),
        "gaps": windows.gaps(start, end),
        "tags": tags,
        "spans": [{"start": s.start / SECOND, "end": s.end / SECOND, "kind": s.kind, "label": s.label} for s in spans],
    }


class _Windows:
    """The scored windows in view, in time order, whichever model version scored them."""

    def __init__(
        self, scores: Sequence[StageScores], tags: tuple[str, ...], start: Nanos, end: Nanos, bucket: Nanos, step: Nanos
    ) -> None:
        self.tags, self._bucket, self._step = tags, bucket, step
        self._parts = [part for part in scores if _overlaps(part.scores.time, start, end)]
        time = _joined([part.scores.time for part in self._parts], np.int64)
        order = np.argsort(time, kind="stable")
        self._order = order[(time[order] >= start) & (time[order] <= end)]
        self.time = time[self._order]
        self._score = self._ordered([part.scores.score for part in self._parts])
        self._threshold = self._ordered([np.full(len(part.scores), part.threshold) for part in self._parts])
        self.peaks = pick(self.time, self._score, bucket, step, troughs=False)

    def table(self, name: str, row: int) -> NDArray[np.float64]:
        tag = self.tags[row]
        return self._ordered(
            [
                getattr(part.scores, name)[:, part.tags.index(tag)]
                if tag in part.tags
                else np.full(len(part.scores), np.nan)
                for part in self._parts
            ]
        )

    def weight(self, row: int) -> float:
        """The tag's mean share in the windows over the threshold, or in all if there are none."""
        over = self._score > self._threshold
        shares = np.nan_to_num(self.table("shares", row))[over if over.any() else slice(None)]
        return round(float(shares.mean()), 4) if len(shares) else 0.0

    def score_series(self) -> dict[str, Any]:
        versions = [np.full(len(part.scores), part.model_version) for part in self._parts]
        unfamiliar = [np.array([state == StageState.UNFAMILIAR for state in part.states]) for part in self._parts]
        return {
            "time": self.peaks.times(self.time),
            "score": self.peaks.column(self._score),
            "threshold": self.peaks.column(self._threshold),
            "version": self.peaks.column(self._ordered(versions)),
            "unfamiliar": self.peaks.column(self._ordered(unfamiliar)),
        }

    def means(self, row: int) -> dict[str, Any]:
        observed, expected, band = (self.table(name, row) for name in ("observed", "expected", "band"))
        # The windows furthest above and below what was expected, so that thinning hides no excursion.
        deviation = np.where(np.isfinite(expected), observed - expected, observed)
        picked = pick(self.time, deviation, self._bucket, self._step, troughs=True)
        return _series("windows", picked, self.time, observed, expected, band)

    def gaps(self, start: Nanos, end: Nanos) -> list[tuple[float, float]]:
        """Where nothing was scored."""
        edges = np.concatenate([[start], np.clip(self.time, start, end), [end]])
        wide = np.flatnonzero(np.diff(edges) > max(self._step, self._bucket // 2))
        return list(zip((edges[wide] / SECOND).tolist(), (edges[wide + 1] / SECOND).tolist(), strict=True))

    def _ordered(self, columns: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
        return _joined(columns, np.float64)[self._order]


def _samples_of(frames: Sequence[Frame], start: Nanos, end: Nanos) -> dict[str, Samples]:
    frames = sorted((each for each in frames if each.end >= start and each.start <= end), key=lambda each: each.start)
    times = [frame.times() for frame in frames]
    samples = {}
    for tag in dict.fromkeys(tag for frame in frames for tag in frame.tags):
        parts = [(frame, time) for frame, time in zip(frames, times, strict=True) if tag in frame.tags]
        time = _joined([time for _, time in parts], np.int64)
        values = _joined([frame.values[frame.tags.index(tag)] for frame, _ in parts], np.float64)
        inside = (time >= start) & (time <= end)
        samples[tag] = Samples(time[inside], values[inside], nanos(max(frame.period for frame, _ in parts)) * 3 // 2)
    return samples


def _sample_series(tag: str, samples: Samples, traces: Traces | None, bucket: Nanos) -> dict[str, Any]:
    expected, band = np.full((2, len(samples.time)), np.nan)
    if traces is not None and tag in traces.tags:
        _, ours, theirs = np.intersect1d(samples.time, traces.time, return_indices=True)
        row = traces.tags.index(tag)
        expected[ours], band[ours] = traces.expected[row, theirs], traces.band[row, theirs]
    picked = pick(samples.time, samples.values, bucket, samples.longest_step, troughs=True)
    return _series("samples", picked, samples.time, samples.values, expected, band)


def _series(detail: str, picked: Picked, time: NDArray[np.int64], *columns: NDArray[np.float64]) -> dict[str, Any]:
    observed, expected, band = map(picked.column, columns)
    return {"detail": detail, "time": picked.times(time), "observed": observed, "expected": expected, "band": band}


def _reach(samples: Samples, start: Nanos, end: Nanos) -> bool:
    time = samples.time[np.isfinite(samples.values)]
    return bool(len(time) and time[0] <= start and time[-1] >= end)


def _overlaps(time: NDArray[np.int64], start: Nanos, end: Nanos) -> bool:
    return bool(len(time) and time[-1] >= start and time[0] <= end)


def _joined(columns: Sequence[NDArray[Any]], dtype: type) -> NDArray[Any]:
    return np.concatenate([np.empty(0, dtype), *columns], dtype=dtype)
