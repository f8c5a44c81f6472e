"""Each channel's healthy scale, range and noise floor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run
from cmr_agent.models.arrays import Flags, Floats, Singles

_LEAST_NOISE = 0.01  # of a channel's spread: no relation is trusted more finely
_STILL_EFFECT, _STILL_CAUSE = 0.05, 0.003  # floors, as a share of its value, for a channel that never moved
_ROUNDING = 0.3  # the error of a rounded value, in steps
_FAR = 1e3  # scaled values are cut off here, so that a wild reading cannot overflow a score
_RANGE_MARGIN = 0.1


@dataclass(frozen=True)
class Scaling:
    """An entry per channel. `floor`, `low` and `high` are in scaled units."""

    mean: Singles
    scale: Singles
    floor: Singles
    low: Singles
    high: Singles

    @classmethod
    def fit(cls, runs: Sequence[Run], spec: StageSpec) -> Self:
        rows = [
            _describe(np.concatenate([run.values[row] for run in runs]), tag in spec.effects)
            for row, tag in enumerate(spec.channels)
        ]
        return cls(*(np.array(column, np.float32) for column in zip(*rows, strict=True)))

    @property
    def constant(self) -> Flags:
        return np.equal(self.low, self.high)

    def apply(self, values: Floats) -> Singles:
        """Scales an array shaped (..., channel, sample)."""
        with np.errstate(over="ignore"):
            scaled: Singles = np.subtract(values, self.mean[:, None], dtype=np.float32, order="C")
            scaled /= self.scale[:, None]
        return np.clip(scaled, -_FAR, _FAR, out=scaled)

    def floors(self, scaled: Singles) -> Singles:
        """Each window's noise floors, raised for channels that arrive rounded to a few decimals."""
        some = scaled[..., :: max(scaled.shape[-1] // 16, 1)].astype(np.float64)
        values = some * self.scale[:, None] + self.mean[:, None]
        # No coarser than three significant digits, so that a sensor stuck on a round number gains nothing.
        coarsest = 10 ** np.floor(np.log10(np.maximum(np.abs(self.mean), self.scale), dtype=np.float64) - 2)
        steps = np.outer([1, 0.1, 0.01], coarsest)[:, None]
        counts = values / steps[..., None]
        rounded = np.abs(counts - counts.round()).max(-1) < 0.02
        raised = (rounded * np.minimum(_ROUNDING * steps / self.scale, 1)).max(0)
        floors: Singles = np.maximum(self.floor, raised, dtype=np.float32)
        return floors

    def outside(self, scaled: Singles, floors: Singles) -> Flags:
        """Which channels of each window leave their healthy range."""
        margin = np.maximum(_RANGE_MARGIN * (self.high - self.low), 3 * floors)
        outside: Flags = (scaled.min(-1) < self.low - margin) | (scaled.max(-1) > self.high + margin)
        return outside

    def widened(self, scaled: Singles) -> Self:
        """With ranges that also cover further healthy values, shaped (channel, sample)."""
        return replace(self, low=np.minimum(self.low, scaled.min(1)), high=np.maximum(self.high, scaled.max(1)))


def _describe(values: Singles, effect: bool) -> tuple[float, float, float, float, float]:
    levels = np.unique(values).astype(np.float64)
    if len(levels) == 1:
        return levels[0], abs(levels[0]) or 1.0, _STILL_EFFECT if effect else _STILL_CAUSE, 0.0, 0.0
    mean = float(np.float32(values.mean(dtype=np.float64)))
    # A rarely used actuator has a tiny spread, and its other state would otherwise be far out.
    scale = max(float(values.std(dtype=np.float64)), (levels[-1] - levels[0]) / 10, 1e-30)
    step = float(np.diff(levels).min()) if len(levels) > 2 else 0.0
    floor = max(_LEAST_NOISE, _ROUNDING * step / scale, _compression(values, step, effect) / scale)
    return mean, scale, floor, (levels[0] - mean) / scale, (levels[-1] - mean) / scale


def _compression(values: Singles, step: float, effect: bool) -> float:
    """The noise that a historian may have hidden by keeping only some samples, and holding or joining them."""
    series = values[:200_000].astype(np.float64)
    levels, counts = np.unique(series, return_counts=True)
    # Resting at a stop, or at zero with the pump off, is not compression.
    moving = ~np.isin(series, levels[counts > 0.15 * len(series)])
    if len(levels) < 12 or moving.sum() < 100:
        return 0.0
    changes = np.abs(np.diff(series))[moving[1:] & moving[:-1]]
    jumps = changes[changes > 0]
    if 20 <= len(jumps) < 0.5 * len(changes):
        # Commands move in steps of any size by nature, so only their least says anything.
        held = float(np.quantile(jumps, 0.05) if effect else jumps.min())
        if held > 1.5 * step:
            return 0.5 * held
    bends = np.abs(np.diff(series, 2)) > max(2.1 * step, 1e-6 * float(np.abs(series).max()))
    kept = np.flatnonzero(bends) + 1
    sloping = np.diff(series)[1:][~bends & moving[1:-1]] != 0
    if bends[moving[1:-1]].mean() > 0.6 or len(kept) < 20 or sloping.mean() < 0.1:
        return 0.0
    before, here, after = kept[:-2], kept[1:-1], kept[2:]
    line = series[before] + (series[after] - series[before]) * (here - before) / (after - before)
    # A sample is kept when it lies further from the line than the historian's tolerance.
    return 0.5 * float(np.quantile(np.abs(series[here] - line), 0.2))
