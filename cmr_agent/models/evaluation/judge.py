"""AUROC and time in alarm. There is no point adjustment, and no threshold is fitted here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmr_agent.domain.benchmark import HEALTHY, Benchmark, Trial
from cmr_agent.domain.errors import UserError
from cmr_agent.models.arrays import Flags, Floats, Indices

Figures = dict[str, float]


@dataclass(frozen=True)
class Verdicts:
    """An entry for each window of each trial, in order."""

    score: Floats
    alarm: Flags | None = None


def auroc(healthy: Floats, faulty: Floats) -> float:
    """The chance that a faulty example outscores a healthy one. A tie counts half."""
    ordered = np.sort(healthy)
    beaten = ordered.searchsorted(faulty, "left") + ordered.searchsorted(faulty, "right")
    return float(beaten.mean() / (2 * len(ordered)))


class Judge:
    """Each example is a span of windows, and takes their highest score."""

    def __init__(self, benchmark: Benchmark, trials: Sequence[Trial]) -> None:
        self._benchmark, self._windows = benchmark, 0
        firsts, faults = [np.empty(0, int)], [np.empty(0, int)]
        for trial in trials:
            windows = (len(trial.run) - benchmark.spec.window) // benchmark.spec.stride + 1
            first, fault = self._examples(trial, windows)
            firsts.append(first + self._windows)
            faults.append(fault)
            self._windows += windows
        self._firsts, self._faults = np.concatenate(firsts), np.concatenate(faults)
        self._kinds = sorted(set(self._faults.tolist()) - {HEALTHY})
        if not self._kinds or HEALTHY not in self._faults:
            raise UserError(f"The test data of {benchmark.name} needs both healthy and faulty examples.")

    def __call__(self, verdicts: Verdicts) -> Figures:
        if len(verdicts.score) != self._windows:
            raise ValueError(f"Expected {self._windows} scores, got {len(verdicts.score)}.")
        # Declining to score counts as looking healthy, so it never helps.
        score = np.maximum.reduceat(np.where(np.isnan(verdicts.score), -np.inf, verdicts.score), self._firsts)
        healthy = self._faults == HEALTHY
        by_kind = {kind: auroc(score[healthy], score[self._faults == kind]) for kind in self._kinds}
        figures = {"auroc": self._mean(by_kind)}
        for name, kinds in self._benchmark.subsets.items():
            if chosen := {kind: by_kind[kind] for kind in kinds if kind in by_kind}:
                figures[f"auroc_{name.replace(' ', '_')}"] = self._mean(chosen)
        if verdicts.alarm is not None:
            alarm = np.logical_or.reduceat(verdicts.alarm, self._firsts)
            figures["healthy_in_alarm"] = float(alarm[healthy].mean())
            figures["faulty_in_alarm"] = self._mean({kind: alarm[self._faults == kind].mean() for kind in self._kinds})
        return figures

    def _examples(self, trial: Trial, windows: int) -> tuple[Indices, Indices]:
        """Each one's first window and its fault. It lasts until a later window starts another."""
        window, stride = self._benchmark.spec.window, self._benchmark.spec.stride
        judged = trial.faults[window - 1 :]
        match self._benchmark.unit:
            case "row":
                return np.arange(len(judged)) // stride, judged
            case "segment":
                return np.zeros(1, int), judged[:1]
            case "window":
                starts = range(0, windows * stride, stride)
                return np.arange(windows), np.array([trial.faults[start : start + window].max() for start in starts])

    def _mean(self, by_kind: dict[int, float]) -> float:
        weights = np.bincount(self._faults)[list(by_kind)] if self._benchmark.pooled else None
        return float(np.average(list(by_kind.values()), weights=weights))
