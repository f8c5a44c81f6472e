"""From scaled windows to the features that the scores are made of."""

from dataclasses import dataclass

import numpy as np
import torch

from cmr_agent.models.arrays import Singles
from cmr_agent.models.forecaster import Forecaster
from cmr_agent.models.healthy import Healthy
from cmr_agent.models.model import Learned
from cmr_agent.models.published import CmrMamba
from cmr_agent.models.training import restore


@dataclass(frozen=True)
class Reading:
    features: dict[str, Singles]
    expected: Singles
    spread: Singles


class Reader:
    def __init__(self, learned: Learned, device: str) -> None:
        self.learned, self.device = learned, device
        spec, settings = learned.spec, learned.settings
        self.effects = slice(len(spec.causes), len(spec.scored))
        self.forecasters = [
            Forecaster(spec, settings, learned.inputs, learned.scaling.floor) for _ in learned.forecasters
        ]
        for network, weights in zip(self.forecasters, learned.forecasters, strict=True):
            restore(network, weights)
            network.to(device)
        self.published = None
        if learned.published:
            self.published = CmrMamba(spec, settings, learned.inputs, range(len(spec.causes), len(spec.scored)))
            restore(self.published, learned.published)
            self.published.to(device)

    @torch.inference_mode()
    def read(self, windows: Singles, fold: int | None = None) -> Reading:
        batch = torch.from_numpy(windows).to(self.device)
        pairs = [each(batch) for each in (self.forecasters if fold is None else self.forecasters[fold : fold + 1])]
        expected, spread = (torch.stack(part).mean(0).cpu().numpy() for part in zip(*pairs, strict=True))
        features = {name: part.cpu().numpy() for name, part in self.published(batch).items()} if self.published else {}
        features["signal"] = np.square((windows[:, self.effects] - expected) / spread).mean(2)
        features["shift"] = (windows[:, self.effects] - expected).mean(2)
        scored = windows[:, : self.effects.stop]
        features["moments"] = np.stack([scored.mean(2), scored.std(2)], 2)
        return Reading(features, expected, spread)

    def held_out(self, healthy: Healthy) -> dict[str, Singles]:
        folds = range(healthy.folds)
        parts = [
            self.read(c, fold).features for fold in folds for c in healthy.chunks(healthy.starts[healthy.fold == fold])
        ]
        order = np.argsort(np.argsort(healthy.fold, kind="stable"))
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
