"""The numba back end: hands tensors to the fused kernel, and shares large batches among torch's threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cmr_agent.domain.errors import UserError
from cmr_agent.models.mamba import cpu_backward, cpu_forward
from cmr_agent.models.mamba.weights import Weights
from cmr_agent.models.simd import LANES, Table

# In tokens times channels: about half a millisecond, several times what it costs to start a thread.
_WORK_PER_THREAD = 100_000


def mix(x: Tensor, w: Weights) -> Tensor:
    if not all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in (x, *w)):
        raise UserError("The numba back end needs the block and its input in float32 on the CPU.")
    result: Tensor = _Fused.apply(x, *w) if torch.is_grad_enabled() else _forward(x, w)
    return result


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *weights: Tensor) -> Tensor:
        ctx.save_for_backward(x, *weights)
        return _forward(x, weights)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, ...]:
        x, *weights = ctx.saved_tensors
        d_inner = len(weights[1])
        tokens, d_tokens, arrays, d_x = _tokens(x), _tokens(d_out), _arrays(weights), _padded_like(x)
        parts = _share(
            lambda rows: cpu_backward.backward(d_x[rows], d_tokens[rows], tokens[rows], x.shape[1], arrays), x, d_inner
        )
        dw = cpu_forward.Packed(*(sum(rest, first)[:, :d_inner] for first, *rest in zip(*parts, strict=True)))
        gradients = (
            np.hstack([dw.signal, dw.gate]).T,
            dw.conv.T[:, None],
            dw.conv_bias[0],
            dw.x_proj,
            dw.dt_proj.T,
            dw.dt_bias[0],
            dw.a.T,
            dw.skip[0],
            dw.out_proj,
        )
        return _unpadded(d_x, x), *(torch.from_numpy(gradient.copy()) for gradient in gradients)


def _forward(x: Tensor, weights: Sequence[Tensor]) -> Tensor:
    tokens, arrays, out = _tokens(x), _arrays(weights), _padded_like(x)
    _share(lambda rows: cpu_forward.forward(out[rows], tokens[rows], x.shape[1], arrays), x, len(arrays[1]))
    return _unpadded(out, x)


def _share[T](work: Callable[[slice], T], x: Tensor, d_inner: int) -> list[T]:
    """Plain threads, since numba's own pool cannot be entered from two threads or survive a fork everywhere."""
    batch, length, _ = x.shape
    threads = min(torch.get_num_threads(), batch, batch * length * d_inner // _WORK_PER_THREAD)
    if threads < 2:
        return [work(slice(None))]
    own, *rest = (slice(batch * i // threads * length, batch * (i + 1) // threads * length) for i in range(threads))
    with ThreadPoolExecutor(len(rest)) as pool:
        others = pool.map(work, rest)
        return [work(own), *others]


def _arrays(tensors: Sequence[Tensor]) -> tuple[Table, ...]:
    return tuple([tensor.contiguous().numpy() for tensor in tensors])


def _tokens(x: Tensor) -> Table:
    return x.contiguous().numpy().reshape(-1, x.shape[2])


def _padded_like(x: Tensor) -> Table:
    batch, length, d_model = x.shape
    return torch.empty(batch * length, -(-d_model // LANES) * LANES, dtype=torch.float32).numpy()


def _unpadded(table: Table, like: Tensor) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(table[:, : like.shape[2]]).reshape(like.shape))
