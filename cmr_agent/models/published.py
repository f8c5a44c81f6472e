"""CMR-Mamba as published: per-channel encoders, a causal predictor in token space, and decoders."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmr_agent.domain.detector_settings import DetectorSettings, Sharing
from cmr_agent.domain.stage import StageSpec
from cmr_agent.models.layers import Stack, patch_length, patches


class Encoder(nn.Module):
    """One channel to tokens. The embedding is a convolution whose stride equals its length."""

    def __init__(self, patch: int, settings: DetectorSettings) -> None:
        super().__init__()
        self.patch = patch
        self.embed = nn.Linear(patch, settings.d_model)
        self.stack = Stack(settings, settings.layers)
        self.norm = nn.LayerNorm(settings.d_model, elementwise_affine=False)

    def forward(self, signal: Tensor) -> Tensor:
        tokens: Tensor = self.norm(self.stack(self.embed(patches(signal[:, None], self.patch))))
        return tokens


class Decoder(nn.Module):
    def __init__(self, patch: int, window: int, width: int) -> None:
        super().__init__()
        self.window = window
        self.layers = nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.GELU(), nn.Linear(width, patch))

    def forward(self, tokens: Tensor) -> Tensor:
        signal: Tensor = self.layers(tokens.flatten(0, 1)).reshape(len(tokens), -1)
        return signal[:, -self.window :]


class PerChannel(nn.Module):
    """Applies a module to each channel of (batch, channel, ...). Channels of one quantity may share theirs."""

    def __init__(self, tags: Sequence[str], spec: StageSpec, sharing: Sharing, build: Callable[[], nn.Module]) -> None:
        super().__init__()
        groups: dict[str | None, list[int]] = {}
        for row, tag in enumerate(tags):
            groups.setdefault(spec.quantities.get(tag) if sharing == "quantity" else tag, []).append(row)
        self.groups = list(groups.values())
        stacked = [row for rows in self.groups for row in rows]
        self.order = [stacked.index(row) for row in range(len(tags))]
        self.members = nn.ModuleList(build() for _ in self.groups)

    def forward(self, channels: Tensor) -> Tensor:
        parts = [
            member(channels[:, rows].flatten(0, 1)).unflatten(0, (len(channels), len(rows)))
            for rows, member in zip(self.groups, self.members, strict=True)
        ]
        return torch.cat(parts, 1)[:, self.order]


class CmrMamba(nn.Module):
    """Takes whole scaled windows and reads the given rows of them as causes."""

    def __init__(self, spec: StageSpec, settings: DetectorSettings, causes: Sequence[int]) -> None:
        super().__init__()
        self.recipe = recipe = settings.recipe
        effects = range(len(spec.causes), len(spec.scored))
        self.causes, self.effects = list(causes), list(effects)
        patch, width = patch_length(spec.window, settings), settings.d_model

        def encoders(rows: Sequence[int]) -> PerChannel:
            tags = [spec.channels[row] for row in rows]
            return PerChannel(tags, spec, recipe.encoder_sharing, lambda: Encoder(patch, settings))

        def decoders(rows: Sequence[int]) -> PerChannel:
            tags = [spec.channels[row] for row in rows]
            return PerChannel(tags, spec, recipe.decoder_sharing, lambda: Decoder(patch, spec.window, width))

        self.cause_encoder, self.effect_encoder = encoders(causes), encoders(effects)
        self.cause_decoder = decoders(causes) if recipe.alpha_x else None
        self.effect_decoder = decoders(effects)
        self.predictor = nn.Sequential(
            nn.Linear(len(causes) * width, width), Stack(settings, 1), nn.Linear(width, len(effects) * width)
        )

    def encode(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Cause, effect and predicted effect tokens, each shaped (window, channel, token, width)."""
        causes = self.cause_encoder(windows[:, self.causes])
        effects = self.effect_encoder(windows[:, self.effects])
        predicted = self.predictor(causes.transpose(1, 2).flatten(2))
        return causes, effects, predicted.unflatten(2, (len(self.effects), -1)).transpose(1, 2)

    def loss(self, windows: Tensor) -> Tensor:
        recipe = self.recipe
        causes, effects, predicted = self.encode(windows)
        loss = recipe.gamma * functional.mse_loss(predicted, effects.detach() if recipe.stop_gradient else effects)
        loss = loss + recipe.alpha_y * functional.mse_loss(self.effect_decoder(effects), windows[:, self.effects])
        if self.cause_decoder:
            loss = loss + recipe.alpha_x * functional.mse_loss(self.cause_decoder(causes), windows[:, self.causes])
        return loss

    def forward(self, windows: Tensor) -> dict[str, Tensor]:
        """Per window: pooled tokens, and each effect's mechanism residual and reconstruction error.

        A missing effect has NaN for its errors, and is pooled as the tokens predicted for it.
        """
        observed = windows[:, self.effects]
        missing = observed.isnan().any(2)
        causes, effects, predicted = self.encode(windows.nan_to_num())
        residual = (effects - predicted).square().mean((2, 3))
        return {
            "knn": self._pooled(causes, torch.where(missing[..., None, None], predicted, effects)).flatten(1),
            "residual": residual.masked_fill(missing, torch.nan),
            "reconstruction": (self.effect_decoder(effects) - observed).square().mean(2),
        }

    def _pooled(self, causes: Tensor, effects: Tensor) -> Tensor:
        match self.recipe.pooling:
            case "concat":
                return torch.cat([causes, effects], 1).std(2)
            case "conditioned":
                # The effect's mean, weighted towards the moments when the causes are active.
                activity: Tensor = (causes - causes.mean(2, keepdim=True)).norm(dim=3).mean(1).softmax(1)
                return (effects * activity[:, None, :, None]).sum(2)
        statistics = {"mean": torch.mean, "std": torch.std, "max": torch.amax}
        return torch.cat([statistics[name](effects, 2) for name in self.recipe.pooling.split("_")], 2)  # type: ignore[operator]
