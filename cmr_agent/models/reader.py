"""From scaled windows to what was expected of them and the features that scores are made of."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmr_agent.models.arrays import Flags, Singles
from cmr_agent.models.features import Features, Layout, peer_columns, residual_columns
from cmr_agent.models.healthy import Healthy
from cmr_agent.models.model import Learned
from cmr_agent.models.networks import Forecast, Networks
from cmr_agent.models.peers import Peers


@dataclass(frozen=True)
class Reading:
    features: Features
    forecast: Forecast
    surprises: Singles  # (window, scored tag, step)
    missing: Flags  # (window, scored tag)
    outside: Flags  # (window, channel): beyond the healthy range


class Reader:
    def __init__(self, learned: Learned, device: str) -> None:
        self.learned, self.layout = learned, Layout(learned.spec)
        self.networks, self.peers = Networks(learned, device), Peers(learned.peers)

    def read(self, windows: Singles, fold: int | None = None, peers: Peers | None = None) -> Reading:
        forecast, published = self.networks.run(windows, fold)
        return self.compare(windows, forecast, published, peers)

    def compare(
        self, windows: Singles, forecast: Forecast, published: dict[str, Singles], peers: Peers | None = None
    ) -> Reading:
        spec, scaling, peers = self.learned.spec, self.learned.scaling, peers or self.peers
        effects, scored = spec.effect_rows, len(spec.scored)
        floors, means = scaling.floors(windows), windows.mean(2)
        missing, outside = np.isnan(means), scaling.outside(windows, floors)
        spread = forecast.spread
        added = np.square(floors) - np.square(scaling.floor)
        if added.any():
            spread = np.sqrt(np.square(spread) + added[:, effects, None])
        if missing.any():
            # The forecast stands in for a missing effect, and whatever leans on it is trusted that much less.
            windows = windows.copy()
            windows[:, effects] = np.where(missing[:, effects, None], forecast.mean, windows[:, effects])
            added[:, effects] += 2 * missing[:, effects] * np.square(spread).mean(2)
        surprises = peers.surprises(windows)
        error, shift, bands = residual_columns(windows[:, effects] - forecast.mean, spread, floors[:, effects])
        surprise, jitter = peer_columns(surprises, peers, scaling.floor, added)
        level = means[:, :scored], np.square(floors[:, :scored])
        columns = zip(error, shift, surprise, jitter, level, bands, strict=True)
        values, value_floors = (np.concatenate(column, 1) for column in columns)
        values[missing[:, self.layout.tag]] = np.nan
        inputs = list(self.learned.inputs)
        keys = np.hstack([means[:, inputs], windows[:, inputs].std(2)]) * self.learned.settings.causal
        features = Features(values, value_floors, keys, published)
        return Reading(features, Forecast(forecast.mean, spread), surprises, missing[:, :scored], outside)

    def held_out(self, healthy: Healthy, peers: Sequence[Peers] | None = None) -> Features:
        """Every window as read by the forecaster, and the peers if given, that never saw its fold."""
        parts = [
            self.read(healthy.windows(rows), fold, peers[fold] if peers else None).features
            for fold in range(healthy.folds)
            for rows in healthy.split(np.flatnonzero(healthy.fold == fold))
        ]
        return Features.join(parts)[np.argsort(np.argsort(healthy.fold, kind="stable"))]
