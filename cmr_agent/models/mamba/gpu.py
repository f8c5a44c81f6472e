"""The Triton back end: three kernels each way. At our sizes a launch costs more than the arithmetic in it."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import triton
from torch import Size, Tensor
from torch.autograd.function import once_differentiable

from cmr_agent.domain.errors import UserError
from cmr_agent.models.mamba import gpu_planes, gpu_scan, gpu_tokens
from cmr_agent.models.mamba.block import TRITON_LIMITS, triton_holds
from cmr_agent.models.mamba.weights import Weights


def mix(x: Tensor, w: Weights) -> Tensor:
    if not (x.is_cuda or triton.knobs.runtime.interpret) or x.dtype != torch.float32:
        raise UserError("The triton back end needs float32 on a GPU. Choose the auto back end.")
    x, w = x.contiguous(), Weights(*map(Tensor.contiguous, w))
    with torch.cuda.device_of(x):
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *w)):
            result: Tensor = _Trained.apply(x, *w)
            return result
        return _forward(x, w, keep=False)[0]


class Plan:
    """The kernels, each with its compile-time arguments for one size of block."""

    def __init__(self, d_model: int, d_inner: int, d_state: int, rank: int, taps: int) -> None:
        if not triton_holds(d_model, d_state, taps):
            raise UserError(f"The triton back end takes {TRITON_LIMITS}. Choose the auto back end.")
        self.d_inner, self.d_state, self.selected = d_inner, d_state, rank + 2 * d_state
        self.gradients = [d_inner * each for each in (2 * d_model, taps, 1, self.selected, rank, 1, 1, d_model)]
        wide, states = _padded(d_model, 16), _padded(d_state, 1)
        sizes = {"M": d_model, "D": d_inner, "N": d_state, "RANK": rank, "TAPS": taps, "PARTS": sum(self.gradients)}
        forward = sizes | {"BT": 32, "BD": 128 // states, "BN": states}
        backward = forward | {"BT": 16}
        self.forward_blocks, self.backward_blocks = (triton.cdiv(d_inner, each["BD"]) for each in (forward, backward))
        tokens = sizes | {"BT": _padded(2 * taps, 32), "BM": wide, "BS": _padded(self.selected, 16)}
        tokens |= {"BD": max(min(64, 2048 // max(wide, tokens["BS"])), 16)}
        self.tokens_per_tile = tokens["BT"] - taps + 1

        self.before_scan = _launcher(gpu_tokens.before_scan, tokens)
        self.scan = _launcher(gpu_scan.scan_forward, forward)
        self.after_scan = _launcher(gpu_tokens.after_scan, tokens)
        self.after_scan_backward = _launcher(gpu_tokens.after_scan_backward, tokens)
        self.scan_backward = _launcher(gpu_scan.scan_backward, backward)
        self.before_scan_backward = _launcher(
            gpu_tokens.before_scan_backward, tokens | {"BLOCKS": self.backward_blocks}
        )


def _padded(size: int, least: int) -> int:
    return max(1 << (size - 1).bit_length(), least)


def _launcher(kernel: Any, sizes: dict[str, int]) -> Callable[..., Any]:
    fixed = {name: size for name, size in sizes.items() if name in kernel.arg_names or name == "num_warps"}
    return lambda grid, *arguments, **more: kernel.run(*arguments, grid=grid, warmup=False, **fixed, **more)


@cache
def _plan(out_proj: Size, a_log: Size, dt_proj: Size, conv: Size) -> Plan:
    return Plan(out_proj[0], out_proj[1], a_log[1], dt_proj[1], conv[2])


def _forward(x: Tensor, w: Weights, keep: bool) -> tuple[Tensor, Plan, Tensor, Tensor, Tensor]:
    plan, (batch, length, _) = _plan(w.out_proj.shape, w.a_log.shape, w.dt_proj.shape, w.conv.shape), x.shape
    tokens = batch * length
    tiles = (-(-tokens // plan.tokens_per_tile),)
    planes = x.new_empty(gpu_planes.TRAINING_PLANES if keep else gpu_planes.SCORING_PLANES, tokens, plan.d_inner)
    selection, out = x.new_empty(tokens, plan.selected), torch.empty_like(x)
    states = x.new_empty(tokens, plan.d_inner, plan.d_state) if keep else planes
    plan.before_scan(tiles, planes, selection, x, *w[:6], tokens, length, KEEP=keep)
    plan.scan((batch, plan.forward_blocks), planes, states, selection, w.a_log, length, KEEP=keep)
    plan.after_scan(tiles, out, planes, w.skip, w.out_proj, tokens)
    return out, plan, planes, states, selection


class _Trained(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *weights: Tensor) -> Tensor:
        out, ctx.plan, *kept = _forward(x, Weights(*weights), keep=True)
        ctx.save_for_backward(x, *kept, *weights)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, ...]:
        x, planes, states, selection, *weights = ctx.saved_tensors
        plan, w, (batch, length, _), tokens = ctx.plan, Weights(*weights), x.shape, len(selection)
        tiles, blocks = (-(-tokens // plan.tokens_per_tile),), plan.backward_blocks
        d_x, d_planes = torch.empty_like(x), x.new_empty(gpu_planes.GRADIENT_PLANES, tokens, plan.d_inner)
        parts, a_parts = x.new_empty(*tiles, sum(plan.gradients)), x.new_empty(batch, *w.a_log.shape)
        bc_parts = x.new_empty(blocks, tokens, 2 * plan.d_state)

        plan.after_scan_backward(tiles, d_planes, parts, d_out.contiguous(), planes, w.skip, w.out_proj, tokens)
        plan.scan_backward((batch, blocks), d_planes, bc_parts, a_parts, planes, states, selection, w.a_log, length)
        read = planes, selection, x, w.in_proj, w.conv, w.x_proj, w.dt_proj, w.skip
        plan.before_scan_backward(tiles, d_x, parts, d_planes, bc_parts, *read, tokens, length)

        flat = parts.sum(0).split_with_sizes(plan.gradients)
        return d_x, *map(Tensor.view_as, (*flat[:6], a_parts.sum(0), *flat[6:]), w, strict=True)
