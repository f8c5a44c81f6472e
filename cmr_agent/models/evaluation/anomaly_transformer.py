"""Anomaly Transformer (Xu et al., 2022), on patches so that long windows fit in memory."""

import torch
from torch import Tensor, nn

from cmr_agent.models.evaluation.autoencoders import WIDTH, Baseline, Problem
from cmr_agent.models.layers import patches

_HEADS, _LAYERS = 4, 2
_DISCREPANCY_WEIGHT = 3.0


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.scale, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, _HEADS), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
        self.attention_norm, self.feed_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """New tokens, then the learned and the Gaussian associations, each shaped (window, token, token)."""
        query, key, value = self.qkv(tokens).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        series = (query @ key.mT / query.shape[3] ** 0.5).softmax(3)
        position = torch.arange(tokens.shape[1], device=tokens.device)
        sigma = 0.1 + 2 * torch.sigmoid(self.scale(tokens)).mT[..., None]
        prior = (-0.5 * ((position[:, None] - position) / sigma).square()).clamp(min=-30).softmax(3)
        tokens = self.attention_norm(tokens + self.out((series @ value).transpose(1, 2).flatten(2)))
        return self.feed_norm(tokens + self.feed(tokens)), series.mean(1), prior.mean(1)


def _discrepancy(series: Tensor, prior: Tensor) -> Tensor:
    """Symmetric KL divergence per token, averaged over the layers."""
    return ((series - prior) * ((series + 1e-4).log() - (prior + 1e-4).log())).sum(3).mean(0)


class AnomalyTransformer(Baseline):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.patch = problem.patch
        self.embed, self.rebuild = nn.Linear(problem.token_size, WIDTH), nn.Linear(WIDTH, problem.token_size)
        self.position = nn.Parameter(0.1 * torch.randn(problem.tokens, WIDTH))
        self.layers = nn.ModuleList(_Layer() for _ in range(_LAYERS))

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        tokens, errors, series, prior = self._run(windows)
        score = ((-_discrepancy(series, prior)).softmax(1) * errors).sum(1)
        return score, torch.cat([tokens.mean(1), tokens.std(1)], dim=1)

    def loss(self, windows: Tensor) -> Tensor:
        """The minimax game in one sum: the prior moves towards the attention, and the attention away from it."""
        _, errors, series, prior = self._run(windows)
        game = _discrepancy(series.detach(), prior) - _discrepancy(series, prior.detach())
        return (2 * errors + _DISCREPANCY_WEIGHT * game).mean()

    def _run(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        given = patches(windows, self.patch)
        tokens, associations = self.embed(given) + self.position, []
        for layer in self.layers:
            tokens, *pair = layer(tokens)
            associations.append(pair)
        series, prior = (torch.stack(each) for each in zip(*associations, strict=True))
        return tokens, (self.rebuild(tokens) - given).square().mean(2), series, prior
