"""Trains a deep baseline with the detector's scaling, sampling and loop, and scores it natively and by kNN."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import torch

from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run
from cmr_agent.models.arrays import Floats, Progress, Singles
from cmr_agent.models.bank import Bank
from cmr_agent.models.evaluation.anomaly_transformer import AnomalyTransformer
from cmr_agent.models.evaluation.autoencoders import Autoencoder, Baseline, DeepSvdd, Problem, Usad, Vae
from cmr_agent.models.evaluation.windows import batches
from cmr_agent.models.healthy import Healthy
from cmr_agent.models.layers import patch_length
from cmr_agent.models.scaling import Scaling
from cmr_agent.models.training import choose_device, seeded, train

BASELINES: dict[str, Callable[[Problem], Baseline]] = {
    "AE": Autoencoder,
    "VAE": Vae,
    "USAD": Usad,
    "Deep SVDD": DeepSvdd,
    "Anomaly Transformer": AnomalyTransformer,
}

_STEPS, _BATCH_SIZE, _LEARNING_RATE = 1500, 32, 2e-3
_NEIGHBOURS = 5


def deep_scores(
    name: str,
    runs: Sequence[Run],
    tested: Sequence[Run],
    spec: StageSpec,
    settings: DetectorSettings,
    progress: Progress | None = None,
) -> dict[str, Floats]:
    """Of the settings it takes the seed and the tokens, and the steps and batch size if they are given."""
    device, scaling = choose_device(), Scaling.fit(runs, spec)
    healthy = Healthy(runs, spec, scaling)
    steps = settings.steps * settings.folds if settings.steps else _STEPS
    sample = torch.tensor(healthy.draw(np.random.default_rng(settings.seed), 256))
    with seeded(settings.seed):
        network = BASELINES[name](Problem(sample, patch_length(spec.window, settings), steps))
    draw = partial(healthy.draw, size=settings.batch_size or _BATCH_SIZE)
    train(network, draw, steps, learning_rate=_LEARNING_RATE, seed=settings.seed, device=device, progress=progress)
    bank = Bank(_read(network, healthy.chunks(healthy.starts), device)[1], index="exact")
    native, embeddings = _read(network, map(scaling.apply, batches(tested, spec)), device)
    return {name: native, f"{name} + kNN": bank.distances(embeddings, _NEIGHBOURS).mean(axis=1)}


@torch.no_grad()
def _read(network: Baseline, windows: Iterable[Singles], device: str) -> tuple[Singles, Singles]:
    scores, embeddings = zip(*(network(torch.tensor(batch, device=device)) for batch in windows), strict=True)
    return torch.cat(scores).cpu().numpy(), torch.cat(embeddings).cpu().numpy()
