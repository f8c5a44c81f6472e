"""From features to one score, in healthy standard deviations, and each tag's share of it."""

from dataclasses import dataclass

import numpy as np

from cmr_agent.models.arrays import Flags, Floats, Singles
from cmr_agent.models.bank import Bank
from cmr_agent.models.features import Features, Layout
from cmr_agent.models.model import Learned
from cmr_agent.models.modes import Modes

Tails = dict[str, tuple[float, float]]

_POWER = 0.2  # brings sums of squares, of few terms or many, close to one bell shape
_QUIETER = 0.6  # a level that falls counts for less than one that rises
_MOST_REMEMBERED = 3.0  # standard deviations that one window can add to the memory
_MEMORY_CAP = 3.0  # what the memory can add to a score, so that it cannot hold an alarm alone


@dataclass(frozen=True)
class Terms:
    standard: Floats  # each feature in standard deviations; 0 where missing
    tables: dict[str, Floats]  # each score's terms, shaped (window, scored tag)
    distance: Floats  # of the causes from the nearest healthy mode

    def totals(self) -> dict[str, Floats]:
        return {name: table.sum(1) ** _POWER for name, table in self.tables.items()}


class Comparer:
    """Sets windows against healthy ones."""

    def __init__(self, learned: Learned, modes: Modes, tokens: Singles | None) -> None:
        self._spec, self._recipe = learned.spec, learned.settings.recipe
        self.modes, self._layout = modes, Layout(learned.spec)
        self._mechanism = ~np.isin(np.arange(len(self._spec.scored)), learned.screened)[self._spec.effect_rows]
        if tokens is not None:
            self._bank = Bank(tokens, self._recipe.metric, learned.settings.index)

    def terms(self, features: Features) -> Terms:
        mean, variance, distance = self.modes.expect(features.keys)
        away = np.nan_to_num(features.values - mean)
        standard = away / np.sqrt(variance + np.maximum(features.floors, self.modes.floor))
        error = np.exp(away[:, self._layout.error])
        tables: dict[str, Floats] = {
            name: self._table(name, features, standard, error) + 1e-12 for name in self._recipe.scores
        }
        return Terms(standard, tables, distance)

    def _table(self, name: str, features: Features, standard: Floats, error: Floats) -> Floats:
        layout = self._layout
        match name:
            case "peers":
                return np.square(standard[:, layout.surprise]) + _beyond_chance(standard[:, layout.jitter])
            case "signal":
                effects = error * self._mechanism
            case "spectrum":
                effects = _beyond_chance(standard[:, layout.bands]).reshape(*error.shape, -1).sum(2)
            case "knn":
                distance = self._bank.distances(features.published[name], self._recipe.k).mean(1, keepdims=True)
                effects = distance * error / error.sum(1, keepdims=True)
            case _:
                values = features.published[name]
                effects = np.where(np.isnan(values), np.nanmean(values, 1, keepdims=True), values)
                effects = effects * self._mechanism if name == "residual" else effects
        return np.hstack([np.zeros((len(effects), len(self._spec.causes)), effects.dtype), effects])


def _beyond_chance(standard: Floats) -> Floats:
    """Nearly nothing within two standard deviations, so that one odd level is not lost among many ordinary ones."""
    size = np.maximum(standard, -_QUIETER * standard)
    terms: Floats = np.square(np.maximum(size - 2, 0)) + 0.05 * np.square(size)
    return terms


def tail_of(scores: Floats) -> tuple[float, float]:
    """The centre and spread that a normal distribution with this median and 90th percentile would have."""
    median, high = np.quantile(scores, [0.5, 0.9]).tolist()
    return median, max((high - median) / 1.28, 0.02 * abs(median), 1e-6)


def in_sigmas(name: str, scores: Floats, tails: Tails) -> Floats:
    return (scores - tails[name][0]) / tails[name][1]


def summed(terms: Terms, tails: Tails) -> Floats:
    total: Floats = np.sum([in_sigmas(name, total, tails) for name, total in terms.totals().items()], 0)
    return total


def fused(terms: Terms, tails: Tails, slow: Floats | None = None) -> Floats:
    score = in_sigmas("sum", summed(terms, tails), tails)
    if slow is not None:
        score = score + _MEMORY_CAP * np.tanh(
            np.maximum(in_sigmas("slow", slow.sum(1) ** _POWER, tails), 0) / 2 / _MEMORY_CAP
        )
    positive: Floats = np.logaddexp(0, 2 * score) / 2
    return positive


def shares(terms: Terms, tails: Tails, layout: Layout, missing: Flags) -> Floats:
    """Each score hands its excess to its tags.

    A broken relation implicates every tag in it, so one that has also left its own usual level counts for more.
    """
    total = np.zeros(missing.shape)
    for name, score in terms.totals().items():
        weight = np.logaddexp(0, in_sigmas(name, score, tails)) + 1e-6
        total += weight[:, None] * terms.tables[name] / terms.tables[name].sum(1, keepdims=True)
    total *= np.maximum(np.square(terms.standard[:, layout.level]) / 4, 1) * ~missing
    split: Floats = total / total.sum(1, keepdims=True)
    return split


@dataclass(frozen=True)
class Memory:
    """A running average of the peers' features, in which a small lasting change builds up and noise cancels."""

    average: Floats | float = 0.0
    filled: float = 0.0  # the share of its long-run variance that the average has reached

    def follow(self, standard: Floats, layout: Layout, keep: float) -> tuple[Floats, Floats, Memory]:
        """The average and its fill after each window, given the share that is kept from one to the next."""
        news = (1 - keep) * standard[:, layout.surprise.start : layout.jitter.stop].clip(
            -_MOST_REMEMBERED, _MOST_REMEMBERED
        )
        averages, average = np.empty(news.shape), self.average
        for row, new in enumerate(news):
            average = averages[row] = keep * average + new
        filled = 1 - (1 - self.filled) * keep ** (2.0 * np.arange(1, len(news) + 1))
        return averages, filled, Memory(average, float(filled[-1]))


def slow_terms(averages: Floats, filled: Floats, spread: Singles) -> Floats:
    """What has not yet been seen counts as ordinary, so a score does not rise merely with the time since a gap."""
    terms: Floats = np.square(averages / spread[0]) + (1 - filled[:, None]) * spread[1]
    return terms
