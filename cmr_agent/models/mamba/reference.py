"""The block in plain torch, for any device and precision. The kernels are tested against it."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from cmr_agent.models.mamba.weights import Weights


def selective_scan(u: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """state[t] = exp(dt[t] a) state[t - 1] + dt[t] b[t] u[t], read out as c[t] · state[t].

    u, dt and the result are (batch, length, d_inner); a is (d_inner, d_state); b and c are (batch, length, d_state).
    """
    state = u.new_zeros(len(u), *a.shape)
    outputs = []
    for u_t, dt_t, b_t, c_t in zip(u.unbind(1), dt.unbind(1), b.unbind(1), c.unbind(1), strict=True):
        state = torch.exp(dt_t[..., None] * a) * state + (dt_t * u_t)[..., None] * b_t[:, None]
        outputs.append((state * c_t[:, None]).sum(-1))
    return torch.stack(outputs, dim=1)


def mix(x: Tensor, w: Weights, scan: Callable[..., Tensor] = selective_scan) -> Tensor:
    d_inner, d_state = w.a_log.shape
    signal, gate = F.linear(x, w.in_proj).chunk(2, dim=-1)
    past = F.pad(signal.mT, (w.conv.shape[-1] - 1, 0))
    u = F.silu(F.conv1d(past, w.conv, w.conv_bias, groups=d_inner)).mT
    step, b, c = F.linear(u, w.x_proj).split([w.dt_proj.shape[1], d_state, d_state], dim=-1)
    dt = F.softplus(F.linear(step, w.dt_proj, w.dt_bias))
    y = scan(u, dt, -torch.exp(w.a_log), b, c) + w.skip * u
    return F.linear(y * F.silu(gate), w.out_proj)
