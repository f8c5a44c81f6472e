"""The whole block in one pass over a few sequences at a time, so that nothing in between leaves the cache.

Tables have a row per token, and the SIMD lanes run across channels.
"""

from typing import Any, NamedTuple

import numpy as np

from cmr_agent.models.jit import entry_point, kernel
from cmr_agent.models.mamba.cpu_tables import clear, padded, set_product, zeros
from cmr_agent.models.simd import LANES, LOG2_E, Table, broadcast, exp2, load, sigmoid, softplus, store, zero

_TOKENS_AT_A_TIME = 64


class Packed(NamedTuple):
    """The weights, or their gradients, with a padded column per channel."""

    signal: Table
    gate: Table
    conv: Table
    conv_bias: Table
    x_proj: Table
    dt_proj: Table
    dt_bias: Table
    a: Table
    skip: Table
    out_proj: Table


class Activations(NamedTuple):
    """What is computed on the way, or its gradient."""

    signal: Table
    gate: Table
    u: Table
    selection: Table  # the low-rank step, B and C
    dt: Table
    y: Table


@kernel
def pack(weights: Any) -> Packed:
    in_proj, conv, conv_bias, x_proj, dt_proj, dt_bias, a_log, skip, out_proj = weights
    d_inner, d_state = a_log.shape
    a = padded(a_log.T, d_state)
    for n in range(d_state):
        for d in range(0, d_inner, LANES):
            store(a, n, d, 0.0 - exp2(load(a, n, d) * LOG2_E))
    return Packed(
        padded(in_proj[:d_inner].T, len(out_proj)),
        padded(in_proj[d_inner:].T, len(out_proj)),
        padded(conv.reshape(d_inner, -1).T, conv.shape[2]),
        padded(conv_bias.reshape(1, -1), np.intp(1)),
        padded(x_proj, len(x_proj)),
        padded(dt_proj.T, dt_proj.shape[1]),
        padded(dt_bias.reshape(1, -1), np.intp(1)),
        a,
        padded(skip.reshape(1, -1), np.intp(1)),
        padded(out_proj, len(out_proj)),
    )


@kernel
def transposed(table: Table) -> Table:
    result: Table = padded(table.T, table.shape[1])
    return result


@kernel
def group_size(length: int) -> int:
    return max(1, _TOKENS_AT_A_TIME // length) * length


@kernel
def allocate(tokens: int, w: Packed) -> Activations:
    width = w.a.shape[1]
    selection = zeros(tokens, len(w.x_proj))
    return Activations(
        zeros(tokens, width),
        zeros(tokens, width),
        zeros(tokens, width),
        selection,
        zeros(tokens, width),
        zeros(tokens, width),
    )


@kernel
def convolve(out: Table, signal: Table, conv: Table, bias: Table, length: int) -> None:
    taps = len(conv)
    for token in range(len(out)):
        reach = min(taps, token % length + 1)
        for d in range(0, out.shape[1], LANES):
            value = load(bias, 0, d)
            for back in range(reach):
                value += load(conv, taps - 1 - back, d) * load(signal, token - back, d)
            store(out, token, d, value)


@kernel
def select(act: Activations, x: Table, w: Packed, x_proj_t: Table, length: int) -> None:
    """Everything before the scan."""
    signal, gate, u, selection, dt, _ = act
    set_product(signal, x, w.signal)
    set_product(gate, x, w.gate)
    convolve(u, signal, w.conv, w.conv_bias, length)
    for token in range(len(u)):
        for d in range(0, u.shape[1], LANES):
            value = load(u, token, d)
            store(u, token, d, value * sigmoid(value))
    set_product(selection, u, x_proj_t)
    set_product(dt, selection, w.dt_proj)
    dt_bias = w.dt_bias
    for token in range(len(u)):
        for d in range(0, u.shape[1], LANES):
            store(dt, token, d, softplus(load(dt, token, d) + load(dt_bias, 0, d)))


@kernel
def _scan_and_gate(act: Activations, w: Packed, state: Table, length: int) -> None:
    _, gate, u, selection, dt, y = act
    a, skip = w.a, w.skip
    d_state, b_at = len(a), len(w.dt_proj)
    for first in range(0, len(u), length):
        for d in range(0, u.shape[1], LANES):
            clear(state)
            for token in range(first, first + length):
                u_t, dt_t = load(u, token, d), load(dt, token, d)
                drive, rate, y_t = dt_t * u_t, dt_t * LOG2_E, zero()
                for n in range(d_state):
                    h = exp2(rate * load(a, n, d)) * load(state, 0, n * LANES)
                    h += drive * broadcast(selection, token, b_at + n)
                    store(state, 0, n * LANES, h)
                    y_t += h * broadcast(selection, token, b_at + d_state + n)
                z = load(gate, token, d)
                store(y, token, d, (y_t + load(skip, 0, d) * u_t) * (z * sigmoid(z)))


@entry_point
def forward(out: Table, x: Table, length: int, weights: Any) -> None:
    """x is (batch * length, d_model), and out the same but padded."""
    w = pack(weights)
    x_proj_t, out_proj_t = transposed(w.x_proj), transposed(w.out_proj)
    state = zeros(np.intp(1), len(w.a) * LANES)
    group = group_size(length)
    act = allocate(min(group, len(x)), w)
    for first in range(0, len(x), group):
        tokens = x[first : first + group]
        if len(tokens) < len(act.u):
            act = allocate(len(tokens), w)
        select(act, tokens, w, x_proj_t, length)
        _scan_and_gate(act, w, state, length)
        set_product(out[first : first + group], act.y, out_proj_t)
