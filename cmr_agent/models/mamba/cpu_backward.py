"""The block's gradients. The forward pass is done again here, which costs less than fetching it from memory."""

from typing import Any

import numpy as np

from cmr_agent.models.jit import entry_point, inline, kernel
from cmr_agent.models.mamba.cpu_forward import (
    Activations,
    Packed,
    allocate,
    convolve,
    group_size,
    pack,
    select,
    transposed,
)
from cmr_agent.models.mamba.cpu_tables import add, add_outer, add_product, clear, padded, set_product, zeros
from cmr_agent.models.simd import LANES, LOG2_E, Table, broadcast, exp2, load, sigmoid, silu_slope, store, total, zero


@kernel
def _replay(act: Activations, grad: Activations, w: Packed, dw: Packed, history: Table, first: int, d: int) -> None:
    """Scans one register of channels of one sequence, and takes grad.y back through the gate.

    Row t + 1 of `history` gets each state and its decay after token t; row 0 stays zero.
    """
    _, gate, u, selection, dt, y = act
    a, d_gate, d_y = w.a, grad.gate, grad.y
    d_state, b_at = len(a), len(w.dt_proj)
    skip, d_skip = load(w.skip, 0, d), zero()
    for t in range(len(history) - 1):
        token = first + t
        u_t, dt_t = load(u, token, d), load(dt, token, d)
        drive, rate, y_t = dt_t * u_t, dt_t * LOG2_E, skip * u_t
        for n in range(d_state):
            decay = exp2(rate * load(a, n, d))
            h = decay * load(history, t, 2 * n * LANES) + drive * broadcast(selection, token, b_at + n)
            store(history, t + 1, 2 * n * LANES, h)
            store(history, t + 1, (2 * n + 1) * LANES, decay)
            y_t += h * broadcast(selection, token, b_at + d_state + n)
        z, d_gated = load(gate, token, d), load(d_y, token, d)
        opening = sigmoid(z)
        store(y, token, d, y_t * z * opening)
        store(d_gate, token, d, d_gated * y_t * silu_slope(z, opening))
        store(d_y, token, d, d_gated * z * opening)
        d_skip += d_gated * z * opening * u_t
    add(dw.skip, 0, d, d_skip)


@kernel
def _unwind(
    act: Activations,
    grad: Activations,
    w: Packed,
    dw: Packed,
    history: Table,
    d_bc: Table,
    carry: Table,
    first: int,
    d: int,
) -> None:
    """Runs that scan backwards. The gradients of B and C are added to `d_bc` lane by lane, to be summed later."""
    u, selection, dt, d_u, d_dt, d_y, a, d_a = act.u, act.selection, act.dt, grad.u, grad.dt, grad.y, w.a, dw.a
    d_state, b_at = len(a), len(w.dt_proj)
    skip = load(w.skip, 0, d)
    clear(carry)
    for t in range(len(history) - 2, -1, -1):
        token = first + t
        u_t, dt_t, d_y_t = load(u, token, d), load(dt, token, d), load(d_y, token, d)
        drive, d_drive, d_dt_t = dt_t * u_t, zero(), zero()
        for n in range(d_state):
            d_h = load(carry, 0, n * LANES) + d_y_t * broadcast(selection, token, b_at + d_state + n)
            add(d_bc, t, n * LANES, d_h * drive)
            add(d_bc, t, (d_state + n) * LANES, d_y_t * load(history, t + 1, 2 * n * LANES))
            d_drive += d_h * broadcast(selection, token, b_at + n)
            d_previous = d_h * load(history, t + 1, (2 * n + 1) * LANES)
            store(carry, 0, n * LANES, d_previous)
            d_exponent = d_previous * load(history, t, 2 * n * LANES)
            d_dt_t += d_exponent * load(a, n, d)
            add(d_a, n, d, d_exponent * dt_t)
        store(d_u, token, d, d_drive * dt_t + d_y_t * skip)
        store(d_dt, token, d, d_dt_t + d_drive * u_t)


@kernel
def _scan_backward(act: Activations, grad: Activations, w: Packed, dw: Packed, history: Table, d_bc: Table) -> None:
    length, d_selection, b_at = len(d_bc), grad.selection, len(w.dt_proj)
    carry = zeros(np.intp(1), len(w.a) * LANES)
    clear(d_selection)
    for first in range(0, len(act.u), length):
        for d in range(0, act.u.shape[1], LANES):
            _replay(act, grad, w, dw, history, first, d)
            _unwind(act, grad, w, dw, history, d_bc, carry, first, d)
        for t in range(length):
            for n in range(2 * len(w.a)):
                d_selection[first + t, b_at + n] = total(load(d_bc, t, n * LANES))
                store(d_bc, t, n * LANES, zero())


@kernel
def _step_backward(act: Activations, grad: Activations, w: Packed, dw: Packed, dt_proj_t: Table) -> None:
    """From dt back to u. Overwrites act.dt with its value before the softplus."""
    raw, d_dt, bias, d_bias = act.dt, grad.dt, w.dt_bias, dw.dt_bias
    set_product(raw, act.selection, w.dt_proj)
    for token in range(len(raw)):
        for d in range(0, raw.shape[1], LANES):
            d_raw = load(d_dt, token, d) * sigmoid(load(raw, token, d) + load(bias, 0, d))
            store(d_dt, token, d, d_raw)
            add(d_bias, 0, d, d_raw)
    add_outer(dw.dt_proj, act.selection, d_dt)
    add_product(grad.selection, d_dt, dt_proj_t)
    add_outer(dw.x_proj, grad.selection, act.u)
    add_product(grad.u, grad.selection, w.x_proj)


@kernel
def _conv_backward(act: Activations, grad: Activations, w: Packed, dw: Packed, length: int) -> None:
    """From u back to the signal. Overwrites act.u with its value before the SiLU."""
    signal, raw, d_signal, d_u = act.signal, act.u, grad.signal, grad.u
    conv, d_conv, d_bias = w.conv, dw.conv, dw.conv_bias
    taps = len(conv)
    convolve(raw, signal, conv, w.conv_bias, length)
    clear(d_signal)
    for token in range(len(raw)):
        reach = min(taps, token % length + 1)
        for d in range(0, raw.shape[1], LANES):
            value = load(raw, token, d)
            d_raw = load(d_u, token, d) * silu_slope(value, sigmoid(value))
            add(d_bias, 0, d, d_raw)
            for back in range(reach):
                add(d_conv, taps - 1 - back, d, d_raw * load(signal, token - back, d))
                add(d_signal, token - back, d, d_raw * load(conv, taps - 1 - back, d))


@kernel
def _like(table: Table) -> Table:
    result: Table = zeros(len(table), table.shape[1])
    return result


@inline
def _zero_gradients(w: Packed) -> Packed:
    signal, gate, conv, conv_bias, x_proj, dt_proj, dt_bias, a, skip, out_proj = w
    return Packed(
        _like(signal), _like(gate), _like(conv), _like(conv_bias), _like(x_proj),
        _like(dt_proj), _like(dt_bias), _like(a), _like(skip), _like(out_proj),
    )  # fmt: skip


@entry_point
def backward(d_x: Table, d_out: Table, x: Table, length: int, weights: Any) -> Packed:
    """Fills d_x, which is padded, and returns the weights' gradients; that of `a` is by its logarithm."""
    w = pack(weights)
    dw: Packed = _zero_gradients(w)
    x_proj_t, signal_t, gate_t = transposed(w.x_proj), transposed(w.signal), transposed(w.gate)
    # As wide as the selection, so that its product leaves the gradients of B and C as they are.
    dt_proj_t = transposed(padded(w.dt_proj, len(w.x_proj)))
    history, d_bc = zeros(length + 1, 2 * len(w.a) * LANES), zeros(length, 2 * len(w.a) * LANES)
    group = group_size(length)
    act, grad = allocate(min(group, len(x)), w), allocate(min(group, len(x)), w)
    for first in range(0, len(x), group):
        tokens, d_result, d_tokens = x[first : first + group], d_out[first : first + group], d_x[first : first + group]
        if len(tokens) < len(act.u):
            act, grad = allocate(len(tokens), w), allocate(len(tokens), w)
        select(act, tokens, w, x_proj_t, length)
        set_product(grad.y, d_result, w.out_proj)
        _scan_backward(act, grad, w, dw, history, d_bc)
        add_outer(dw.out_proj, d_result, act.y)
        _step_backward(act, grad, w, dw, dt_proj_t)
        _conv_backward(act, grad, w, dw, length)
        add_outer(dw.signal, tokens, grad.signal)
        add_outer(dw.gate, tokens, grad.gate)
        set_product(d_tokens, grad.signal, signal_t)
        add_product(d_tokens, grad.gate, gate_t)
    for n in range(len(w.a)):
        for d in range(0, w.a.shape[1], LANES):
            store(dw.a, n, d, load(dw.a, n, d) * load(w.a, n, d))
    return dw
