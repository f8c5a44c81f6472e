"""How a detector is fitted: the `[detector]` table of the configuration."""

from dataclasses import dataclass, fields, replace
from typing import Literal

from cmr_agent.domain.stage import StageSpec

Preset = Literal["default", "paderborn", "zema", "swat"]
ScoreName = Literal["signal", "peers", "spectrum", "knn", "residual", "reconstruction"]
Pooling = Literal["mean", "std", "max", "mean_std", "mean_max", "concat", "conditioned"]
Metric = Literal["euclidean", "cosine"]
Sharing = Literal["quantity", "none"]

PUBLISHED_SCORES: tuple[ScoreName, ...] = ("knn", "residual", "reconstruction")


@dataclass(frozen=True)
class Recipe:
    """The settings that a preset chooses."""

    scores: tuple[ScoreName, ...] = ("signal", "peers", "spectrum")
    memory: float = 8.0
    clean: bool = True
    alpha_x: float = 0.0
    alpha_y: float = 1.0
    gamma: float = 0.2
    stop_gradient: bool = True
    encoder_sharing: Sharing = "quantity"
    decoder_sharing: Sharing = "quantity"
    pooling: Pooling = "mean_std"
    k: int = 5
    metric: Metric = "euclidean"


_AS_PUBLISHED = Recipe(scores=("knn",), memory=0.0, clean=False)
PRESETS: dict[Preset, Recipe] = {
    "default": Recipe(),
    "paderborn": replace(_AS_PUBLISHED, alpha_x=0.75, pooling="std", k=1, metric="cosine"),
    "zema": replace(_AS_PUBLISHED, stop_gradient=False, decoder_sharing="none", k=20),
    "swat": replace(_AS_PUBLISHED, scores=("residual",), decoder_sharing="none"),
}

_RANGES = {
    "false_alarms_per_week": (1e-4, 1e4),
    "seed": (0, 2**31),
    "steps": (1, 10**7),
    "batch_size": (2, 4096),
    "learning_rate": (1e-6, 1),
    "folds": (2, 10),
    "d_model": (4, 512),
    "d_state": (1, 256),
    "layers": (1, 16),
    "tokens": (2, 4096),
    "bank_size": (64, 10**6),
    "min_explained": (0, 1),
    "memory": (0, 1000),
    "alpha_x": (0, 1000),
    "alpha_y": (0, 1000),
    "gamma": (0, 1000),
    "k": (1, 1000),
}


@dataclass(frozen=True)
class DetectorSettings:
    false_alarms_per_week: float = 1.0
    seed: int = 0
    preset: Preset = "default"

    # Training. None follows from the size of the data.
    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float = 1e-2
    folds: int = 3
    d_model: int = 32
    d_state: int = 8
    layers: int = 2
    tokens: int | None = None

    mamba: bool = True
    causal: bool = True
    prune: bool = True
    min_explained: float = 0.0
    bank_size: int = 2048
    index: Literal["auto", "exact", "hnsw"] = "auto"

    # None takes the preset's value.
    scores: tuple[ScoreName, ...] | None = None
    memory: float | None = None
    clean: bool | None = None
    alpha_x: float | None = None
    alpha_y: float | None = None
    gamma: float | None = None
    stop_gradient: bool | None = None
    encoder_sharing: Sharing | None = None
    decoder_sharing: Sharing | None = None
    pooling: Pooling | None = None
    k: int | None = None
    metric: Metric | None = None

    def __post_init__(self) -> None:
        for key, (low, high) in _RANGES.items():
            value = getattr(self, key)
            if value is not None and not low <= value <= high:
                raise ValueError(f"{key} must be from {low:g} to {high:g}")
        if self.preset not in PRESETS:
            raise ValueError(f"preset must be one of {', '.join(PRESETS)}")
        recipe = self.recipe
        if not recipe.scores or len(set(recipe.scores)) < len(recipe.scores):
            raise ValueError("scores must name at least one score, and each only once")
        if not recipe.alpha_x + recipe.alpha_y + recipe.gamma:
            raise ValueError("alpha_x, alpha_y and gamma are all 0, which leaves nothing to learn; raise one")

    @property
    def recipe(self) -> Recipe:
        """The preset, with whatever is set here in place of its values."""
        chosen = {each.name: getattr(self, each.name) for each in fields(Recipe)}
        return replace(PRESETS[self.preset], **{key: value for key, value in chosen.items() if value is not None})


def samples_needed(spec: StageSpec) -> int:
    """The least healthy data that a fit accepts, counted in unbroken runs of at least one window."""
    return max(24 * spec.window, 240)
