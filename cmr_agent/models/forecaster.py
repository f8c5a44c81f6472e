"""The causal predictor in signal space: from the causes to each effect's expected course and its spread."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.domain.stage import StageSpec
from cmr_agent.models.arrays import Singles
from cmr_agent.models.layers import Stack, patch_length, patches, unpatched


class Forecaster(nn.Module):
    """Takes whole scaled windows, and never reads an effect to predict one."""

    floor: Tensor

    def __init__(self, spec: StageSpec, settings: DetectorSettings, inputs: Sequence[int], floor: Singles) -> None:
        super().__init__()
        self.inputs = list(inputs)
        self.gain = float(settings.causal)
        self.effects = slice(len(spec.causes), len(spec.scored))
        self.patch = patch_length(spec.window, settings)
        self.register_buffer("floor", torch.tensor(floor[self.effects, None]))
        self.embed = nn.Linear(len(inputs) * self.patch, settings.d_model)
        self.stack = Stack(settings, settings.layers)
        self.head = nn.Linear(settings.d_model, 2 * len(spec.effects) * self.patch)

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and standard deviation, each shaped (window, effect, sample)."""
        tokens = self.stack(self.embed(patches(self.gain * windows[:, self.inputs].clamp(-12, 12), self.patch)))
        mean, spread = unpatched(self.head(tokens), self.patch, windows.shape[2]).chunk(2, 1)
        return mean, functional.softplus(spread) + self.floor

    def loss(self, windows: Tensor) -> Tensor:
        mean, spread = self(windows)
        loss: Tensor = (0.5 * ((windows[:, self.effects] - mean) / spread).square() + spread.log()).mean()
        return loss
