"""Exact nearest neighbours in SIMD, over tiles of vectors that lie together. Tiles too far away are skipped.

Distances come from differences, not from a matrix product, so they lose nothing to cancellation when vectors are
close, and a query gets the same bits whatever batch it comes in.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmr_agent.models.jit import entry_point, inline, kernel
from cmr_agent.models.simd import LANES, Table, any_below, at_least, broadcast, load, store, zero

_TILE = 8 * LANES
_QUERIES_AT_A_TIME = 128


class ExactSearch:
    def __init__(self, vectors: Table) -> None:
        self._count, self._width = vectors.shape
        tiles = [vectors[members] for members in _split(vectors, np.arange(len(vectors)))]
        corners = np.array([np.hstack([tile.min(axis=0), tile.max(axis=0)]) for tile in tiles])
        self._tiles = _by_column(np.concatenate(tiles), _TILE)
        self._boxes = _by_column(corners, LANES)

    def vectors(self) -> Table:
        return self._tiles.reshape(-1, self._width, _TILE).transpose(0, 2, 1).reshape(-1, self._width)[: self._count]

    def squared_distances(self, queries: Table, k: int) -> Table:
        nearest = np.empty((len(queries), k), np.float32)
        _search(nearest, queries, self._tiles, self._boxes)
        return nearest

    def work(self, queries: Table, k: int) -> int:
        """How many numbers are read for an average one of these queries."""
        visits = _search(np.empty((len(queries), k), np.float32), queries, self._tiles, self._boxes)
        return int(visits * _TILE * self._width // len(queries) + self._boxes.size)


def _split(vectors: Table, members: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
    """Halves along the widest dimension until a tile is left. Only the last tile may be short."""
    if len(members) <= _TILE:
        yield members
        return
    widest = vectors[members[:: 1 + len(members) // 1024]].var(axis=0, dtype=np.float64).argmax()
    members = members[vectors[members, widest].argsort(kind="stable")]
    middle = (len(members) + _TILE) // (2 * _TILE) * _TILE
    yield from _split(vectors, members[:middle])
    yield from _split(vectors, members[middle:])


def _by_column(rows: Table, columns: int) -> Table:
    """Blocks with a column for each of the rows, one above the other, aligned to a register and padded with inf."""
    blocks, height = -(-len(rows) // columns), rows.shape[1]
    memory = np.full(blocks * height * columns + LANES, np.inf, np.float32)
    table = memory[-(memory.ctypes.data // 4) % LANES :][: len(memory) - LANES]
    block, column = np.divmod(np.arange(len(rows)), columns)
    table.reshape(blocks, height, columns)[block, :, column] = rows
    return table.reshape(-1, columns)


@inline
def _squared(tiles: Table, row: int, register: int, value: Any) -> Any:
    difference = load(tiles, row, register * LANES) - value
    return difference * difference


@inline
def _offer(nearest: Table, query: int, candidates: Any, scratch: Table) -> None:
    """Inserts those that beat the query's farthest neighbour so far, keeping its row in order."""
    last = nearest.shape[1] - 1
    if any_below(candidates, broadcast(nearest, query, last)):
        store(scratch, 0, 0, candidates)
        for lane in range(LANES):
            distance, place = scratch[0, lane], last
            if distance < nearest[query, last]:
                while place > 0 and nearest[query, place - 1] > distance:
                    nearest[query, place] = nearest[query, place - 1]
                    place -= 1
                nearest[query, place] = distance


@kernel
def _visit(nearest: Table, queries: Table, query: int, tiles: Table, tile: int, scratch: Table) -> None:
    width = queries.shape[1]
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zero()
    for dimension in range(width):
        row, value = tile * width + dimension, broadcast(queries, query, dimension)
        s0 += _squared(tiles, row, 0, value)
        s1 += _squared(tiles, row, 1, value)
        s2 += _squared(tiles, row, 2, value)
        s3 += _squared(tiles, row, 3, value)
        s4 += _squared(tiles, row, 4, value)
        s5 += _squared(tiles, row, 5, value)
        s6 += _squared(tiles, row, 6, value)
        s7 += _squared(tiles, row, 7, value)
    for candidates in (s0, s1, s2, s3, s4, s5, s6, s7):
        _offer(nearest, query, candidates, scratch)


@kernel
def _bound(bounds: Table, queries: Table, boxes: Table) -> None:
    """The distance to each tile's box, summed as in `_visit`, so that rounding cannot put it above a member's."""
    width = queries.shape[1]
    for block in range(bounds.shape[1] // LANES):
        for query in range(len(queries)):
            squared = zero()
            for dimension in range(width):
                row, value = 2 * block * width + dimension, broadcast(queries, query, dimension)
                outside = at_least(at_least(load(boxes, row, 0) - value, value - load(boxes, row + width, 0)), 0.0)
                squared += outside * outside
            store(bounds, query, block * LANES, squared)


@entry_point
def _search(all_nearest: Table, all_queries: Table, tiles: Table, boxes: Table) -> int:
    """Each query visits its closest tile first. Then the tiles take turns, so that each is fetched once."""
    width, visits = all_queries.shape[1], len(all_queries)
    count, scratch = len(tiles) // width, np.empty((1, LANES), np.float32)
    bounds = np.empty((min(len(all_queries), _QUERIES_AT_A_TIME), boxes.size // (2 * width)), np.float32)
    all_nearest.fill(np.inf)
    for first in range(0, len(all_queries), _QUERIES_AT_A_TIME):
        end = first + _QUERIES_AT_A_TIME
        queries, nearest = all_queries[first:end], all_nearest[first:end]
        _bound(bounds, queries, boxes)
        for query in range(len(queries)):
            closest, least = np.intp(0), bounds[query, 0]
            for tile in range(1, count):
                if bounds[query, tile] < least:
                    closest, least = np.intp(tile), bounds[query, tile]
            _visit(nearest, queries, query, tiles, closest, scratch)
            bounds[query, closest] = np.inf
        for tile in range(count):
            for query in range(len(queries)):
                if bounds[query, tile] < nearest[query, -1]:
                    _visit(nearest, queries, query, tiles, tile, scratch)
                    visits += 1
    return visits
