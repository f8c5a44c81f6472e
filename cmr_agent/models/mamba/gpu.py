"""The Triton back end: torch does the projections, and our kernels the convolution, scan and gate."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from cmr_agent.domain.errors import UserError
from cmr_agent.models.mamba import gpu_kernels
from cmr_agent.models.mamba.weights import Weights

_CONV_BLOCK = 32
_STATES_PER_WARP = 128  # a scan program is one warp, so its sums need no shared memory


def mix(x: Tensor, w: Weights) -> Tensor:
    if not (x.is_cuda or triton.knobs.runtime.interpret) or x.dtype != torch.float32:
        raise UserError("The triton back end needs float32 on a GPU. Choose the auto back end.")
    with torch.cuda.device_of(x):
        keep = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *w))
        result: Tensor = _Fused.apply(keep, x, *w)
    return result


def conv_launch(batch: int, length: int, w: Weights) -> tuple[tuple[int, ...], dict[str, int]]:
    """The grid, and the compile-time arguments and options."""
    d_inner, _, taps = w.conv.shape
    grid = batch, -(-d_inner // _CONV_BLOCK), -(-length // _CONV_BLOCK)
    return grid, {"D": d_inner, "TAPS": taps, "BT": _CONV_BLOCK, "BD": _CONV_BLOCK, "enable_fp_fusion": True}


def scan_launch(batch: int, w: Weights) -> tuple[tuple[int, ...], dict[str, int]]:
    d_inner, d_state = w.a_log.shape
    states = 1 << (d_state - 1).bit_length()
    channels = max(1, _STATES_PER_WARP // states)
    sizes = {"D": d_inner, "N": d_state, "RANK": w.dt_proj.shape[1], "BD": channels, "BN": states}
    return (batch, -(-d_inner // channels)), sizes | {"num_warps": 1, "enable_fp_fusion": True}


class _Fused(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(ctx: Any, keep: bool, x: Tensor, *weights: Tensor) -> Tensor:
        w = Weights(*(weight.contiguous() for weight in weights))
        batch, length, d_model = x.shape
        tokens = x.reshape(-1, d_model)
        xz = F.linear(tokens, w.in_proj)
        u, y = x.new_empty(2, len(tokens), len(w.skip))
        grid, sizes = conv_launch(batch, length, w)
        gpu_kernels.conv_forward[grid](u, xz, w.conv, w.conv_bias, length, **sizes)

        grid, sizes = scan_launch(batch, w)
        selection = F.linear(u, w.x_proj)
        raw_dt = F.linear(selection[:, : sizes["RANK"]], w.dt_proj, w.dt_bias)
        states = x.new_empty(len(tokens), *w.a_log.shape) if keep else y
        scanned = states, u, raw_dt, selection, xz
        gpu_kernels.scan_forward[grid](y, *scanned, w.a_log, w.skip, length, **sizes, KEEP=keep)
        if keep:
            ctx.save_for_backward(tokens, y, *scanned, *w)
        return F.linear(y.view(batch, length, len(w.skip)), w.out_proj)

    @staticmethod
    @once_differentiable
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        tokens, y, states, u, raw_dt, selection, xz, *weights = ctx.saved_tensors
        w = Weights(*weights)
        batch, length, d_model = d_out.shape
        d_inner, d_state = w.a_log.shape
        d_out = d_out.reshape(-1, d_model)

        grid, sizes = scan_launch(batch, w)
        d_u, d_raw_dt, d_xz = torch.empty_like(u), torch.empty_like(u), torch.empty_like(xz)
        bc_parts, scan_parts = u.new_empty(len(u), grid[1], 2 * d_state), u.new_empty(batch, d_inner, d_state + 2)
        results = d_u, d_raw_dt, d_xz, bc_parts, scan_parts
        scanned = states, u, raw_dt, selection, xz, w.a_log, w.skip
        gpu_kernels.scan_backward[grid](*results, d_out @ w.out_proj, *scanned, length, **sizes)
        d_selection = torch.cat([d_raw_dt @ w.dt_proj, bc_parts.sum(1)], dim=1)
        d_u.addmm_(d_selection, w.x_proj)

        grid, sizes = conv_launch(batch, length, w)
        conv_parts = u.new_empty(batch * grid[2], d_inner, sizes["TAPS"] + 1)
        gpu_kernels.conv_backward[grid](d_xz, conv_parts, d_u, xz, w.conv, w.conv_bias, length, **sizes)

        d_conv, d_scan = conv_parts.sum(0), scan_parts.sum(0)
        gradients = Weights(
            in_proj=d_xz.T @ tokens,
            conv=d_conv[:, None, :-1],
            conv_bias=d_conv[:, -1],
            x_proj=d_selection.T @ u,
            dt_proj=d_raw_dt.T @ selection[:, : w.dt_proj.shape[1]],
            dt_bias=d_scan[:, -1],
            a_log=d_scan[:, :-2],
            skip=d_scan[:, -2],
            out_proj=d_out.T @ y,
        )
        return None, d_xz.view(batch, length, 2 * d_inner) @ w.in_proj, *gradients
