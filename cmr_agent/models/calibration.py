"""What healthy windows score, learned from windows that neither the networks nor the bank had seen."""

from dataclasses import dataclass
from math import exp

import numpy as np

from cmr_agent.models.arrays import Flags, Floats, Indices, Singles
from cmr_agent.models.features import Features, Layout
from cmr_agent.models.model import Learned, Sample
from cmr_agent.models.modes import Modes, fit_modes, nearest_point, spread_out
from cmr_agent.models.scorer import Comparer, Memory, Tails, Terms, fused, slow_terms, summed, tail_of

_MOST_BANK_VALUES = 200_000
_RARE_SHARE = 0.15  # of the bank, kept for the windows least like the rest
_MODES_SHARE = 0.4  # dealt equally to the modes, since it takes several windows to show what one is like
_WINDOWS_PER_MODE = 16


@dataclass(frozen=True)
class HeldOut:
    """A row per window."""

    features: Features
    fold: Indices
    first: Flags  # does not follow on from the row before
    fair: Flags  # may set scales and limits


def cross_compare(learned: Learned, held: HeldOut, trusted: Flags | None = None) -> tuple[Modes, Terms]:
    """The modes of the trusted windows, and every window's terms against those of the other folds."""
    rows = np.arange(len(held.fold)) if trusted is None else np.flatnonzero(trusted)
    known, fold = held.features[rows], held.fold[rows]
    modes, without = fit_modes(known.keys, known.values, known.floors, fold, learned.settings.folds)
    parts = []
    for each, others in enumerate(without):
        tokens = sample_of(learned, known[fold != each], fold[fold != each]).published.get("knn")
        parts.append(Comparer(learned, others, tokens).terms(held.features[held.fold == each]))
    order = np.argsort(np.argsort(held.fold, kind="stable"))
    return modes, Terms(
        np.concatenate([part.standard for part in parts])[order],
        {name: np.concatenate([part.tables[name] for part in parts])[order] for name in parts[0].tables},
        np.concatenate([part.distance for part in parts])[order],
    )


def fit_tails(terms: Terms, fair: Flags) -> Tails:
    tails = {name: tail_of(total[fair]) for name, total in terms.totals().items()}
    return tails | {"sum": tail_of(summed(terms, tails)[fair])}


def with_memory(learned: Learned, held: HeldOut, terms: Terms, hop: int) -> tuple[Tails, Singles | None, Floats]:
    """Tails, the memory's spreads if the runs are long enough to show them, and the scores."""
    tails, memory = fit_tails(terms, held.fair), learned.settings.recipe.memory
    if memory and learned.spec.trigger is None:
        keep, layout = exp(-hop / (memory * learned.spec.window)), Layout(learned.spec)
        runs = np.split(terms.standard, np.flatnonzero(held.first)[1:])
        followed = [Memory().follow(run, layout, keep)[:2] for run in runs]
        averages, filled = (np.concatenate(part) for part in zip(*followed, strict=True))
        if (full := held.fair & (filled > 0.5)).sum() * hop >= 2 * memory * learned.spec.window:
            seen = np.square(averages[full]).sum(0) / filled[full].sum()
            # No less than independent windows would leave, which a short record can show by luck.
            variance = np.maximum(seen, 1 / (2 * memory + 1))
            spread = np.array([np.sqrt(variance), seen / variance], np.float32)
            slow = slow_terms(averages, filled, spread)
            tails["slow"] = slow_tail(slow[full])
            return tails, spread, fused(terms, tails, slow)
    return tails, None, fused(terms, tails)


def slow_tail(slow: Floats) -> tuple[float, float]:
    return tail_of(slow.sum(1) ** 0.2)


def sample_of(learned: Learned, features: Features, fold: Indices) -> Sample:
    """At most `bank_size` windows: those whose causes are rarest, some of every mode, and the rest evenly spaced."""
    most, searched = learned.settings.bank_size, "knn" in learned.settings.recipe.scores
    if not searched:
        most = min(most, max(_MOST_BANK_VALUES // features.values.shape[1], 256))
    rows = np.arange(len(features))
    if len(rows) > most:
        rare = spread_out(features.keys, int(_RARE_SHARE * most))
        mode = nearest_point(features.keys, features.keys[rare[: int(_MODES_SHARE * most) // _WINDOWS_PER_MODE]])
        typical = (_evenly(rows[mode == each], _WINDOWS_PER_MODE) for each in np.unique(mode))
        reserved = np.unique(np.concatenate([rare, *typical]))
        rows = np.union1d(reserved, _evenly(rows, most - len(reserved)))
    kept = features[rows]
    return Sample(kept.values, kept.keys, kept.published, fold[rows].astype(np.int8))


def _evenly(rows: Indices, most: int) -> Indices:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(np.intp)]
