"""From features to one score and each tag's share of it."""

import numpy as np

from cmr_agent.models.arrays import Floats, Indices, Singles
from cmr_agent.models.bank import Bank
from cmr_agent.models.model import Calibration, Learned


class Scorer:
    def __init__(self, learned: Learned, calibration: Calibration) -> None:
        self.learned, self.calibration, self.recipe = learned, calibration, learned.settings.recipe
        if "knn" in self.recipe.scores:
            self.bank = Bank(calibration.bank["knn"], self.recipe.metric, learned.settings.index)

    def raw(self, features: dict[str, Singles]) -> dict[str, Floats]:
        scores = {}
        for name in self.recipe.scores:
            if name == "knn":
                scores[name] = self.bank.distances(features[name], self.recipe.k).mean(1)
            elif name == "moments":
                away = np.nan_to_num(features[name].reshape(len(features[name]), -1) - self.calibration.centre[name])
                scores[name] = (away @ self.calibration.precision[name] * away).mean(1)
            else:
                scores[name] = np.nanmean(features[name], 1)
        return scores

    def fused(self, raw: dict[str, Floats]) -> Floats:
        tails = self.calibration.tails
        return np.mean([np.arcsinh((raw[name] - tails[name][0]) / tails[name][1]) for name in raw], 0)


def calibrate(learned: Learned, features: dict[str, Singles], fold: Indices) -> tuple[Calibration, Floats]:
    def reference(rows: Indices, tails: dict[str, Singles]) -> Calibration:
        moments = features["moments"][rows].reshape(len(rows), -1)
        precision = np.linalg.inv(np.cov(moments.T) + 1e-3 * np.eye(moments.shape[1])).astype(np.float32)
        kept = rows[:: -(-len(rows) // learned.settings.bank_size)]
        bank = {name: part[kept] for name, part in features.items()}
        return Calibration(bank, {"moments": moments.mean(0)}, {"moments": precision}, tails)

    raw = {name: np.zeros(len(fold)) for name in learned.settings.recipe.scores}
    for each in np.unique(fold):
        scorer = Scorer(learned, reference(np.flatnonzero(fold != each), {}))
        for name, score in scorer.raw({name: part[fold == each] for name, part in features.items()}).items():
            raw[name][fold == each] = score
    tails = {
        name: np.array([np.median(s), np.ptp(np.quantile(s, [0.25, 0.75])) + 1e-9], np.float32)
        for name, s in raw.items()
    }
    calibration = reference(np.arange(len(fold)), tails)
    return calibration, Scorer(learned, calibration).fused(raw)
