"""Healthy runs, scaled and cut into blocked folds."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cmr_agent.domain.detector_settings import samples_needed
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.time import spoken
from cmr_agent.domain.windows import Run
from cmr_agent.models.arrays import Flags, Indices, Singles
from cmr_agent.models.scaling import Scaling

_BLOCKS_PER_FOLD = 4
_MOST_WINDOWS = 12_000
_ROTATED_SHARE = 0.33
_VALUES_PER_CHUNK = 1 << 20


class Healthy:
    """The runs laid end to end, with the windows that calibration looks at.

    Windows are dealt to folds in long blocks, and nothing drawn for training without a fold
    shares a sample with that fold's windows. Recordings that all start at one phase of a machine's
    cycle are also shown rotated, because live windows start anywhere in it.
    """

    def __init__(self, runs: Sequence[Run], spec: StageSpec, scaling: Scaling, folds: int = 3) -> None:
        self.runs, self.spec, self.folds = runs, spec, folds
        self.values = scaling.apply(np.concatenate([run.values for run in runs], axis=1))
        self._edges = np.cumsum([0, *map(len, runs)])
        self._possible = np.concatenate([np.arange(a, b - spec.window + 1) for a, b in self._spans()])
        self.hop = max(spec.window // 4, len(self._possible) // _MOST_WINDOWS, 1)
        starts = np.concatenate([self._starts_between(a, b) for a, b in self._spans()])
        blocks = folds * int(np.clip(self.values.shape[1] // (8 * spec.window * folds), 1, _BLOCKS_PER_FOLD))
        fold = np.arange(len(starts)) * blocks // len(starts) % folds
        self.recorded = len(starts)  # any windows after these are rotated copies
        self._rotate = spec.trigger is None and self._phase_locked()
        copied = slice(None, None, 2) if self._rotate else slice(0)
        self.starts: Indices = np.concatenate([starts, starts[copied]])
        self.fold: Indices = np.concatenate([fold, fold[copied]])
        self._turns = np.random.default_rng(0).integers(spec.window, size=len(self))
        self._turns[: self.recorded] = 0
        self.run: Indices = np.searchsorted(self._edges, self.starts, "right") - 1
        self.first: Flags = (np.diff(self.run, prepend=-1) != 0) | (np.arange(len(self)) >= self.recorded)
        self._training = {each: self._apart_from(starts[fold == each]) for each in range(folds)}

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def hop_s(self) -> float:
        return float(self.hop * self.spec.period)

    def windows(self, rows: Indices) -> Singles:
        """Shaped (window, channel, sample)."""
        return self._cut(self.starts[rows], self._turns[rows])

    def chunks(self, starts: Indices) -> Iterator[Singles]:
        """The windows as recorded at these samples, a bounded number at a time."""
        return (self._cut(part, np.zeros_like(part)) for part in self.split(starts))

    def split(self, rows: Indices) -> list[Indices]:
        size = windows_per_chunk(self.spec)
        return np.split(rows, range(size, len(rows), size))

    def some(self, most: int, fold: int | None = None) -> Indices:
        """Evenly spread rows, fewer if windows are large."""
        rows = np.arange(len(self)) if fold is None else np.flatnonzero(self.fold == fold)
        return rows[:: -(-len(rows) // min(most, max(windows_per_chunk(self.spec), 8)))]

    def draw(self, rng: np.random.Generator, size: int, without_fold: int | None = None) -> Singles:
        """Windows that start anywhere."""
        starts = self._possible if without_fold is None else self._training[without_fold]
        turns = rng.integers(self.spec.window, size=size) * (rng.random(size) < self._rotate * _ROTATED_SHARE)
        return self._cut(rng.choice(starts, size), turns)

    def _cut(self, starts: Indices, turns: Indices) -> Singles:
        windows: Singles = sliding_window_view(self.values, self.spec.window, axis=1).transpose(1, 0, 2)[starts]
        for row in np.flatnonzero(turns):
            windows[row] = np.roll(windows[row], turns[row], 1)
        return np.ascontiguousarray(windows)

    def _phase_locked(self) -> bool:
        if np.median(np.diff(self._edges)) >= 1.25 * self.spec.window:
            return False
        firsts = self._edges[: -1 : -(-len(self.runs) // 64)]
        shapes = self._cut(firsts, np.zeros_like(firsts))
        shapes -= shapes.mean(2, keepdims=True)
        return bool(np.square(shapes.mean(0)).mean() > 0.5 * np.square(shapes).mean())

    def time_of(self, window: int, sample: int) -> int:
        run = self.run[window]
        return self.runs[int(run)].time_of(self.starts[window] - self._edges[run] + sample)

    def _spans(self) -> Iterator[tuple[int, int]]:
        return zip(self._edges[:-1].tolist(), self._edges[1:].tolist(), strict=True)

    def _starts_between(self, first: int, end: int) -> Indices:
        # The jitter keeps windows from locking on to one phase of a machine's cycle.
        starts = np.arange(first, end - self.spec.window + 1, self.hop)
        jitter = np.random.default_rng(first).integers(0, (self.hop + 1) // 2, len(starts))
        moved: Indices = np.minimum(starts + jitter * (starts > first), end - self.spec.window)
        return moved

    def _apart_from(self, starts: Indices) -> Indices:
        held = np.concatenate([[-self.spec.window], starts, [self._edges[-1]]])
        after = np.searchsorted(held, self._possible)
        distance = np.minimum(held[after] - self._possible, self._possible - held[after - 1])
        apart: Indices = self._possible[distance >= self.spec.window]
        return apart


def windows_per_chunk(spec: StageSpec) -> int:
    """How many windows are worked on at once, to bound memory."""
    return int(np.clip(_VALUES_PER_CHUNK // (len(spec.channels) * spec.window), 1, 256))


def usable(runs: Sequence[Run], spec: StageSpec) -> list[Run]:
    """The runs that hold a window, if there are enough of them."""
    runs = [run for run in runs if len(run) >= spec.window]
    for run in runs:
        if not (finite := np.isfinite(run.values).all(1)).all():
            raise UserError(f"{spec.channels[finite.argmin()]} has missing or infinite values in the healthy data")
    have, need = sum(map(len, runs)), samples_needed(spec)
    if have < need:
        raise UserError(
            f"too little healthy data for stage {spec.name}: {have:,} samples in unbroken runs of at least one window "
            f"({spec.window}), and it needs {need:,} ({spoken(float(need * spec.period))}); "
            "give a longer period or choose a shorter window"
        )
    return runs
