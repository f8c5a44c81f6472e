"""Runs through a detector and the live alarm rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cmr_agent.domain.evidence import Limits, in_alarm
from cmr_agent.domain.scores import Detector
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run, Windows
from cmr_agent.models.arrays import Flags, Indices, Singles
from cmr_agent.models.thresholds import WEEK_S


@dataclass(frozen=True)
class Replay:
    """The arrays have a row per window."""

    time: Indices
    score: Singles
    alarm: Flags
    shares: Singles
    alarms: int
    seconds: float

    @property
    def alarms_per_week(self) -> float:
        return self.alarms * WEEK_S / self.seconds

    @property
    def in_alarm(self) -> float:
        return float(self.alarm.mean())


def windows_of(run: Run, spec: StageSpec) -> Windows:
    values = sliding_window_view(run.values, spec.window, axis=1)[:, :: spec.stride].transpose(1, 0, 2)
    firsts = range(0, len(values) * spec.stride, spec.stride)
    start = np.array([run.time_of(first) for first in firsts], np.int64)
    end = np.array([run.time_of(first + spec.window - 1) for first in firsts], np.int64)
    return Windows(values, start, end, after_gap=True)


def replay(detector: Detector, runs: Sequence[Run], limits: Limits | None = None) -> Replay:
    """Each run starts unalarmed."""
    scores = [detector.score(windows_of(run, detector.spec))[0] for run in runs]
    flags = [np.array(in_alarm(each.time.tolist(), each.score.tolist(), limits or detector.limits)) for each in scores]
    return Replay(
        time=np.concatenate([each.time for each in scores]),
        score=np.concatenate([each.score for each in scores]),
        alarm=np.concatenate(flags),
        shares=np.concatenate([each.shares for each in scores]),
        alarms=sum(map(count_raised, flags)),
        seconds=float(sum(map(len, runs)) * detector.spec.period),
    )


def count_raised(flags: Flags) -> int:
    return int((np.diff(flags.astype(np.int8), prepend=0) > 0).sum())
