"""Each channel's healthy scale, noise floor and range."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run
from cmr_agent.models.arrays import Flags, Floats, Singles

_MOST_STATES = 8
_LEAST_NOISE = 0.01  # of a channel's spread: no relation is trusted more finely
_FAR = 1e3  # scaled values are cut off here, so that a wild reading cannot overflow a score
_RANGE_MARGIN = 0.1


@dataclass(frozen=True)
class Scaling:
    """An entry per channel. `floor`, `low`, `high` and `states` are in scaled units."""

    mean: Singles
    scale: Singles
    floor: Singles
    low: Singles
    high: Singles
    states: Singles  # (channel, state): the values of a channel that takes only a few, padded with NaN

    @classmethod
    def fit(cls, runs: Sequence[Run], spec: StageSpec) -> Self:
        rows = [_describe(np.concatenate([run.values[row] for run in runs])) for row in range(len(spec.channels))]
        return cls(*(np.array(column, np.float32) for column in zip(*rows, strict=True)))

    @property
    def constant(self) -> Flags:
        return self.low == self.high

    def apply(self, values: Floats) -> Singles:
        """Scales an array shaped (..., channel, sample)."""
        with np.errstate(over="ignore"):
            scaled: Singles = np.subtract(values, self.mean[:, None], dtype=np.float32, order="C")
            scaled /= self.scale[:, None]
        return np.clip(scaled, -_FAR, _FAR, out=scaled)

    def outside(self, scaled: Singles) -> Flags:
        """Which channels of each window leave their healthy range."""
        margin = np.maximum(_RANGE_MARGIN * (self.high - self.low), 3 * self.floor)
        return (scaled.min(-1) < self.low - margin) | (scaled.max(-1) > self.high + margin)

    def widened(self, scaled: Singles) -> Self:
        """With ranges that also cover further healthy values, shaped (channel, sample)."""
        return replace(self, low=np.minimum(self.low, scaled.min(1)), high=np.maximum(self.high, scaled.max(1)))


def _describe(values: Singles) -> tuple[float, float, float, float, float, Floats]:
    levels = np.unique(values).astype(np.float64)
    mean, spread = float(np.float32(values.mean(dtype=np.float64))), float(values.std(dtype=np.float64))
    # A rarely used actuator has a tiny spread, and its ordinary state would otherwise be far out.
    scale = max(spread, (levels[-1] - levels[0]) / 10) if len(levels) > 1 else abs(mean) or 1.0
    states = np.full(_MOST_STATES, np.nan)
    if len(levels) <= _MOST_STATES:
        states[: len(levels)] = (levels - mean) / scale
    step = float(np.diff(levels).min()) if len(levels) > 2 else 0.0
    floor = max(_LEAST_NOISE, 0.3 * step / scale, 1e-3 * abs(mean) / scale)
    return mean, scale, floor, (levels[0] - mean) / scale, (levels[-1] - mean) / scale, states
