"""Triton kernels for all that surrounds the scan: the projections, the convolution and the gate.

A program takes a tile of tokens, of any sequences, and loops over blocks of channels. Tiles overlap by the
convolution's reach. Each program writes its own row of weight gradients for the caller to add, since atomics would
make training unrepeatable.
"""

# mypy: disable-error-code="no-untyped-def"
import triton
import triton.language as tl

from cmr_agent.models.mamba.gpu_planes import D_DT, D_GATE, D_U, D_Y, DT, DT_SLOPE, GATE, RAW, SIGNAL, U, Y, plane


@triton.jit
def _dot(left, right):
    return tl.dot(left, right, input_precision="tf32x3")


@triton.jit
def _load(matrix, rows, columns, height, WIDTH: tl.constexpr):
    """Zero outside the matrix. With `rows` as a row and `columns` as a column, it comes transposed."""
    return tl.load(matrix + rows * WIDTH + columns, (rows >= 0) & (rows < height) & (columns < WIDTH), 0.0)


@triton.jit
def _store(matrix, rows, columns, height, WIDTH: tl.constexpr, values):
    tl.store(matrix + rows * WIDTH + columns, values, (rows < height) & (columns < WIDTH))


@triton.jit
def _shifted(tile, by: tl.constexpr):
    """Row r is the tile's row r + by. Rows from beyond its ends wrap round."""
    rows = (tl.arange(0, tile.shape[0])[:, None] + by) & (tile.shape[0] - 1)
    return tile if by == 0 else tl.gather(tile, tl.broadcast_to(rows, tile.shape), 0)


@triton.jit
def _tile(tokens, BT: tl.constexpr, TAPS: tl.constexpr):
    """A column of tokens, and the end of those that are this program's own."""
    first = tl.program_id(0).to(tl.int64) * (BT - TAPS + 1)
    return first + tl.arange(0, BT)[:, None], tl.minimum(first + BT - TAPS + 1, tokens)


@triton.jit
def _silu(x):
    return x * tl.sigmoid(x)


@triton.jit
def _silu_slope(x):
    sigmoid = tl.sigmoid(x)
    return sigmoid * (1 + x * (1 - sigmoid))


@triton.jit
def _softplus(x):
    e = tl.exp(-tl.abs(x))
    return tl.maximum(x, 0.0) + tl.where(e < 0.01, e * (1 - e * (0.5 - e / 3)), tl.log(1 + e))


@triton.jit(do_not_specialize=["tokens", "length"])
def before_scan(
    planes, selection, x, in_proj, conv, conv_bias, x_proj, dt_proj, dt_bias, tokens, length,
    M: tl.constexpr, D: tl.constexpr, N: tl.constexpr, RANK: tl.constexpr, TAPS: tl.constexpr,
    BT: tl.constexpr, BM: tl.constexpr, BD: tl.constexpr, BS: tl.constexpr, KEEP: tl.constexpr,
):  # fmt: skip
    """`selection` has a row per token: the low-rank step, B and C."""
    token, end = _tile(tokens, BT, TAPS)
    read = token - (TAPS - 1)
    m, s = tl.arange(0, BM), tl.arange(0, BS)
    inputs, time = _load(x, read, m[None, :], tokens, M), (read % length).to(tl.int32)
    own = tl.where(tl.arange(0, BT)[:, None] >= TAPS - 1, read, end)
    selected = tl.zeros((BT, BS), tl.float32)
    for start in tl.range(0, D, BD, num_stages=1):
        d = start + tl.arange(0, BD)
        row = d[None, :]
        signal = _dot(inputs, _load(in_proj, row, m[:, None], D, M))
        gate = _dot(inputs, _load(in_proj + D * M, row, m[:, None], D, M))
        raw = tl.zeros((BT, BD), tl.float32) + _load(conv_bias, 0, row, 1, D)
        for back in tl.static_range(TAPS):
            raw += tl.where(time >= back, _shifted(signal, -back), 0.0) * _load(conv, row, TAPS - 1 - back, D, TAPS)
        u = _silu(raw)
        selected += _dot(u, _load(x_proj, s[None, :], d[:, None], RANK + 2 * N, D))
        _store(plane(planes, U, tokens, D), own, row, end, D, u)
        _store(plane(planes, GATE, tokens, D), own, row, end, D, gate)
        if KEEP:
            _store(plane(planes, SIGNAL, tokens, D), own, row, end, D, signal)
            _store(plane(planes, RAW, tokens, D), own, row, end, D, raw)
    _store(selection, own, s[None, :], end, RANK + 2 * N, selected)
    for start in tl.range(0, D, BD, num_stages=1):
        row = start + tl.arange(0, BD)[None, :]
        raw_dt = _dot(selected, _load(dt_proj, row, s[:, None], D, RANK)) + _load(dt_bias, 0, row, 1, D)
        _store(plane(planes, DT, tokens, D), own, row, end, D, _softplus(raw_dt))
        if KEEP:
            _store(plane(planes, DT_SLOPE, tokens, D), own, row, end, D, tl.sigmoid(raw_dt))


@triton.jit
def _ungated(planes, skip, token, row, end, tokens, D: tl.constexpr):
    """The scan's result with the skip added, and the gate."""
    u, y = (
        _load(plane(planes, U, tokens, D), token, row, end, D),
        _load(plane(planes, Y, tokens, D), token, row, end, D),
    )
    return y + u * _load(skip, 0, row, 1, D), _load(plane(planes, GATE, tokens, D), token, row, end, D)


@triton.jit(do_not_specialize=["tokens"])
def after_scan(
    out, planes, skip, out_proj, tokens,
    M: tl.constexpr, D: tl.constexpr, TAPS: tl.constexpr, BT: tl.constexpr, BM: tl.constexpr, BD: tl.constexpr,
):  # fmt: skip
    token, end = _tile(tokens, BT, TAPS)
    m, result = tl.arange(0, BM)[None, :], tl.zeros((BT, BM), tl.float32)
    for start in tl.range(0, D, BD, num_stages=1):
        d = start + tl.arange(0, BD)
        y, gate = _ungated(planes, skip, token, d[None, :], end, tokens, D)
        result += _dot(y * _silu(gate), _load(out_proj, m, d[:, None], M, D))
    _store(out, token, m, end, M, result)


@triton.jit(do_not_specialize=["tokens"])
def after_scan_backward(
    d_planes, parts, d_out, planes, skip, out_proj, tokens,
    M: tl.constexpr, D: tl.constexpr, TAPS: tl.constexpr, BT: tl.constexpr, BM: tl.constexpr, BD: tl.constexpr,
    PARTS: tl.constexpr,
):  # fmt: skip
    """A row of `parts` holds PARTS numbers, and ends with the gradient of `out_proj`."""
    token, end = _tile(tokens, BT, TAPS)
    d_out_proj = parts + (tl.program_id(0).to(tl.int64) + 1) * PARTS - M * D
    m = tl.arange(0, BM)
    d_result = _load(d_out, token, m[None, :], end, M)
    for start in tl.range(0, D, BD, num_stages=1):
        row = start + tl.arange(0, BD)[None, :]
        y, gate = _ungated(planes, skip, token, row, end, tokens, D)
        d_gated = _dot(d_result, _load(out_proj, m[:, None], row, M, D))
        _store(d_out_proj, m[:, None], row, M, D, _dot(tl.trans(d_result), y * _silu(gate)))
        _store(plane(d_planes, D_Y, tokens, D), token, row, end, D, d_gated * _silu(gate))
        _store(plane(d_planes, D_GATE, tokens, D), token, row, end, D, d_gated * y * _silu_slope(gate))


@triton.jit(do_not_specialize=["tokens", "length"])
def before_scan_backward(
    d_x, parts, d_planes, bc_parts, planes, selection, x, in_proj, conv, x_proj, dt_proj, skip, tokens, length,
    M: tl.constexpr, D: tl.constexpr, N: tl.constexpr, RANK: tl.constexpr, TAPS: tl.constexpr,
    BT: tl.constexpr, BM: tl.constexpr, BD: tl.constexpr, BS: tl.constexpr, PARTS: tl.constexpr, BLOCKS: tl.constexpr,
):  # fmt: skip
    """A row of `parts` starts with the gradients in the order of `Weights`, less `a_log`."""
    d_in_proj = parts + tl.program_id(0).to(tl.int64) * PARTS
    d_conv = d_in_proj + 2 * D * M
    d_conv_bias = d_conv + D * TAPS
    d_x_proj = d_conv_bias + D
    d_dt_proj = d_x_proj + (RANK + 2 * N) * D
    d_dt_bias = d_dt_proj + D * RANK
    d_skip = d_dt_bias + D
    token, end = _tile(tokens, BT, TAPS)
    own, ahead_in_sequence = token < end, (length - 1 - token % length).to(tl.int32)
    m, s = tl.arange(0, BM)[None, :], tl.arange(0, BS)

    d_selected, selected = tl.zeros((BT, BS), tl.float32), _load(selection, token, s[None, :], end, RANK + 2 * N)
    bc = tl.where(s < RANK, 2 * N, s - RANK)[None, :]
    for block in tl.range(BLOCKS, loop_unroll_factor=8):
        d_selected += _load(bc_parts + tokens.to(tl.int64) * block * 2 * N, token, bc, tokens, 2 * N)
    for start in tl.range(0, D, BD, num_stages=1):
        d = start + tl.arange(0, BD)
        row, column = d[None, :], d[:, None]
        d_raw_dt = _load(plane(d_planes, D_DT, tokens, D), token, row, tokens, D)
        d_raw_dt *= _load(plane(planes, DT_SLOPE, tokens, D), token, row, tokens, D)
        d_selected += _dot(d_raw_dt, _load(dt_proj, column, s[None, :], D, RANK))
        d_raw_dt = tl.where(own, d_raw_dt, 0.0)
        _store(d_dt_proj, column, s[None, :], D, RANK, _dot(tl.trans(d_raw_dt), selected))
        tl.store(d_dt_bias + d, tl.sum(d_raw_dt, 0), d < D)

    inputs, d_inputs = _load(x, token, m, end, M), tl.zeros((BT, BM), tl.float32)
    for start in tl.range(0, D, BD, num_stages=1):
        d = start + tl.arange(0, BD)
        row, column = d[None, :], d[:, None]
        raw = _load(plane(planes, RAW, tokens, D), token, row, tokens, D)
        signal = _load(plane(planes, SIGNAL, tokens, D), token, row, end, D)
        d_y = _load(plane(d_planes, D_Y, tokens, D), token, row, tokens, D)
        d_gate = _load(plane(d_planes, D_GATE, tokens, D), token, row, end, D)
        d_u = _load(plane(d_planes, D_U, tokens, D), token, row, tokens, D) + d_y * _load(skip, 0, row, 1, D)
        signal_weights, gate_weights = _load(in_proj, column, m, D, M), _load(in_proj + D * M, column, m, D, M)
        d_raw = (d_u + _dot(d_selected, _load(x_proj, s[:, None], row, RANK + 2 * N, D))) * _silu_slope(raw)
        d_signal = tl.zeros((BT, BD), tl.float32)
        for ahead in tl.static_range(TAPS):
            later = tl.where(own & (ahead <= ahead_in_sequence), _shifted(d_raw, ahead), 0.0)
            d_signal += later * _load(conv, row, TAPS - 1 - ahead, D, TAPS)
            tl.store(d_conv + d * TAPS + TAPS - 1 - ahead, tl.sum(later * signal, 0), d < D)
        u = tl.where(own, _silu(raw), 0.0)
        tl.store(d_conv_bias + d, tl.sum(tl.where(own, d_raw, 0.0), 0), d < D)
        tl.store(d_skip + d, tl.sum(d_y * u, 0), d < D)
        _store(d_x_proj, s[:, None], row, RANK + 2 * N, D, _dot(tl.trans(d_selected), u))
        _store(d_in_proj, column, m, D, M, _dot(tl.trans(d_signal), inputs))
        _store(d_in_proj + D * M, column, m, D, M, _dot(tl.trans(d_gate), inputs))
        d_inputs += _dot(d_signal, signal_weights) + _dot(d_gate, gate_weights)
    _store(d_x, token, m, end, M, d_inputs)
