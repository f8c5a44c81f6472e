"""How far recent data has moved from a reference model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmr_agent.domain.figures import figure
from cmr_agent.domain.windows import Run
from cmr_agent.models.healthy import Healthy, usable
from cmr_agent.models.model import read_model
from cmr_agent.models.reader import Reader

_REPORTED = 1.5  # a lasting shift, in standard deviations of one window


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
        size = f"{abs(self.relative):.1%}" if 0.001 <= abs(self.relative) <= 1 else figure(abs(self.change))
        return f"{self.tag} has drifted {size} {'above' if self.change > 0 else 'below'} the approved baseline"


def drift(reference: bytes, runs: Sequence[Run]) -> Drift:
    """The largest lasting shift of an effect from its forecast, or of any tag from its peers."""
    model = read_model(reference)
    spec, scaling, modes = model.spec, model.learned.scaling, model.calibration.modes
    healthy = Healthy(usable(runs, spec), spec, scaling, model.settings.folds)
    reader = Reader(model.learned, "cpu")
    features, layout = reader.held_out(healthy), reader.layout
    mean, variance, _ = modes.expect(features.keys)
    standard = (features.values - mean) / np.sqrt(variance + np.maximum(features.floors, modes.floor))
    # Beyond the context that it learned, the model is guessing, and the further out the less its guess counts.
    context = [place for place, row in enumerate(model.learned.inputs) if row >= len(spec.scored)]
    rows, seen = slice(len(spec.scored), None), features.keys[:, context]
    beyond = np.maximum(seen - scaling.high[rows], scaling.low[rows] - seen).clip(0).sum(1, keepdims=True)
    levels = np.abs(np.median(standard / (1 + 2 * beyond), 0)) / _REPORTED
    by_forecast, by_peers = levels[layout.shift], levels[layout.surprise]
    level = float(max(by_forecast.max(), by_peers.max()))
    windows = healthy.windows(healthy.some(256))
    reading = reader.read(windows)
    if by_forecast.max() >= level / 2:
        effect = int(by_forecast.argmax())
        row = len(spec.causes) + effect
        moved = windows[:, row] - reading.forecast.mean[:, effect]
    else:
        row = int(by_peers.argmax())
        moved = reader.peers.departures(reading.surprises)[:, row]
    change = float(moved.mean() * scaling.scale[row])
    expected = float(windows[:, row].mean() * scaling.scale[row] + scaling.mean[row]) - change
    return Drift(level, spec.scored[row], change, change / abs(expected) if expected else 0.0)
