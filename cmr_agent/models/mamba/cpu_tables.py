"""Tables for the CPU kernel: float32, rows padded to whole SIMD registers, and their product.

At a block's sizes a BLAS call costs more than its arithmetic, and may start threads of its own. This product also
gives a row the same bits whatever batch it comes in.
"""

from typing import Any

import numpy as np

from cmr_agent.models.jit import inline, kernel
from cmr_agent.models.simd import LANES, Table, broadcast, load, store, zero


@kernel
def zeros(rows: int, columns: int) -> Table:
    """Starts on a register boundary: a load across two cache lines costs double."""
    width = -(-columns // LANES) * LANES
    memory = np.zeros(rows * width + LANES, np.float32)
    start = -(np.intp(memory.ctypes.data) // 4) % LANES
    return memory[start : start + rows * width].reshape(rows, width)


@kernel
def padded(source: Table, height: int) -> Table:
    table: Table = zeros(height, source.shape[1])
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            table[row, column] = source[row, column]
    return table


@inline
def add(table: Table, row: int, column: int, value: Any) -> None:
    store(table, row, column, load(table, row, column) + value)


@kernel
def clear(table: Table) -> None:
    for row in range(len(table)):
        for column in range(0, table.shape[1], LANES):
            store(table, row, column, zero())


@kernel
def _accumulate(out: Table, a: Table, row_step: int, depth_step: int, b: Table) -> None:
    """Eight rows at a time, enough to hide the latency of a multiply-add. The last rows are repeated to make eight."""
    last = len(out) - 1
    for i0 in range(0, last + 1, 8):
        i1, i2, i3, i4 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last), min(i0 + 4, last)
        i5, i6, i7 = min(i0 + 5, last), min(i0 + 6, last), min(i0 + 7, last)
        for j in range(0, out.shape[1], LANES):
            s0, s1, s2, s3 = load(out, i0, j), load(out, i1, j), load(out, i2, j), load(out, i3, j)
            s4, s5, s6, s7 = load(out, i4, j), load(out, i5, j), load(out, i6, j), load(out, i7, j)
            for k in range(len(b)):
                right, at = load(b, k, j), k * depth_step
                s0 += broadcast(a, 0, at + i0 * row_step) * right
                s1 += broadcast(a, 0, at + i1 * row_step) * right
                s2 += broadcast(a, 0, at + i2 * row_step) * right
                s3 += broadcast(a, 0, at + i3 * row_step) * right
                s4 += broadcast(a, 0, at + i4 * row_step) * right
                s5 += broadcast(a, 0, at + i5 * row_step) * right
                s6 += broadcast(a, 0, at + i6 * row_step) * right
                s7 += broadcast(a, 0, at + i7 * row_step) * right
            store(out, i0, j, s0)
            store(out, i1, j, s1)
            store(out, i2, j, s2)
            store(out, i3, j, s3)
            store(out, i4, j, s4)
            store(out, i5, j, s5)
            store(out, i6, j, s6)
            store(out, i7, j, s7)


@inline
def add_product(out: Table, a: Table, b: Table) -> None:
    """out += a[:, : len(b)] @ b. Only `a` may be unpadded."""
    _accumulate(out, a, a.shape[1], np.intp(1), b)


@inline
def set_product(out: Table, a: Table, b: Table) -> None:
    clear(out)
    add_product(out, a, b)


@inline
def add_outer(out: Table, a: Table, b: Table) -> None:
    """out += a[:, : len(out)].T @ b: a weight's gradient, summed over the tokens."""
    _accumulate(out, a, np.intp(1), a.shape[1], b)
