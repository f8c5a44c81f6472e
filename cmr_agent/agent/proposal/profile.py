"""What samples say about each tag, and about which tags move which."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_MOST_STATES = 8
_LAGS = (0, 1, 2, 4, 8, 16, 32)
_SPANS = (1, 8)
_DEPENDENCE_CELLS = 1_000_000


@dataclass(frozen=True, slots=True)
class Profile:
    present: float
    low: float
    high: float
    distinct: int
    whole: bool  # only whole numbers
    moving: float  # the share of samples that differ from the one before
    jumpy: bool  # it moves in single jumps, each a good part of its spread
    rising: bool

    @classmethod
    def of(cls, values: NDArray[np.float64], slots: int) -> Profile:
        known = values[np.isfinite(values)]
        if not len(known):
            return cls(0, np.nan, np.nan, 0, False, 0, False, False)
        moves = np.diff(known)
        real = moves[moves != 0]
        running_on = np.count_nonzero((moves[1:] != 0) & (moves[:-1] != 0))
        return cls(
            present=len(known) / slots,
            low=float(known.min()),
            high=float(known.max()),
            distinct=len(np.unique(known)),
            whole=bool((known == known.round()).all()),
            moving=len(real) / max(len(moves), 1),
            jumpy=bool(5 * running_on < len(real) and np.median(np.abs(real)) > 0.3 * known.std()),
            rising=len(real) >= 30 and bool((real > 0).all()),
        )

    @property
    def has_states(self) -> bool:
        return self.distinct == 2 or (self.whole and 1 < self.distinct <= _MOST_STATES and self.moving < 0.3)

    @property
    def steps(self) -> bool:
        """It is set and then left alone, as a set point is."""
        return 0 < self.moving < 0.1 and self.jumpy


@dataclass(frozen=True, slots=True)
class Dependence:
    """Tables are (leader, follower)."""

    strength: NDArray[np.float32]  # the best correlation at any lag, less what chance would give
    lag: NDArray[np.intp]
    lead: NDArray[np.float32]  # how much of the follower's next move the leader's value foretells


def dependence(values: NDArray[np.float64]) -> Dependence:
    """Correlates moves rather than levels, which any two slow signals share. NaN parts the recordings."""
    values = values[:, : max(_DEPENDENCE_CELLS // len(values), 4000)]
    count = values.shape[1]
    levels = _standard(values)
    strength, lags = np.zeros((len(values), len(values)), np.float32), np.zeros((len(values), len(values)), np.intp)
    for span in (each for each in _SPANS if 8 * each < count):
        moves = _standard(np.pad(values[:, span:] - values[:, :-span], ((0, 0), (span, 0)), constant_values=np.nan))
        for lag in (each for each in _LAGS if 8 * each < count):
            for leaders in (levels, moves):
                found = np.abs(leaders[:, : count - lag] @ moves[:, lag:].T) / count - 3 * (span / count) ** 0.5
                lags[found > strength] = lag
                strength = np.maximum(strength, found)
    return Dependence(strength, lags, _foretold(levels))


def memory(values: NDArray[np.float64]) -> int:
    """After how many samples a typical one of these tags has half forgotten its value."""
    levels, lag = _standard(values), 1
    while 8 * lag < levels.shape[1] and np.median((levels[:, lag:] * levels[:, :-lag]).mean(axis=1)) > 0.5:
        lag *= 2
    return lag


def _foretold(levels: NDArray[np.float32]) -> NDArray[np.float32]:
    """The partial correlation of one tag's value with another's next, given that other's own value."""
    now, following = levels[:, :-1], levels[:, 1:]
    same, ahead = now @ now.T / now.shape[1], now @ following.T / now.shape[1]
    own = np.diag(ahead)
    partial = np.abs(ahead - same * own) / np.sqrt(np.maximum((1 - same**2) * (1 - own**2), 1e-6))
    np.fill_diagonal(partial, 0)
    return np.minimum(partial, 1).astype(np.float32)  # type: ignore[no-any-return]


def _standard(values: NDArray[np.float64]) -> NDArray[np.float32]:
    known = np.isfinite(values)
    counts = np.maximum(known.sum(axis=1, keepdims=True), 1)
    centred = np.where(known, values - np.nansum(values, axis=1, keepdims=True) / counts, 0)
    return (centred / np.maximum(centred.std(axis=1, keepdims=True), 1e-30)).astype(np.float32)
