"""The numbers that describe a window. Each belongs to one tag, so a score splits into shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy.fft import rfft

from cmr_agent.domain.stage import StageSpec
from cmr_agent.models.arrays import Flags, Indices, Singles
from cmr_agent.models.peers import Peers

_LEAST_BINS = 8
_LEAST_LEVEL_CHANGE = 0.05


class Layout:
    """Where each kind of feature lies in a row."""

    def __init__(self, spec: StageSpec) -> None:
        scored = np.arange(len(spec.scored))
        effects = scored[spec.effect_rows]
        self.band_count = len(_bands(spec.window)[0])
        owners = [effects, effects, scored, scored, scored, np.repeat(effects, self.band_count)]
        edges = np.cumsum([0, *map(len, owners)]).tolist()
        self.tag: Indices = np.concatenate(owners)
        self.error = slice(*edges[0:2])  # log of the mean squared residual, in predicted spreads
        self.shift = slice(*edges[1:3])  # mean residual
        self.surprise = slice(*edges[2:4])  # mean surprise, given the other tags and the past
        self.jitter = slice(*edges[3:5])  # log of the mean squared surprise
        self.level = slice(*edges[4:6])  # plain mean
        self.bands = slice(*edges[5:7])  # log power of the residual in each frequency band


@dataclass(frozen=True)
class Features:
    """A row per window. A missing effect's features are NaN."""

    values: Singles
    floors: Singles  # the variance that noise floors and missing inputs may add to each value
    keys: Singles  # what the causes and the context are doing
    published: dict[str, Singles]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Indices | Flags) -> Features:
        published = {name: part[rows] for name, part in self.published.items()}
        return Features(self.values[rows], self.floors[rows], self.keys[rows], published)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.floors for part in parts]),
            np.concatenate([part.keys for part in parts]),
            {name: np.concatenate([part.published[name] for part in parts]) for name in parts[0].published},
        )


Column = tuple[Singles, Singles]  # values, and their floors


def residual_columns(residual: Singles, spread: Singles, floors: Singles) -> tuple[Column, Column, Column]:
    """Error, shift and bands."""
    weight = np.reciprocal(spread)
    standard, precision = residual * weight, _mean_product(weight, weight)
    floor = np.multiply(np.square(floors), precision, dtype=np.float32)
    shift = np.divide(_mean_product(standard, weight), np.sqrt(precision), dtype=np.float32)
    edges, widths, taper = _bands(residual.shape[2])
    spectrum = rfft((standard - standard.mean(2, keepdims=True)) * taper)
    power: Singles = np.add.reduceat(np.square(spectrum.real) + np.square(spectrum.imag), edges, 2)
    power /= widths
    bands, band_floors = (part.reshape(len(power), -1) for part in _level(power, floor[..., None]))
    return _level(_mean_product(standard, standard), floor), (shift, floor), (bands, band_floors)


def peer_columns(surprises: Singles, peers: Peers, usual: Singles, added: Singles) -> tuple[Column, Column]:
    """Surprise and jitter, given each channel's usual noise floor and the variance that this window may add to it."""
    power, floor = _mean_product(surprises, surprises), np.square(usual) @ peers.noise_gain
    excuse = added @ (peers.noise_gain + peers.steady_gain)
    jitter, jitter_floor = _level(power, floor)
    excused = jitter - _level(np.maximum(power - 2 * excuse, 0), floor)[0]
    return (surprises.mean(2), np.square(usual) @ peers.steady_gain + excuse), (
        jitter,
        jitter_floor + np.square(excused),
    )


def _mean_product(left: Singles, right: Singles) -> Singles:
    product: Singles = np.vecdot(left, right) / left.shape[-1]
    return product


def _level(power: Singles, floor: Singles) -> Column:
    total = power + floor + 1e-12
    return np.log(total), np.square(0.7 * floor / total) + np.float32(_LEAST_LEVEL_CHANGE**2)


@cache
def _bands(window: int) -> tuple[Indices, Singles, Singles]:
    """First bins, widths and the taper. Bands are a tenth of their frequency wide, so a new tone stands out."""
    edges, bins = [1], window // 2 + 1
    while (following := edges[-1] + max(_LEAST_BINS, edges[-1] // 10)) <= bins - _LEAST_BINS:
        edges.append(following)
    from_edge = np.minimum(np.arange(window), np.arange(window)[::-1]) + 1
    taper = np.sin(np.pi / 2 * np.minimum(8 * from_edge / window, 1)) ** 2
    widths = np.diff([*edges, bins]).astype(np.float32)
    return np.array(edges), widths, (taper / np.linalg.norm(taper)).astype(np.float32)
