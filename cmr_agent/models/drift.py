"""How far recent data has moved from a reference model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmr_agent.domain.windows import Run
from cmr_agent.models.fit import usable
from cmr_agent.models.healthy import Healthy
from cmr_agent.models.model import read_model
from cmr_agent.models.reader import Reader


@dataclass(frozen=True)
class Drift:
    level: float  # 1 or more is worth reporting
    tag: str
    change: float  # observed less expected, in the tag's unit
    relative: float  # the change as a share of the expected value

    @property
    def exceeded(self) -> bool:
        return self.level >= 1

    def text(self) -> str:
        size = f"{abs(self.relative):.1%}" if 0.001 <= abs(self.relative) <= 1 else f"{abs(self.change):.3g}"
        return f"{self.tag} has drifted {size} {'above' if self.change > 0 else 'below'} the approved baseline"


def drift(reference: bytes, runs: Sequence[Run]) -> Drift:
    model = read_model(reference)
    spec, scaling = model.spec, model.learned.scaling
    healthy = Healthy(usable(runs, spec), spec, scaling, model.settings.folds)
    before = model.calibration.bank["shift"]
    moved = Reader(model.learned, "cpu").held_out(healthy)["shift"].mean(0) - before.mean(0)
    levels = np.abs(moved) / (2 * before.std(0) + 0.01)
    row = len(spec.causes) + (effect := int(levels.argmax()))
    change = float(moved[effect] * scaling.scale[row])
    return Drift(float(levels[effect]), spec.effects[effect], change, change / (float(scaling.mean[row]) or 1.0))
