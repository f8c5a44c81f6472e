"""Triton kernels. A program takes one sequence and a block of channels, and keeps their states in registers.

Tensors are contiguous with a row per token. `xz` holds the signal and then the gate, and `selection` the low-rank step,
B and C. Sums across programs are left as parts for the caller to add, since atomics would make training unrepeatable.
"""

# mypy: disable-error-code="no-untyped-def"
import triton
import triton.language as tl


@triton.jit
def _softplus(x):
    e = tl.exp(-tl.abs(x))
    return tl.maximum(x, 0.0) + tl.where(e < 0.01, e * (1 - e * (0.5 - e / 3)), tl.log(1 + e))


@triton.jit
def _silu_slope(x):
    sigmoid = tl.sigmoid(x)
    return sigmoid * (1 + x * (1 - sigmoid))


@triton.jit
def _convolve(xz, conv, bias, first, t, d, length, D: tl.constexpr, TAPS: tl.constexpr):
    """Before the SiLU, for a column of times and a row of channels."""
    value = tl.zeros((t.shape[0], d.shape[1]), tl.float32) + tl.load(bias + d, d < D, 0.0)
    for back in tl.static_range(TAPS):
        signal = tl.load(xz + (first + t - back) * 2 * D + d, (t >= back) & (t < length) & (d < D), 0.0)
        value += signal * tl.load(conv + d * TAPS + TAPS - 1 - back, d < D, 0.0)
    return value


@triton.jit
def conv_forward(u, xz, conv, bias, length, D: tl.constexpr, TAPS: tl.constexpr, BT: tl.constexpr, BD: tl.constexpr):
    first = tl.program_id(0).to(tl.int64) * length
    d = tl.program_id(1) * BD + tl.arange(0, BD)[None, :]
    t = tl.program_id(2) * BT + tl.arange(0, BT)[:, None]
    raw = _convolve(xz, conv, bias, first, t, d, length, D, TAPS)
    tl.store(u + (first + t) * D + d, raw * tl.sigmoid(raw), (t < length) & (d < D))


@triton.jit
def conv_backward(
    d_xz, parts, d_u, xz, conv, bias, length, D: tl.constexpr, TAPS: tl.constexpr, BT: tl.constexpr, BD: tl.constexpr
):
    """`parts` is (sequence, block of time, channel, the taps and then the bias)."""
    sequence = tl.program_id(0).to(tl.int64)
    first = sequence * length
    d = tl.program_id(1) * BD + tl.arange(0, BD)[None, :]
    t = tl.program_id(2) * BT + tl.arange(0, BT)[:, None]
    part = parts + ((sequence * tl.num_programs(2) + tl.program_id(2)) * D + d) * (TAPS + 1)
    signal = tl.load(xz + (first + t) * 2 * D + d, (t < length) & (d < D), 0.0)
    d_signal = tl.zeros((BT, BD), tl.float32)
    for ahead in tl.static_range(TAPS):
        d_raw = tl.load(d_u + (first + t + ahead) * D + d, (t + ahead < length) & (d < D), 0.0)
        d_raw *= _silu_slope(_convolve(xz, conv, bias, first, t + ahead, d, length, D, TAPS))
        d_signal += d_raw * tl.load(conv + d * TAPS + TAPS - 1 - ahead, d < D, 0.0)
        tl.store(part + TAPS - 1 - ahead, tl.sum(d_raw * signal, 0)[None, :], d < D)
        if ahead == 0:
            tl.store(part + TAPS, tl.sum(d_raw, 0)[None, :], d < D)
    tl.store(d_xz + (first + t) * 2 * D + d, d_signal, (t < length) & (d < D))


@triton.jit
def _token(u, raw_dt, selection, xz, token, d, n, D: tl.constexpr, N: tl.constexpr, RANK: tl.constexpr):
    """u, the step before its softplus, the gate, B and C."""
    b = selection + token * (RANK + 2 * N) + RANK + n
    return (
        tl.load(u + token * D + d, d < D, 0.0),
        tl.load(raw_dt + token * D + d, d < D, 0.0),
        tl.load(xz + token * 2 * D + D + d, d < D, 0.0),
        tl.load(b, n < N, 0.0),
        tl.load(b + N, n < N, 0.0),
    )


@triton.jit
def scan_forward(
    y, states, u, raw_dt, selection, xz, a_log, skip, length,
    D: tl.constexpr, N: tl.constexpr, RANK: tl.constexpr, BD: tl.constexpr, BN: tl.constexpr, KEEP: tl.constexpr,
):  # fmt: skip
    """With KEEP, `states` gets the state before each token, for the backward pass."""
    first = tl.program_id(0).to(tl.int64) * length
    d, n = tl.program_id(1) * BD + tl.arange(0, BD)[:, None], tl.arange(0, BN)[None, :]
    a = -tl.exp(tl.load(a_log + d * N + n, (d < D) & (n < N), 0.0))
    skip_d = tl.load(skip + d, d < D, 0.0)
    h = tl.zeros((BD, BN), tl.float32)
    for t in tl.range(length, num_stages=3):
        token = first + t
        u_t, raw, z, b, c = _token(u, raw_dt, selection, xz, token, d, n, D, N, RANK)
        if KEEP:
            tl.store(states + (token * D + d) * N + n, h, (d < D) & (n < N))
        dt = _softplus(raw)
        h = tl.exp(dt * a) * h + dt * u_t * b
        tl.store(y + token * D + d, (tl.sum(h * c, 1)[:, None] + skip_d * u_t) * z * tl.sigmoid(z), d < D)


@triton.jit
def scan_backward(
    d_u, d_raw_dt, d_xz, bc_parts, parts, d_y, states, u, raw_dt, selection, xz, a_log, skip, length,
    D: tl.constexpr, N: tl.constexpr, RANK: tl.constexpr, BD: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    """`bc_parts` is (token, block of channels, B and C); `parts` is (sequence, channel, a_log, skip and dt's bias)."""
    sequence = tl.program_id(0).to(tl.int64)
    d, n = tl.program_id(1) * BD + tl.arange(0, BD)[:, None], tl.arange(0, BN)[None, :]
    a = -tl.exp(tl.load(a_log + d * N + n, (d < D) & (n < N), 0.0))
    skip_d = tl.load(skip + d, d < D, 0.0)
    d_h, d_a = tl.zeros((BD, BN), tl.float32), tl.zeros((BD, BN), tl.float32)
    d_skip, d_bias = tl.zeros((BD, 1), tl.float32), tl.zeros((BD, 1), tl.float32)
    for t in tl.range(length, num_stages=3):
        token = (sequence + 1) * length - 1 - t
        u_t, raw, z, b, c = _token(u, raw_dt, selection, xz, token, d, n, D, N, RANK)
        dt = _softplus(raw)
        decay = tl.exp(dt * a)
        kept = decay * tl.load(states + (token * D + d) * N + n, (d < D) & (n < N), 0.0)
        h = kept + dt * u_t * b

        d_gated = tl.load(d_y + token * D + d, d < D, 0.0)
        y_t = tl.sum(h * c, 1)[:, None] + skip_d * u_t
        tl.store(d_xz + token * 2 * D + D + d, d_gated * y_t * _silu_slope(z), d < D)
        d_y_t = d_gated * z * tl.sigmoid(z)
        d_skip += d_y_t * u_t

        d_h += d_y_t * c
        d_b = bc_parts + (token * tl.num_programs(1) + tl.program_id(1)) * 2 * N + n
        tl.store(d_b, tl.sum(d_h * dt * u_t, 0)[None, :], n < N)
        tl.store(d_b + N, tl.sum(d_y_t * h, 0)[None, :], n < N)
        d_drive = tl.sum(d_h * b, 1)[:, None]
        d_raw = (tl.sum(d_h * kept * a, 1)[:, None] + d_drive * u_t) * tl.sigmoid(raw)
        tl.store(d_u + token * D + d, d_drive * dt + d_y_t * skip_d, d < D)
        tl.store(d_raw_dt + token * D + d, d_raw, d < D)
        d_bias += d_raw
        d_a += d_h * kept * dt
        d_h *= decay
    part = parts + (sequence * D + d) * (N + 2)
    tl.store(part + n, d_a * a, (d < D) & (n < N))
    tl.store(part + N, d_skip, d < D)
    tl.store(part + N + 1, d_bias, d < D)
