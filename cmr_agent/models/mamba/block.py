"""The torch module: its parameters, and the choice of back end."""

import math
import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from cmr_agent.domain.errors import UserError
from cmr_agent.models.mamba.weights import Weights

Backend = Literal["auto", "numba", "triton", "mamba-ssm", "reference"]
BACKENDS: tuple[Backend, ...] = get_args(Backend)

_MODULES = {"numba": "cpu", "triton": "gpu", "mamba-ssm": "upstream", "reference": "reference"}
# In order of preference, each with the package that it needs.
_GPU_BACKENDS = {"triton": "triton", "mamba-ssm": "mamba_ssm", "reference": "torch"}
_STEP_RANGE = (1e-3, 1e-1)
TRITON_LIMITS = "d_model up to 64, d_state up to 32 and d_conv up to 8"


class MambaBlock(nn.Module):
    """(batch, length, d_model) to the same, causal along length. State dicts interchange with mamba-ssm's `Mamba`."""

    def __init__(
        self, d_model: int, d_state: int = 16, d_conv: int = 4, expand: int = 2, *, backend: Backend = "auto"
    ) -> None:
        super().__init__()
        if min(d_model, d_state, d_conv, expand) < 1:
            raise ValueError("d_model, d_state, d_conv and expand must each be at least 1.")
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.d_inner = d_inner = expand * d_model
        self.dt_rank = math.ceil(d_model / 16)
        self.backend = _known(backend)

        self.in_proj = nn.Linear(d_model, 2 * d_inner, bias=False)
        self.conv1d = nn.Conv1d(d_inner, d_inner, d_conv, groups=d_inner, padding=d_conv - 1)
        self.x_proj = nn.Linear(d_inner, self.dt_rank + 2 * d_state, bias=False)
        self.dt_proj = nn.Linear(self.dt_rank, d_inner)
        self.A_log = nn.Parameter(torch.arange(1.0, d_state + 1).log().repeat(d_inner, 1))
        self.D = nn.Parameter(torch.ones(d_inner))
        self.out_proj = nn.Linear(d_inner, d_model, bias=False)

        # Steps start log-uniform, so that the channels remember over different spans.
        step = torch.empty(d_inner).uniform_(*map(math.log, _STEP_RANGE)).exp()
        self.dt_proj.bias = nn.Parameter(step.expm1().log())

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 3 or x.shape[2] != self.d_model or x.shape[1] == 0:
            raise ValueError(f"Expected (batch, length >= 1, {self.d_model}), got {tuple(x.shape)}.")
        return _load(self._backend_for(x))(x, self.weights())

    def weights(self) -> Weights:
        conv, dt_proj = self.conv1d, self.dt_proj
        assert conv.bias is not None
        return Weights(
            self.in_proj.weight,
            conv.weight,
            conv.bias,
            self.x_proj.weight,
            dt_proj.weight,
            dt_proj.bias,
            self.A_log,
            self.D,
            self.out_proj.weight,
        )

    def _backend_for(self, x: Tensor) -> str:
        if self.backend != "auto":
            return self.backend
        if x.dtype != torch.float32:
            return "reference"
        if x.is_cuda:
            return gpu_backend(triton_holds(self.d_model, self.d_state, self.d_conv))
        return "numba" if x.is_cpu else "reference"


def triton_holds(d_model: int, d_state: int, d_conv: int) -> bool:
    """Its kernels keep whole tokens in shared memory."""
    return d_model <= 64 and d_state <= 32 and d_conv <= 8


@cache
def gpu_backend(small: bool = True) -> str:
    """What `auto` means on a GPU. It belongs to the host, not the model, which must still score on a CPU elsewhere."""
    chosen = os.environ.get("CMR_AGENT_GPU_BACKEND") or "auto"
    if chosen == "auto":
        installed = (backend for backend, package in _GPU_BACKENDS.items() if find_spec(package))
        return next(backend for backend in installed if small or backend != "triton")
    if chosen not in _GPU_BACKENDS:
        raise UserError(f"CMR_AGENT_GPU_BACKEND is {chosen!r}. Choose from auto, {', '.join(_GPU_BACKENDS)}.")
    return chosen


def set_backend(network: nn.Module, backend: Backend) -> None:
    """Switches every block in `network`. The weights stay as they are."""
    for module in network.modules():
        if isinstance(module, MambaBlock):
            module.backend = _known(backend)


def _known(backend: Backend) -> Backend:
    if backend not in BACKENDS:
        raise UserError(f"{backend!r} is not a Mamba back end. Choose from {', '.join(BACKENDS)}.")
    return backend


@cache
def _load(backend: str) -> Callable[[Tensor, Weights], Tensor]:
    try:
        mix: Callable[[Tensor, Weights], Tensor] = import_module(f"{__package__}.{_MODULES[backend]}").mix
    except ImportError as error:
        raise UserError(f"The {backend} back end cannot load ({error}). Install it: pip install {backend}") from error
    return mix
