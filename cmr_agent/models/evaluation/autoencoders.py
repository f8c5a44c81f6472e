"""The deep baselines that squeeze a window into one vector. All four have the same encoder."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.func import functional_call

from cmr_agent.models.layers import patches, unpatched

WIDTH, _HIDDEN, _LATENT = 64, 128, 32
_USAD_EPOCHS = 20


@dataclass(frozen=True)
class Problem:
    """What a baseline is built for."""

    sample: Tensor  # healthy scaled windows, shaped (window, channel, sample)
    patch: int
    steps: int

    @property
    def tokens(self) -> int:
        return -(-self.sample.shape[2] // self.patch)

    @property
    def token_size(self) -> int:
        return self.sample.shape[1] * self.patch


class Baseline(nn.Module):
    """`forward` gives each window's native score and its embedding."""

    def loss(self, windows: Tensor) -> Tensor:
        scores: Tensor = self(windows)[0]
        return scores.mean()


def _error(rebuilt: Tensor, windows: Tensor) -> Tensor:
    return (rebuilt - windows).square().mean((1, 2))


class _Encoder(nn.Module):
    def __init__(self, problem: Problem, outputs: int = _LATENT, bias: bool = True) -> None:
        super().__init__()
        self.patch = problem.patch
        self.layers = nn.Sequential(
            nn.Linear(problem.token_size, WIDTH, bias),
            nn.GELU(),
            nn.Flatten(),
            nn.Linear(problem.tokens * WIDTH, _HIDDEN, bias),
            nn.GELU(),
            nn.Linear(_HIDDEN, outputs, bias),
        )

    def forward(self, windows: Tensor) -> Tensor:
        latent: Tensor = self.layers(patches(windows, self.patch))
        return latent


class _Decoder(nn.Module):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.patch, self.samples = problem.patch, problem.sample.shape[2]
        self.layers = nn.Sequential(
            nn.Linear(_LATENT, _HIDDEN),
            nn.GELU(),
            nn.Linear(_HIDDEN, problem.tokens * WIDTH),
            nn.GELU(),
            nn.Unflatten(1, (problem.tokens, WIDTH)),
            nn.Linear(WIDTH, problem.token_size),
        )

    def forward(self, latent: Tensor) -> Tensor:
        return unpatched(self.layers(latent), self.patch, self.samples)


class Autoencoder(Baseline):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.encoder, self.decoder = _Encoder(problem), _Decoder(problem)

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        latent = self.encoder(windows)
        return _error(self.decoder(latent), windows), latent


class Vae(Baseline):
    """Kingma and Welling, 2014. The score is the negative ELBO per value, decoded from the posterior's mean."""

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.encoder, self.decoder = _Encoder(problem, 2 * _LATENT), _Decoder(problem)

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.encoder(windows).chunk(2, dim=1)
        log_variance = log_variance.clamp(-12, 8)
        latent = mean + torch.randn_like(mean) * (log_variance / 2).exp() if self.training else mean
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum(1)
        return _error(self.decoder(latent), windows) + divergence / windows[0].numel(), mean


class Usad(Baseline):
    """Audibert et al., 2020: the second decoder learns to tell real windows from the first one's."""

    low: Tensor
    span: Tensor

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.encoder, self.first, self.second = _Encoder(problem), _Decoder(problem), _Decoder(problem)
        self.steps, self.step = problem.steps, 0
        self.register_buffer("low", problem.sample.amin((0, 2))[:, None])
        self.register_buffer("span", problem.sample.amax((0, 2))[:, None] - self.low)

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        latent = self.encoder(windows)
        once = self._decode(self.first, latent)
        twice = self._decode(self.second, self.encoder(once))
        return (_error(once, windows) + _error(twice, windows)) / 2, latent

    def loss(self, windows: Tensor) -> Tensor:
        """Both players' losses in one sum: in each, the other's decoder gets no gradient."""
        honest = 1 / (1 + self.step * _USAD_EPOCHS // self.steps)
        self.step += 1
        latent = self.encoder(windows)
        once = self._decode(self.first, latent)
        rebuilding = _error(once, windows) + _error(self._decode(self.second, latent), windows)
        fooling = self._decode(self.second, self.encoder(once), frozen=True)
        exposing = self._decode(self.second, self.encoder(self._decode(self.first, latent, frozen=True)))
        return (honest * rebuilding + (1 - honest) * (_error(fooling, windows) - _error(exposing, windows))).mean()

    def _decode(self, decoder: _Decoder, latent: Tensor, frozen: bool = False) -> Tensor:
        """Within the healthy range, or the adversary could win by running off to infinity."""
        weights = {name: weight.detach() for name, weight in decoder.named_parameters() if frozen}
        return self.low + self.span * torch.sigmoid(functional_call(decoder, weights, (latent,)))


class DeepSvdd(Baseline):
    """Ruff et al., 2018. No biases and a fixed centre away from zero, so that it cannot collapse to a constant."""

    centre: Tensor

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.encoder = _Encoder(problem, bias=False)
        centre = self.encoder(problem.sample).mean(0).detach()
        self.register_buffer("centre", centre.abs().clamp(min=0.1).copysign(centre))

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        latent = self.encoder(windows)
        return (latent - self.centre).square().sum(1), latent
