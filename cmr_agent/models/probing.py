"""Tries a fitted model on healthy windows: what drives each effect, and the smallest faults that it would catch."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from cmr_agent.models.arrays import Floats, Singles
from cmr_agent.models.faults import Kind, distort
from cmr_agent.models.healthy import Healthy
from cmr_agent.models.learning import linearly_explained
from cmr_agent.models.model import Calibration
from cmr_agent.models.reader import Reader
from cmr_agent.models.report import EffectReport
from cmr_agent.models.scorer import Comparer, fused

_SIZES = 2.0 ** np.arange(-8, 7.5, 0.5)  # in the effect's standard deviations


def describe_effects(
    reader: Reader, healthy: Healthy, calibration: Calibration, threshold: float
) -> tuple[EffectReport, ...]:
    learned, spec = reader.learned, healthy.spec
    comparer = Comparer(learned, calibration.modes, calibration.bank.published.get("knn"))
    windows = healthy.windows(healthy.some(9))
    forecast, _ = reader.networks.run(windows)

    def caught(row: int, kind: Kind, size: float) -> bool:
        faulty = windows.copy()
        faulty[:, row] = distort(windows[:, row], kind, size, np.random.default_rng(0))
        reading = reader.read(faulty) if learned.published else reader.compare(faulty, forecast, {})
        return bool(np.median(fused(comparer.terms(reading.features), calibration.tails)) > threshold)

    def smallest(row: int, kind: Kind, sizes: Floats, unit: float) -> float | None:
        size = _bisect(sizes, lambda size: caught(row, kind, size))
        return size and size * unit

    explained, linear, drivers = (
        _explained(reader, healthy),
        linearly_explained(learned.forecasters),
        _drivers(reader, healthy),
    )
    lags, scales = np.unique(np.geomspace(1, spec.window // 2, 15).round()), learned.scaling.scale.tolist()
    return tuple(
        EffectReport(
            tag=spec.scored[row],
            explained=float(explained[effect]),
            linear=float(linear[effect]),
            depends_on=drivers[effect],
            offset=smallest(row, "offset", _SIZES, scales[row]),
            drift=smallest(row, "drift", _SIZES, scales[row] * 3600 / spec.window_s),
            lag_s=smallest(row, "lag", lags, float(spec.period)),
        )
        for effect, row in enumerate(range(len(spec.causes), len(spec.scored)))
    )


def _bisect(sizes: Floats, enough: Callable[[float], bool]) -> float | None:
    place = bisect_left(sizes.tolist(), True, key=enough)
    return float(sizes[place]) if place < len(sizes) else None


def _explained(reader: Reader, healthy: Healthy) -> Floats:
    effects, errors = healthy.spec.effect_rows, []
    for fold in range(healthy.folds):
        windows = healthy.windows(healthy.some(128, fold))
        errors.append(np.square(windows[:, effects] - reader.networks.run(windows, fold)[0].mean).mean((0, 2)))
    variance = healthy.values[effects].var(1)
    explained: Floats = np.clip(1 - np.mean(errors, 0) / np.maximum(variance, 1e-12), 0, 1) * (variance > 0)
    return explained


def _drivers(reader: Reader, healthy: Healthy) -> list[tuple[str, ...]]:
    """For each effect, the causes without which its forecast is clearly worse, most important first."""
    spec, inputs = healthy.spec, reader.learned.inputs
    windows = healthy.windows(healthy.some(96))
    order = np.random.default_rng(0).permutation(len(windows))

    def error(shown: Singles) -> Floats:
        errors: Floats = np.square(windows[:, spec.effect_rows] - reader.networks.run(shown, 0)[0].mean).mean((0, 2))
        return errors

    harm, usual = np.empty((len(spec.effects), len(inputs))), error(windows)
    for place, row in enumerate(inputs):
        shuffled = windows.copy()
        shuffled[:, row] = np.roll(windows[order, row], spec.window // 3, 1)
        harm[:, place] = error(shuffled) - usual
    return [
        tuple(spec.channels[inputs[place]] for place in np.argsort(-each) if each[place] > max(0.05 * each.max(), 0.02))
        for each in harm
    ]
