"""Six classic baselines, on z-scored windows shaped (window, channel, sample)."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestNeighbors

from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run
from cmr_agent.models.arrays import Floats
from cmr_agent.models.evaluation.windows import all_windows, batches

_Scorer = Callable[[Floats], Floats]

_MOST_VALUES = 2**26  # healthy windows beyond this are thinned evenly


def classic_scores(healthy: Sequence[Run], tested: Sequence[Run], spec: StageSpec) -> dict[str, Floats]:
    samples = np.hstack([run.values for run in healthy])
    mean = samples.mean(axis=1, keepdims=True, dtype=np.float64).astype(np.float32)
    spread = samples.std(axis=1, keepdims=True, ddof=1, dtype=np.float64).astype(np.float32)
    spread[spread == 0] = 1
    windows = all_windows(healthy, spec)
    known = (np.stack(windows[:: 1 + len(windows) * windows[0].size // _MOST_VALUES]) - mean) / spread
    scorers = {name: fit(known, spec) for name, fit in _BASELINES.items()}
    parts = [[score((batch - mean) / spread) for score in scorers.values()] for batch in batches(tested, spec)]
    return dict(zip(scorers, np.hstack(parts), strict=True))


def _flat(windows: Floats) -> Floats:
    return windows.reshape(len(windows), -1)


def _moments(windows: Floats) -> Floats:
    """In float64, or a forest would split on the rounding error in a constant channel's spread."""
    return np.hstack([windows.mean(axis=2, dtype=np.float64), windows.std(axis=2, dtype=np.float64)])


def _limit_check(known: Floats, spec: StageSpec) -> _Scorer:
    return lambda windows: np.abs(_flat(windows)).max(axis=1)


def _pca_residual(known: Floats, spec: StageSpec) -> _Scorer:
    pca = PCA(0.95, svd_solver="full").fit(_flat(known))
    return lambda windows: np.square(pca.inverse_transform(pca.transform(_flat(windows))) - _flat(windows)).mean(axis=1)


def _isolation_forest(known: Floats, spec: StageSpec) -> _Scorer:
    forest = IsolationForest(random_state=0).fit(_moments(known))
    return lambda windows: -forest.score_samples(_moments(windows))


def _raw_neighbours(known: Floats, spec: StageSpec) -> _Scorer:
    neighbours = NearestNeighbors(n_neighbors=5).fit(_flat(known))
    return lambda windows: neighbours.kneighbors(_flat(windows))[0].mean(axis=1)


def _hotelling(known: Floats, spec: StageSpec) -> _Scorer:
    covariance = LedoitWolf().fit(_moments(known))
    return lambda windows: covariance.mahalanobis(_moments(windows))


def _linear_residual(known: Floats, spec: StageSpec) -> _Scorer:
    def causes_and_effects(windows: Floats) -> tuple[Floats, Floats]:
        rows = windows.transpose(0, 2, 1).reshape(-1, windows.shape[1])
        return np.delete(rows, spec.effect_rows, axis=1), rows[:, spec.effect_rows]

    def residuals(windows: Floats) -> Floats:
        causes, effects = causes_and_effects(windows)
        return np.asarray(effects - ridge.predict(causes).reshape(effects.shape))

    ridge = Ridge().fit(*causes_and_effects(known))
    covariance = LedoitWolf().fit(residuals(known))
    return lambda windows: covariance.mahalanobis(residuals(windows)).reshape(len(windows), -1).mean(axis=1)


_BASELINES = {
    "limit check": _limit_check,
    "PCA residual": _pca_residual,
    "isolation forest": _isolation_forest,
    "kNN on raw windows": _raw_neighbours,
    "Hotelling on moments": _hotelling,
    "linear residual": _linear_residual,
}
