"""Healthy data as plants and historians give it."""

from dataclasses import replace

import numpy as np

from cmr_agent.domain.benchmark import HEALTHY
from cmr_agent.domain.windows import Run


def plant_run(plant, stage, seconds):
    frame = plant.advance(seconds)[stage]
    return Run(frame.values.astype(np.float32), frame.start, frame.end)


def compressed(run, lines=True, tolerance=0.01):
    """Rounded to three or four digits, then thinned to within a share of each tag's range."""
    rows = []
    for values in run.values.astype(float):
        values = values.round(2 - int(np.log10(np.ptp(values)) // 1))
        rows.append((_swinging_door if lines else _deadband)(values.tolist(), tolerance * np.ptp(values)))
    return replace(run, values=np.array(rows, np.float32))


def _swinging_door(values, tolerance):
    kept, low, high = [0], -np.inf, np.inf
    for place in range(1, len(values)):
        if not low <= (values[place] - values[kept[-1]]) / (place - kept[-1]) <= high:
            kept.append(place - 1)
            low, high = -np.inf, np.inf
        rise, length = values[place] - values[kept[-1]], place - kept[-1]
        low, high = max(low, (rise - tolerance) / length), min(high, (rise + tolerance) / length)
    kept.append(len(values) - 1)
    return np.interp(np.arange(len(values)), kept, np.take(values, kept))


def _deadband(values, tolerance):
    held = values[:1]
    for value in values[1:]:
        held.append(value if abs(value - held[-1]) > tolerance else held[-1])
    return held


def spliced(split, spec, share, seed=0):
    """The healthy runs with about this share of their rows overwritten by faulty ones from the tests."""
    rng = np.random.default_rng(seed)
    runs = [replace(run, values=run.values.copy()) for run in split.healthy]
    left, length = share * sum(map(len, runs)), min(3 * spec.window, *map(len, runs))
    while left > 0:
        trial, run = split.trials[rng.integers(len(split.trials))], runs[rng.integers(len(runs))]
        source, target = rng.integers(len(trial.run) - length + 1), rng.integers(len(run) - length + 1)
        if (trial.faults[source : source + length] != HEALTHY).all():
            run.values[:, target : target + length] = trial.run.values[:, source : source + length]
            left -= length
    return runs
