"""Triton kernels for the selective scan. A program takes one sequence and a block of channels.

It works on tiles of (time, channel, state), and carries the last state from one tile to the next.
"""

# mypy: disable-error-code="no-untyped-def"
import triton
import triton.language as tl

from cmr_agent.models.mamba.gpu_planes import D_DT, D_U, D_Y, DT, U, Y, plane


@triton.jit
def _chain(decay_before, drive_before, decay, drive):
    return decay_before * decay, decay * drive_before + drive


@triton.jit
def _recur(decay, drive, carried, step):
    """value[t] = decay[t] value[t - 1] + drive[t], and the last of them."""
    _, value = tl.associative_scan((decay, tl.where(step == 0, decay * carried + drive, drive)), 0, _chain)
    return value, tl.sum(tl.where(step == step.shape[0] - 1, value, 0.0), 0, keep_dims=True)


@triton.jit
def _axes(BT: tl.constexpr, BD: tl.constexpr, BN: tl.constexpr):
    d = tl.program_id(1) * BD + tl.arange(0, BD)
    return tl.arange(0, BT)[:, None, None], d[None, :, None], tl.arange(0, BN)[None, None, :]


@triton.jit
def _load(pointers, mask, like):
    """At the tile's full shape, so that every operand is dealt to the threads alike."""
    return tl.load(tl.broadcast_to(pointers, like.shape), mask, 0.0)


@triton.jit(do_not_specialize=["length"])
def scan_forward(
    planes, states, selection, a_log, length,
    D: tl.constexpr, N: tl.constexpr, RANK: tl.constexpr,
    BT: tl.constexpr, BD: tl.constexpr, BN: tl.constexpr, KEEP: tl.constexpr,
):  # fmt: skip
    """With KEEP, `states` gets the state after each token."""
    tokens, first = tl.num_programs(0).to(tl.int64) * length, tl.program_id(0).to(tl.int64) * length
    planes, states, selection = planes + first * D, states + first * D * N, selection + first * (RANK + 2 * N) + RANK
    step, d, n = _axes(BT, BD, BN)
    a = -tl.exp(tl.load(a_log + d * N + n, (d < D) & (n < N), 0.0))
    carried, tile = tl.zeros((1, BD, BN), tl.float32), step + d + n
    for start in tl.range(0, length, BT):
        t = start + step
        channel, by_channel = planes + t * D + d, (t < length) & (d < D)
        state, by_state = selection + t * (RANK + 2 * N) + n, (t < length) & (n < N)
        dt = _load(plane(channel, DT, tokens, D), by_channel, tile)
        drive = dt * _load(plane(channel, U, tokens, D), by_channel, tile) * _load(state, by_state, tile)
        c = _load(state + N, by_state, tile)
        h, carried = _recur(tl.exp(dt * a), drive, carried, step)
        tl.store(plane(channel, Y, tokens, D), tl.sum(h * c, 2, keep_dims=True), by_channel)
        if KEEP:
            tl.store(states + (t * D + d) * N + n, h, by_channel & by_state)


@triton.jit(do_not_specialize=["length"])
def scan_backward(
    d_planes, bc_parts, a_parts, planes, states, selection, a_log, length,
    D: tl.constexpr, N: tl.constexpr, RANK: tl.constexpr, BT: tl.constexpr, BD: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    """`bc_parts` is (block of channels, token, B and C), and `a_parts` is (sequence, channel, state)."""
    tokens, first = tl.num_programs(0).to(tl.int64) * length, tl.program_id(0).to(tl.int64) * length
    planes, states, selection = planes + first * D, states + first * D * N, selection + first * (RANK + 2 * N) + RANK
    d_planes, bc_parts = d_planes + first * D, bc_parts + (tl.program_id(1) * tokens + first) * 2 * N
    step, d, n = _axes(BT, BD, BN)
    a = -tl.exp(tl.load(a_log + d * N + n, (d < D) & (n < N), 0.0))
    carried, d_a, tile = tl.zeros((1, BD, BN), tl.float32), tl.zeros((1, BD, BN), tl.float32), step + d + n
    for start in tl.range(0, length, BT):
        t = length - 1 - start - step
        channel, d_channel, by_channel = planes + t * D + d, d_planes + t * D + d, (t >= 0) & (d < D)
        state, by_state = selection + t * (RANK + 2 * N) + n, (t >= 0) & (n < N)
        dt = _load(plane(channel, DT, tokens, D), by_channel, tile)
        next_dt = _load(plane(channel, DT, tokens, D) + D, by_channel & (t + 1 < length), tile)
        u, b = _load(plane(channel, U, tokens, D), by_channel, tile), _load(state, by_state, tile)
        d_y = _load(plane(d_channel, D_Y, tokens, D), by_channel, tile)
        kept = tl.exp(dt * a) * tl.load(states + ((t - 1) * D + d) * N + n, by_channel & by_state & (t > 0), 0.0)
        d_h, carried = _recur(tl.exp(next_dt * a), d_y * _load(state + N, by_state, tile), carried, step)

        d_a += tl.sum(d_h * kept * dt, 0, keep_dims=True)
        tl.store(plane(d_channel, D_U, tokens, D), tl.sum(d_h * dt * b, 2, keep_dims=True), by_channel)
        tl.store(plane(d_channel, D_DT, tokens, D), tl.sum(d_h * (kept * a + u * b), 2, keep_dims=True), by_channel)
        d_b = bc_parts + t * 2 * N + n
        tl.store(d_b, tl.sum(d_h * dt * u, 1, keep_dims=True), by_state)
        tl.store(d_b + N, tl.sum(d_y * (kept + dt * u * b), 1, keep_dims=True), by_state)
    tl.store(a_parts + (tl.program_id(0).to(tl.int64) * D + d) * N + n, d_a * a, (d < D) & (n < N))
