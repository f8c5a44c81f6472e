"""Trains a stage's networks, one forecaster without each fold."""

from functools import partial
from itertools import pairwise
from math import sqrt

import numpy as np
import torch

from cmr_agent.domain.detector_settings import PUBLISHED_SCORES, DetectorSettings
from cmr_agent.models.arrays import Progress, Singles, Weights, part_of
from cmr_agent.models.forecaster import Forecaster
from cmr_agent.models.healthy import Healthy, windows_per_chunk
from cmr_agent.models.layers import patch_length
from cmr_agent.models.model import Learned
from cmr_agent.models.peers import Peers, fit_peers
from cmr_agent.models.published import CmrMamba
from cmr_agent.models.scaling import Scaling
from cmr_agent.models.training import seeded, train, weights_of

_BATCH = 16
# Bounds on one network's training, in samples and in tokens.
_MOST_VALUES = 6e8
_MOST_TOKENS = 1.5e7


def steps_for(healthy: Healthy, settings: DetectorSettings) -> int:
    """More data earns more steps, within a bound on the work."""
    spec = healthy.spec
    wanted = np.clip(70 * sqrt(healthy.values.shape[1] / spec.window), 600, 3000)
    return settings.steps or int(min(wanted, max(_MOST_VALUES / (_BATCH * len(spec.channels) * spec.window), 100)))


def learn(
    healthy: Healthy, scaling: Scaling, settings: DetectorSettings, device: str, progress: Progress
) -> tuple[Learned, list[Peers]]:
    """Also gives the peers' regression without each fold."""
    spec = healthy.spec
    pruned = tuple(row for row in range(len(spec.causes)) if settings.prune and scaling.constant[row])
    inputs = tuple(row for row, tag in enumerate(spec.channels) if tag not in spec.effects and row not in pruned) or (
        0,
    )
    has_published = bool(set(settings.recipe.scores) & set(PUBLISHED_SCORES))
    edges = np.linspace(0.7 * has_published, 1, settings.folds + 1).tolist()
    published = _published(healthy, inputs, settings, device, part_of(progress, 0, edges[0])) if has_published else None
    forecasters = tuple(
        _forecaster(healthy, scaling, inputs, settings, fold, device, part_of(progress, start, end))
        for fold, (start, end) in enumerate(pairwise(edges))
    )
    explained = linearly_explained(forecasters)
    weak = np.flatnonzero(explained < min(settings.min_explained, float(explained.max()))) + len(spec.causes)
    used = np.array(
        [tag in spec.effects or (settings.causal and row not in pruned) for row, tag in enumerate(spec.channels)]
    )

    def peers(without_fold: int | None) -> Singles:
        rng, size = np.random.default_rng(settings.seed), windows_per_chunk(spec)
        wanted = min(4 * healthy.values.shape[1] // spec.window + 256, 2048)
        chunks = (healthy.draw(rng, size, without_fold) for _ in range(min(-(-wanted // size), 40)))
        return fit_peers(chunks, scaling.floor, used, len(spec.scored))

    learned = Learned(
        spec, settings, scaling, inputs, pruned, tuple(weak.tolist()), forecasters, peers(None), published
    )
    return learned, [Peers(peers(fold)) for fold in range(settings.folds)]


def linearly_explained(forecasters: tuple[Weights, ...]) -> Singles:
    """The share of each effect's variance that a regression on the causes accounts for."""
    return np.mean([weights["explained"] for weights in forecasters], 0).astype(np.float32)


def _forecaster(
    healthy: Healthy,
    scaling: Scaling,
    inputs: tuple[int, ...],
    settings: DetectorSettings,
    fold: int,
    device: str,
    progress: Progress,
) -> Weights:
    seed = settings.seed * settings.folds + fold
    with seeded(seed):
        network = Forecaster(healthy.spec, settings, inputs, scaling.floor)
    network.regress(
        torch.from_numpy(healthy.draw(np.random.default_rng(seed), 4 * windows_per_chunk(healthy.spec), fold))
    )
    train(
        network,
        partial(healthy.draw, size=settings.batch_size or _BATCH, without_fold=fold),
        steps_for(healthy, settings),
        learning_rate=settings.learning_rate,
        seed=seed,
        device=device,
        progress=progress,
        validation=healthy.windows(healthy.some(128, fold)),
    )
    return weights_of(network)


def _published(
    healthy: Healthy, inputs: tuple[int, ...], settings: DetectorSettings, device: str, progress: Progress
) -> Weights:
    """One network, since two would not share a token space. It never sees the first fold."""
    spec, batch = healthy.spec, settings.batch_size or _BATCH
    with seeded(settings.seed):
        network = CmrMamba(spec, settings, inputs)
    tokens = batch * len(spec.channels) * spec.window / patch_length(spec.window, settings)
    steps = settings.steps or min(steps_for(healthy, settings), max(int(_MOST_TOKENS / tokens), 100))
    draw = partial(healthy.draw, size=batch, without_fold=0)
    rate = settings.learning_rate / 2
    train(network, draw, steps, learning_rate=rate, seed=settings.seed, device=device, progress=progress)
    return weights_of(network)
