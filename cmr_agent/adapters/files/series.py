"""Each tag's readings, kept in a temporary file so that any amount can be put in time order in flat memory."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.time import NEVER, Nanos

_IN_MEMORY_BYTES = 2**26
_MARK_EVERY = 512
_MERGE_ROWS = 2**20


class Readings(NamedTuple):
    time: NDArray[np.int64]
    value: NDArray[np.float64]
    quality: NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class Piece:
    """Readings in rising time order, as offsets in the spool. The tags of a wide table share their stamps."""

    count: int
    marks: NDArray[np.int64]  # every so many stamps, to read a part without reading the whole
    last: Nanos
    time: int
    value: int | None = None
    quality: int | None = None

    @property
    def first(self) -> Nanos:
        return int(self.marks[0])


class Slice(NamedTuple):
    piece: Piece
    low: int
    high: int


class Spool:
    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._size = 0

    def close(self) -> None:
        self._file.close()

    def stamps(self, time: NDArray[np.int64]) -> Piece:
        return Piece(len(time), time[::_MARK_EVERY].copy(), int(time[-1]), self._put(time))

    def beside(self, stamps: Piece, value: NDArray[np.float64], quality: NDArray[np.uint8] | None) -> Piece:
        flags = self._put(quality) if quality is not None and quality.any() else None
        return replace(stamps, value=self._put(value), quality=flags)

    def times(self, slices: list[Slice]) -> NDArray[np.int64]:
        return self._get(slices, "time", np.int64)

    def values(self, slices: list[Slice]) -> NDArray[np.float64]:
        return self._get(slices, "value", np.float64)

    def qualities(self, slices: list[Slice]) -> NDArray[np.uint8]:
        return self._get(slices, "quality", np.uint8)

    def readings(self, slices: list[Slice]) -> Readings:
        return Readings(self.times(slices), self.values(slices), self.qualities(slices))

    def _put(self, array: NDArray[Any]) -> int:
        offset = self._size
        self._file.seek(offset)
        self._size += self._file.write(np.ascontiguousarray(array).data.cast("B"))
        return offset

    def _get(self, slices: list[Slice], column: str, kind: type[np.generic]) -> NDArray[Any]:
        array, filled = np.zeros(sum(high - low for _, low, high in slices), kind), 0
        for piece, low, high in slices:
            if (offset := getattr(piece, column)) is not None:
                self._file.seek(offset + low * array.itemsize)
                self._file.readinto(array[filled : filled + high - low].data.cast("B"))
            filled += high - low
        return array


class Series:
    """Pieces are added in file order. After `settle` they are in time order and no stamp is repeated."""

    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self.pieces: list[Piece] = []
        self.usable = 0  # readings that hold a number
        self.conflicts = 0  # readings replaced by another value with the same stamp
        self.first_conflict: Nanos = NEVER

    def __len__(self) -> int:
        return sum(piece.count for piece in self.pieces)

    def add(self, readings: Readings) -> None:
        time, value, quality = readings
        if not len(time):
            return
        if not is_rising(time):
            order = np.argsort(time, kind="stable")
            time, value, quality = time[order], value[order], quality[order]
            repeated = time[1:] == time[:-1]
            differing = repeated & ~np.isclose(value[1:], value[:-1], rtol=1e-6, atol=0, equal_nan=True)
            self.conflicts += int(differing.sum())
            self.first_conflict = int(time[1:][differing].min(initial=self.first_conflict))
            last = np.append(~repeated, True)
            time, value, quality = time[last], value[last], quality[last]
        self.pieces.append(self.spool.beside(self.spool.stamps(time), value, quality))

    def extend(self, other: Series) -> None:
        self.pieces += other.pieces
        self.usable += other.usable
        self.conflicts += other.conflicts
        self.first_conflict = min(self.first_conflict, other.first_conflict)

    def settle(self) -> None:
        pieces, self.pieces = self.pieces, sorted(self.pieces, key=lambda piece: piece.first)
        if all(earlier.last < later.first for earlier, later in pairwise(self.pieces)):
            return
        self.pieces = []
        marks = np.sort(np.concatenate([piece.marks for piece in pieces]))
        for start, end in pairwise([*np.unique(marks[:: _MERGE_ROWS // _MARK_EVERY]).tolist(), NEVER]):
            parts = [_slice(piece, start, end) for piece in pieces if piece.first < end and piece.last >= start]
            time, value, quality = self.spool.readings(parts)
            inside = (time >= start) & (time < end)
            self.add(Readings(time[inside], value[inside], quality[inside]))

    def around(self, start: Nanos, end: Nanos) -> list[Slice]:
        """Covers the span, the reading before it and the reading after it."""
        low = max(bisect_right(self.pieces, start, key=lambda piece: piece.first) - 1, 0)
        high = bisect_right(self.pieces, end, key=lambda piece: piece.last) + 1
        return [_slice(piece, start, end) for piece in self.pieces[low:high]]

    def wholes(self) -> Iterator[list[Slice]]:
        return ([Slice(piece, 0, piece.count)] for piece in self.pieces)


def is_rising(time: NDArray[np.int64]) -> bool:
    return bool((time[1:] > time[:-1]).all())


def _slice(piece: Piece, start: Nanos, end: Nanos) -> Slice:
    low, high = piece.marks.searchsorted((start, end), "right").tolist()
    return Slice(piece, max(low - 1, 0) * _MARK_EVERY, min(high * _MARK_EVERY + 1, piece.count))
