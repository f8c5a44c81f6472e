"""What each feature is in healthy running, given what the causes are doing.

Healthy windows are summed into a bounded number of operating points. A new window is compared with
those whose causes are most like its own, so one mode's quirks are not held against another.
"""

from dataclasses import dataclass, replace

import numpy as np

from cmr_agent.models.arrays import Floats, Indices, Singles

_NEIGHBOURS = 32  # windows
_PRIOR = 8  # windows' worth of trust in a feature's spread over all modes
_MOST_VALUES = 60_000
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Modes:
    points: Singles  # (point, key)
    counts: Singles
    sums: Singles  # (point, feature), about `centre`
    squares: Singles
    # Per feature:
    centre: Singles
    trust: Singles  # how much of the neighbours' mean carries over to a new window
    variance: Singles  # left over, in all modes together
    gain: Singles  # brings held-out windows to unit variance
    floor: Singles
    reach: float  # the squared distance beyond which causes are unfamiliar

    def expect(self, keys: Singles) -> tuple[Floats, Floats, Floats]:
        """Each feature's mean and variance, and the squared distance to the nearest point."""
        mean, variance, count, distance = self._nearby(keys)
        local = (count * variance + _PRIOR * self.variance) / (count + _PRIOR)
        return self.centre + self.trust * mean, self.gain * np.sqrt(local * self.variance) + 1e-9, distance

    def _nearby(self, keys: Singles) -> tuple[Floats, Floats, Floats, Floats]:
        distances = _squared_distances(keys, self.points)
        order = distances.argsort(1)
        ranked = np.take_along_axis(distances, order, 1)
        enough = (self.counts[order].cumsum(1) < _NEIGHBOURS).sum(1, keepdims=True).clip(max=len(self.points) - 1)
        nearest, radius = ranked[:, :1], np.take_along_axis(ranked, enough, 1)
        # Weights fall smoothly to zero, so a rounding error cannot swap a neighbour and move the score.
        weights = np.maximum(1 - (distances - nearest) / (radius - nearest + 1e-3), 0).astype(np.float32)
        count = weights @ self.counts[:, None]
        mean = weights @ self.sums / count
        return mean, np.maximum(weights @ self.squares / count - np.square(mean), 0), count, nearest[:, 0]


def fit_modes(keys: Singles, values: Singles, floors: Singles, fold: Indices, folds: int) -> tuple[Modes, list[Modes]]:
    """The modes of all the windows, and of all but each fold's."""
    points = keys[spread_out(keys, int(np.clip(_MOST_VALUES // values.shape[1], 32, 256)))]
    nearest = nearest_point(keys, points)
    centre = np.median(values, 0)
    centred = values - centre
    ones = np.ones_like(centre)

    def summed(rows: Indices) -> Modes:
        members = (nearest[rows] == np.unique(nearest[rows])[:, None]).astype(np.float32)
        sums, squares = members @ centred[rows], members @ np.square(centred[rows])
        return Modes(points[np.unique(nearest[rows])], members.sum(1), sums, squares, centre, ones, ones, ones, ones, 0)

    others = [summed(np.flatnonzero(fold != each)) for each in range(folds)]
    mean, variance = np.empty((2, *values.shape), np.float32)
    count, distance = np.empty((len(keys), 1), np.float32), np.empty(len(keys))
    for each, modes in enumerate(others):
        rows = np.flatnonzero(fold == each)
        mean[rows], variance[rows], count[rows], distance[rows] = modes._nearby(keys[rows])
    tamed = _tamed(centred)
    trust = np.clip((tamed * _tamed(mean)).sum(0) / (np.square(_tamed(mean)).sum(0) + 1e-12), 0, 1)
    errors = _tamed(np.square(centred - trust * mean))
    overall = errors.mean(0) + 1e-12
    local = np.sqrt((count * variance + _PRIOR * overall) / (count + _PRIOR) * overall)
    shared = {
        "trust": trust,
        "variance": overall,
        "gain": (errors / local).mean(0),
        "floor": floors.mean(0),
        "reach": 2 * float(distance.max()) + 0.25,
    }
    return replace(summed(np.arange(len(keys))), **shared), [replace(modes, **shared) for modes in others]


def spread_out(keys: Singles, most: int) -> Indices:
    """Rows chosen one by one as the farthest from those before, so that a rare mode is among the first."""
    chosen, distance = [0], np.full(len(keys), np.inf, np.float32)
    while len(chosen) < most:
        away = keys - keys[chosen[-1]]
        np.minimum(distance, np.vecdot(away, away), out=distance)
        if distance.max() < 1e-4:
            break
        chosen.append(int(distance.argmax()))
    return np.array(chosen)


def nearest_point(keys: Singles, points: Singles) -> Indices:
    return np.concatenate([_squared_distances(keys[rows], points).argmin(1) for rows in _slices(len(keys))])


def _tamed(values: Singles) -> Singles:
    """With each column's wildest hundredth pulled in."""
    low, high = np.quantile(values, [0.005, 0.995], axis=0, method="nearest")
    return np.clip(values, low, high)


def _squared_distances(keys: Singles, points: Singles) -> Floats:
    left, right = keys.astype(np.float64), points.astype(np.float64)
    distances: Floats = np.vecdot(left, left)[:, None] + np.vecdot(right, right) - 2 * left @ right.T
    return distances


def _slices(count: int) -> list[slice]:
    return [slice(first, first + _ROWS_AT_ONCE) for first in range(0, count, _ROWS_AT_ONCE)]
