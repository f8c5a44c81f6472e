"""Alarm limits from held-out scores and a false-alarm budget."""

from dataclasses import dataclass
from math import log, sqrt

import numpy as np
from scipy.ndimage import minimum_filter1d

from cmr_agent.domain.evidence import Limits
from cmr_agent.domain.stage import StageSpec
from cmr_agent.models.arrays import Flags, Floats

WEEK_S = 7 * 86400

_MOST_OFTEN = 0.005  # per window length: at slow rates a weekly budget would leave a stage in alarm for too long
_SHOWN = 3  # false alarms that the budget must allow in the data for it to bear the rate out
_LEAST_THRESHOLD = 4.0
_PROVISIONAL_MARGIN = 1.1
_DECAY = (0.35, 0.6)


@dataclass(frozen=True)
class Tail:
    """An exponential fit to the highest of a series of peaks."""

    start: float
    share: float  # of the peaks that lie above `start`
    decay: float

    @classmethod
    def fit(cls, peaks: Floats) -> Tail:
        highest = np.sort(peaks)[::-1]
        count = int(np.clip(1.5 * sqrt(len(peaks)), 1, len(peaks) - 1))
        # By the median, and from below the very top, so that one freak peak cannot make the stage deaf.
        decay = np.clip(np.median(highest[:count] - highest[count]) / log(2), *_DECAY)
        above = max(count // 6, 1)
        return cls(float(highest[above]), above / len(peaks), float(decay))

    def level(self, chance: float) -> float:
        return self.start + self.decay * log(self.share / chance)

    def chance(self, level: float) -> float:
        return self.share * float(np.exp(min((self.start - level) / self.decay, 0)))


def derive_limits(
    scores: Floats, first: Flags, hop: int, spec: StageSpec, budget: float, at_least: Limits | None = None
) -> tuple[Limits, float]:
    """The limits, and the false alarms a week to be expected under them.

    Two ways lead to an alarm and share the budget: one window over `immediate`, or a window's length over `threshold`.
    """
    span, per_week = max(round(spec.window / hop), 1), WEEK_S / max(spec.window_s, float(hop * spec.period))
    chance = min(budget / per_week, _MOST_OFTEN)
    runs = np.split(scores, np.flatnonzero(first)[1:])
    peaks = _peaks(runs, span)
    lasting = [minimum_filter1d(run, span + 1, mode="nearest") for run in runs if len(run) > span]
    delayed = sum(map(len, lasting)) > len(scores) / 2
    tails = [Tail.fit(peaks), Tail.fit(_peaks(lasting, span))] if delayed else [Tail.fit(peaks)]
    provisional = len(peaks) * budget / per_week < _SHOWN
    # A short stretch of steady running holds too few of its rare upsets for the tail to show them.
    margin = _PROVISIONAL_MARGIN if provisional and delayed else 1.0
    levels = [margin * max(tail.level(chance / len(tails)), _LEAST_THRESHOLD) for tail in tails]
    if at_least:
        levels = np.maximum(
            levels, [at_least.immediate, at_least.threshold] if delayed else at_least.threshold
        ).tolist()
    threshold = min(levels)
    limits = Limits(
        threshold=threshold,
        deadband=float(np.clip(threshold - np.quantile(scores, 0.99), 0.1 * threshold, 0.25 * threshold)),
        immediate=levels[0],
        on_delay_s=spec.window_s if delayed else 0.0,
        off_delay_s=min(spec.window_s, float(2 * spec.stride * spec.period)),
        provisional=provisional,
    )
    return limits, per_week * sum(tail.chance(level) for tail, level in zip(tails, levels, strict=True))


def _peaks(runs: list[Floats], span: int) -> Floats:
    """The highest score in each window's length, since overlapping windows rise together."""
    return np.concatenate([np.maximum.reduceat(run, np.arange(0, len(run), span)) for run in runs])
