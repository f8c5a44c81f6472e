"""The ZeMA hydraulic rig (UCI 447): pump leakage, from motor power and pressure at 100 Hz."""

import warnings
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cmr_agent.adapters.datasets.common import run_at
from cmr_agent.domain.benchmark import HEALTHY, Benchmark, Split, Trial
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windowing import stretches

SPEC = StageSpec("ZeMA", ("EPS1",), ("PS1",), Fraction(1, 100), window=6000, stride=6000)

_LEAK, _UNSETTLED = 2, 4  # columns of profile.txt
_WEAK_LEAK = 1
_TRAINING_SHARE = 415 / 489  # of the stable cycles with a sound pump


def load(folder: Path) -> Benchmark:
    profile = _table(folder / "profile.txt", 5).astype(int)
    signals = [_table(folder / f"{tag}.txt", SPEC.window) for tag in SPEC.channels]
    for tag, signal in zip(SPEC.channels, signals, strict=True):
        if len(signal) != len(profile):
            raise UserError(f"{folder}: {tag}.txt has {len(signal)} cycles and profile.txt has {len(profile)}.")
    cycles = [run_at(row * SPEC.window, values, SPEC.period) for row, values in enumerate(np.stack(signals, axis=1))]
    stable, leak = profile[:, _UNSETTLED] == 0, profile[:, _LEAK]
    training = _for_training(stable & (leak == HEALTHY), folder)
    split = Split(
        [cycles[row] for row in np.flatnonzero(training)],
        [Trial.throughout(cycles[row], leak[row]) for row in np.flatnonzero(stable & ~training)],
    )
    return Benchmark(SPEC.name, SPEC, [split], "segment", {"weak leak": [_WEAK_LEAK]}, preset="zema")


def _for_training(healthy: NDArray[np.bool_], folder: Path) -> NDArray[np.bool_]:
    """Holds out whole blocks of successive cycles, since neighbours are near copies of each other."""
    blocks, training = stretches(healthy), healthy.copy()
    spare = round(int(healthy.sum()) * (1 - _TRAINING_SHARE))
    for first, end in np.random.default_rng(0).permutation(blocks):
        if end - first <= spare:
            training[first:end], spare = False, spare - (end - first)
    if training.sum() == healthy.sum():
        raise UserError(
            f"{folder} has too few separate blocks of healthy cycles to hold one out. Use the whole data set."
        )
    return training


def _table(path: Path, columns: int) -> NDArray[np.float32]:
    try:
        with path.open() as file, warnings.catch_warnings(action="ignore"):  # an empty file gets our own message
            table = np.loadtxt(file, np.float32, ndmin=2)
    except ValueError as error:
        raise UserError(f"{path} is not a table of numbers: {str(error).partition(';')[0]}") from None
    if table.shape[1] != columns or not np.isfinite(table).all():
        raise UserError(
            f"{path} must have {columns} finite numbers in each row, as published; it has {table.shape[1]}."
        )
    return table
