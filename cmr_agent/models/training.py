"""The one training loop, shared by our networks and the baselines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from cmr_agent.domain.errors import UserError
from cmr_agent.models.arrays import Floats, Progress, Weights


def choose_device(device: str = "auto") -> str:
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise UserError(f'the device is "{device}" but torch finds no GPU; choose "auto" or "cpu"')
    return device


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Modules built inside start from the same weights every time. The caller's generator is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def train(
    module: Any,
    draw: Callable[[np.random.Generator], Floats],
    steps: int,
    *,
    learning_rate: float = 5e-3,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress | None = None,
) -> None:
    """Minimises `module.loss(batch)` over batches from `draw`, and leaves the module on `device` for scoring."""
    rng = np.random.default_rng(seed)
    module.to(device).train()
    optimiser = torch.optim.AdamW(module.parameters(), learning_rate, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    with seeded(seed):
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = learning_rate * min((step + 1) / (0.1 * steps), (1 - step / steps) / 0.9)
            optimiser.zero_grad()
            module.loss(torch.tensor(draw(rng), device=device)).backward()
            nn.utils.clip_grad_norm_(module.parameters(), 1.0, foreach=True)
            optimiser.step()
            if progress and step % 10 == 0:
                progress(step / steps, "training")
    optimiser.zero_grad()
    module.eval()
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise UserError("training diverged; lower learning_rate in [detector]")


def weights_of(module: nn.Module) -> Weights:
    return {name: tensor.detach().cpu().numpy() for name, tensor in module.state_dict().items()}


def restore(module: nn.Module, weights: Weights) -> None:
    """The module shares the arrays' memory."""
    module.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()}, assign=True)
    module.eval().requires_grad_(False)
