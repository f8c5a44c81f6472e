"""The causal predictor in signal space: from the causes to each effect's expected course and its spread."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.domain.stage import StageSpec
from cmr_agent.models.arrays import Singles
from cmr_agent.models.layers import Stack, patch_length, patches, unpatched

_RIDGE = 1e-3
_FREEDOM = 8  # of the Student's t loss, which keeps a few wild samples from steering the fit
_FAR = 12


class Forecaster(nn.Module):
    """A linear regression, and Mamba blocks that learn what it leaves. It never reads an effect to predict one."""

    inputs: Tensor
    floor: Tensor
    linear: Tensor
    leftover: Tensor
    explained: Tensor

    def __init__(self, spec: StageSpec, settings: DetectorSettings, inputs: Sequence[int], floor: Singles) -> None:
        super().__init__()
        self.effects, effects = spec.effect_rows, len(spec.effects)
        self.reach = _FAR if settings.causal else 0
        self.patch = patch_length(spec.window, settings)
        self.register_buffer("inputs", torch.tensor(inputs), persistent=False)
        self.register_buffer("floor", torch.tensor(floor[self.effects, None]))
        self.register_buffer("linear", torch.zeros(effects, 2 * len(inputs)))
        self.register_buffer("leftover", torch.ones(effects, 1))
        self.register_buffer("explained", torch.zeros(effects))
        self.embed = nn.Linear(len(inputs) * self.patch, settings.d_model)
        self.stack = Stack(settings, settings.layers)
        self.head = nn.Linear(settings.d_model, 2 * effects * self.patch)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def regress(self, windows: Tensor) -> None:
        """Sets the linear part, before training."""
        causes = _with_previous(self._causes(windows)).transpose(0, 1).flatten(1).double()
        effects = windows[:, self.effects].transpose(0, 1).flatten(1).double()
        gram = causes @ causes.T + _RIDGE * causes.shape[1] * torch.eye(len(causes))
        linear = torch.linalg.solve(gram, causes @ effects.T).T
        self.linear.copy_(linear)
        self.leftover.copy_((effects - linear @ causes).square().mean(1, keepdim=True).sqrt())
        self.explained.copy_((1 - self.leftover[:, 0].square() / effects.var(1)).nan_to_num().clamp(0, 1))

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and standard deviation, each shaped (window, effect, sample)."""
        causes = self._causes(windows)
        tokens = self.stack(self.embed(patches(causes, self.patch)))
        rest, spread = unpatched(self.head(tokens), self.patch, windows.shape[2]).chunk(2, 1)
        mean = torch.addcmul(self.linear @ _with_previous(causes), self.leftover, rest)
        return mean, torch.addcmul(self.floor, self.leftover, functional.softplus(spread + 0.5))

    def loss(self, windows: Tensor) -> Tensor:
        mean, spread = self(windows)
        error = ((windows[:, self.effects] - mean) / spread).square()
        loss: Tensor = ((_FREEDOM + 1) / 2 * (error / _FREEDOM).log1p() + spread.log()).mean()
        return loss

    def _causes(self, windows: Tensor) -> Tensor:
        return windows.index_select(1, self.inputs).clamp_(-self.reach, self.reach)


def _with_previous(causes: Tensor) -> Tensor:
    return torch.cat([causes, torch.cat([causes[..., :1], causes[..., :-1]], 2)], 1)
