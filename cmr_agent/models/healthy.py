"""Healthy runs, scaled and cut into blocked folds."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run
from cmr_agent.models.arrays import Flags, Indices, Singles
from cmr_agent.models.scaling import Scaling

_BLOCKS_PER_FOLD = 4
_MOST_WINDOWS = 12_000
_VALUES_PER_CHUNK = 1 << 20


class Healthy:
    """The runs laid end to end, with the windows that calibration looks at.

    Windows are dealt to folds in long blocks, and nothing drawn for training without a fold
    shares a sample with that fold's windows.
    """

    def __init__(self, runs: Sequence[Run], spec: StageSpec, scaling: Scaling, folds: int = 3) -> None:
        self.runs, self.spec, self.folds = runs, spec, folds
        self.values = scaling.apply(np.concatenate([run.values for run in runs], axis=1))
        self._edges = np.cumsum([0, *map(len, runs)])
        self._possible = np.concatenate([np.arange(a, b - spec.window + 1) for a, b in self._spans()])
        self.hop = max(spec.window // 4, len(self._possible) // _MOST_WINDOWS, 1)
        self.starts = np.concatenate([self._starts_between(a, b) for a, b in self._spans()])
        self.run: Indices = np.searchsorted(self._edges, self.starts, "right") - 1
        self.first: Flags = np.diff(self.run, prepend=-1) > 0
        blocks = folds * int(np.clip(self.values.shape[1] // (8 * spec.window * folds), 1, _BLOCKS_PER_FOLD))
        self.fold: Indices = np.arange(len(self)) * blocks // len(self) % folds
        self._training = {fold: self._apart_from(fold) for fold in range(folds)}

    def __len__(self) -> int:
        return len(self.starts)

    def windows(self, starts: Indices) -> Singles:
        view = sliding_window_view(self.values, self.spec.window, axis=1).transpose(1, 0, 2)
        return np.ascontiguousarray(view[starts])

    def chunks(self, starts: Indices) -> Iterator[Singles]:
        size = windows_per_chunk(self.spec)
        return (self.windows(starts[first : first + size]) for first in range(0, len(starts), size))

    def draw(self, rng: np.random.Generator, size: int, without_fold: int | None = None) -> Singles:
        """Windows that start anywhere, shaped (window, channel, sample)."""
        starts = self._possible if without_fold is None else self._training[without_fold]
        return self.windows(rng.choice(starts, size))

    def time_of(self, window: int, sample: int) -> int:
        run = self.run[window]
        return self.runs[run].time_of(self.starts[window] - self._edges[run] + sample)

    def _spans(self) -> Iterator[tuple[int, int]]:
        return zip(self._edges[:-1].tolist(), self._edges[1:].tolist(), strict=True)

    def _starts_between(self, first: int, end: int) -> Indices:
        # The jitter keeps windows from locking on to one phase of a machine's cycle.
        starts = np.arange(first, end - self.spec.window + 1, self.hop)
        jitter = np.random.default_rng(first).integers(0, (self.hop + 1) // 2, len(starts))
        return np.minimum(starts + jitter * (starts > first), end - self.spec.window)

    def _apart_from(self, fold: int) -> Indices:
        held = np.concatenate([[-self.spec.window], self.starts[self.fold == fold], [self._edges[-1]]])
        after = np.searchsorted(held, self._possible)
        distance = np.minimum(held[after] - self._possible, self._possible - held[after - 1])
        return self._possible[distance >= self.spec.window]


def windows_per_chunk(spec: StageSpec) -> int:
    """How many windows are worked on at once, to bound memory."""
    return int(np.clip(_VALUES_PER_CHUNK // (len(spec.channels) * spec.window), 1, 256))
