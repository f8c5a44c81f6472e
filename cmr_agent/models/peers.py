"""Each tag predicted from all the others and from the recent past, its own included."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from cmr_agent.models.arrays import Flags, Floats, Singles

_STEPS = 32
_LAGS = 2
_RIDGE = 1e-3


def step_length(window: int) -> int:
    """Samples averaged into one step."""
    return -(-window // _STEPS)


def fit_peers(windows: Iterable[Singles], floor: Singles, used: Flags, scored: int) -> Singles:
    """Weights shaped (scored tag, lag, channel) that turn steps into surprises of unit variance.

    They are rows of the inverse covariance, which holds every tag's regression on the rest at once.
    """
    rows = np.concatenate([_lagged(chunk).transpose(0, 2, 1) for chunk in windows], dtype=np.float64)
    rows = rows.reshape(-1, rows.shape[2])
    lags = rows.shape[1] // len(floor)
    covariance = np.cov((rows * np.tile(used, lags)).T)
    precision = np.linalg.inv(covariance + np.diag(np.tile(floor, lags) ** 2 + _RIDGE * covariance.diagonal()))
    weights: Floats = precision[:scored] / np.sqrt(precision.diagonal()[:scored, None])
    return (weights.reshape(scored, lags, -1) * used[:scored, None, None]).astype(np.float32)


class Peers:
    def __init__(self, weights: Singles) -> None:
        self.weights = weights

    @cached_property
    def steady_gain(self) -> Singles:
        """How much of each channel's variance reaches each tag's surprise if it lasts, shaped (channel, tag)."""
        gain: Singles = np.square(self.weights.sum(1)).T
        return gain

    @cached_property
    def noise_gain(self) -> Singles:
        """The same for variance that is new at every step."""
        gain: Singles = np.square(self.weights).sum(1).T
        return gain

    def surprises(self, windows: Singles) -> Singles:
        """Shaped (window, scored tag, step)."""
        return self.weights.reshape(len(self.weights), -1) @ _lagged(windows)

    def departures(self, surprises: Floats) -> Floats:
        """How far each tag has strayed from the course that it would have taken with no surprises."""
        own = np.einsum("ili->li", self.weights[:, :, : len(self.weights)])
        now, lags = np.where(own[0] > 0, own[0], 1), len(own) - 1
        # Poles kept inside the unit circle: a departure may last, but not grow by itself.
        older = np.clip(-own[2] / now, -0.98, 0.98) if lags > 1 else 0
        newer = np.clip(-own[1] / now, older - 1, 1 - older)
        course = np.zeros((surprises.shape[2] + 2, *surprises.shape[:2]), np.float32)
        course[2:] = (surprises / now[:, None]).transpose(2, 0, 1)
        for step in range(3, len(course)):
            course[step] += newer * course[step - 1] + older * course[step - 2]
        return course[2 - lags :].transpose(1, 2, 0)


def _lagged(windows: Singles) -> Singles:
    length = step_length(windows.shape[2])
    whole = windows[..., windows.shape[2] % length :]
    steps = whole.reshape(*whole.shape[:2], -1, length) @ np.full(length, 1 / length, np.float32)
    count, lags = steps.shape[2], min(_LAGS, steps.shape[2] // 4)
    return np.concatenate([steps[..., lags - lag : count - lag] for lag in range(lags + 1)], 1)
