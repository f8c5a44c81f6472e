"""A model's networks on their device: arrays in, arrays out."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from cmr_agent.models.arrays import Singles
from cmr_agent.models.forecaster import Forecaster
from cmr_agent.models.model import Learned
from cmr_agent.models.published import CmrMamba
from cmr_agent.models.training import restore


@dataclass(frozen=True)
class Forecast:
    """Scaled, and shaped (window, effect, sample)."""

    mean: Singles
    spread: Singles


@dataclass(frozen=True)
class _Placed:
    device: str
    forecasters: Sequence[Forecaster]
    published: CmrMamba | None


class Networks:
    """If the GPU fails they move to the CPU for good, and `fallback` says why."""

    def __init__(self, learned: Learned, device: str) -> None:
        self._learned = learned
        self.fallback: str | None = None
        try:
            self._placed = self._place(device)
        except (RuntimeError, AssertionError) as error:
            self._fall_back(device, error)

    @property
    def device(self) -> str:
        return self._placed.device

    def run(self, windows: Singles, fold: int | None = None) -> tuple[Forecast, dict[str, Singles]]:
        """The mean of all forecasters or that of the one which never saw a fold, and the published network's output."""
        placed = self._placed
        try:
            return _run(placed, windows, fold)
        except RuntimeError as error:
            self._fall_back(placed.device, error)
            return _run(self._placed, windows, fold)

    def _fall_back(self, device: str, error: Exception) -> None:
        if device == "cpu":
            raise error
        self._placed = self._place("cpu")
        self.fallback = f"the GPU failed ({str(error).partition(chr(10))[0]}), so scoring moved to the CPU"

    def _place(self, device: str) -> _Placed:
        learned = self._learned
        spec, settings, inputs = learned.spec, learned.settings, learned.inputs
        forecasters = [
            restore(Forecaster(spec, settings, inputs, learned.scaling.floor), weights).to(device)
            for weights in learned.forecasters
        ]
        weights = learned.published
        published = restore(CmrMamba(spec, settings, inputs), weights).to(device) if weights else None
        return _Placed(device, forecasters, published)


@torch.inference_mode()
def _run(placed: _Placed, windows: Singles, fold: int | None) -> tuple[Forecast, dict[str, Singles]]:
    batch = torch.from_numpy(windows).to(placed.device)
    forecasts = [each(batch) for each in (placed.forecasters if fold is None else [placed.forecasters[fold]])]
    mean, spread = (sum(parts[1:], parts[0]) / len(parts) for parts in zip(*forecasts, strict=True))
    published = placed.published(batch) if placed.published else {}
    return Forecast(mean.cpu().numpy(), spread.cpu().numpy()), {k: v.cpu().numpy() for k, v in published.items()}
