"""The one training loop, shared by our networks and the baselines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cmr_agent.domain.errors import UserError
from cmr_agent.models.arrays import Floats, Progress, Weights

_CHECK_EVERY = 25
_PATIENCE = 150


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


@contextmanager
def _one_thread() -> Iterator[None]:
    """Steps are too small to share out, and on a busy machine threads that wait for each other cost many times more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def train(
    module: Any,
    draw: Callable[[np.random.Generator], Floats],
    steps: int,
    *,
    learning_rate: float = 5e-3,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress | None = None,
    validation: Floats | None = None,
) -> None:
    """Minimises `module.loss(batch)` over batches from `draw`, and leaves the module on `device` for scoring.

    Given a validation batch, it ends with the averaged weights that did best on it, and stops once they get no better.
    """
    rng = np.random.default_rng(seed)
    module.to(device).train()
    parameters = list(module.parameters())
    optimiser = torch.optim.AdamW(parameters, learning_rate, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    best = None if validation is None else _Best(module, torch.tensor(validation, device=device))
    warm_up = min(0.1 * steps, 30)
    with seeded(seed), _one_thread():
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = learning_rate * min((step + 1) / warm_up, 1 - step / steps)
            optimiser.zero_grad()
            module.loss(torch.tensor(draw(rng), device=device)).backward()
            nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            optimiser.step()
            if progress and step % 10 == 0:
                progress(step / steps, "training")
            if best and not best.follow(step, steps):
                break
    optimiser.zero_grad()
    if best:
        module.load_state_dict(best.weights)
    module.eval()
    if not all(parameter.isfinite().all() for parameter in parameters):
        raise UserError("training diverged; lower learning_rate in [detector]")


class _Best:
    """A running average of a module's weights, and the best that it has been."""

    def __init__(self, module: Any, validation: Tensor) -> None:
        self.live, self.average, self.validation = list(module.parameters()), deepcopy(module).eval(), validation
        self.averaged = list(self.average.parameters())
        self.weights, self.loss, self.step = module.state_dict(), inf, 0

    @torch.no_grad()
    def follow(self, step: int, steps: int) -> bool:
        """False once further training is of no use."""
        torch._foreach_lerp_(self.averaged, self.live, 1 / (1 + step / 12))
        if (steps - 1 - step) % _CHECK_EVERY == 0 and (loss := float(self.average.loss(self.validation))) < self.loss:
            self.weights, self.loss, self.step = deepcopy(self.average.state_dict()), loss, step
        return step - self.step < _PATIENCE


def weights_of(module: nn.Module) -> Weights:
    return {name: tensor.detach().cpu().numpy() for name, tensor in module.state_dict().items()}


def restore[Module: nn.Module](module: Module, weights: Weights) -> Module:
    """The module shares the arrays' memory."""
    module.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()}, assign=True)
    return module.eval().requires_grad_(False)
