"""Building blocks shared by the networks."""

from math import ceil, sqrt

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.models.mamba import MambaBlock


def patch_length(window: int, settings: DetectorSettings) -> int:
    """Samples per token: tens of tokens to a window, rising to a few hundred for the longest."""
    return ceil(window / (settings.tokens or min(max(32, sqrt(window)), 256)))


def patches(signals: Tensor, length: int) -> Tensor:
    """From (batch, channel, sample) to (batch, token, channel * length). The first sample fills a short first patch."""
    if short := -signals.shape[-1] % length:
        signals = functional.pad(signals, (short, 0), mode="replicate")
    return torch.unflatten(signals, 2, (-1, length)).transpose(1, 2).flatten(2)


def unpatched(tokens: Tensor, length: int, samples: int) -> Tensor:
    return torch.unflatten(tokens, 2, (-1, length)).transpose(1, 2).flatten(2)[..., -samples:]


class Stack(nn.Module):
    """Residual Mamba blocks. With `mamba` off, each is a perceptron that sees one token at a time."""

    def __init__(self, settings: DetectorSettings, layers: int) -> None:
        super().__init__()
        width = settings.d_model
        self.blocks = nn.ModuleList(nn.Sequential(nn.LayerNorm(width), _mixer(settings)) for _ in range(layers))

    def forward(self, tokens: Tensor) -> Tensor:
        for block in self.blocks:
            tokens = tokens + block(tokens)
        return tokens


def _mixer(settings: DetectorSettings) -> nn.Module:
    width = settings.d_model
    if settings.mamba:
        return MambaBlock(width, settings.d_state)
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
