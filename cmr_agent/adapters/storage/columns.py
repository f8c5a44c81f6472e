"""Lossless compression of a table of numbers, each row being one tag's run of values.

Plant values are rarely true 64-bit floats: most are short decimals or were 32-bit floats. Each row takes the
narrowest form that gives back the same bits, and is stored as differences, byte plane by byte plane.
"""

import json
import struct
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

FORMAT = 1

# A row's form is its number of decimals, or one of these.
_MOST_DECIMALS = 6
_FLOAT32, _FLOAT64 = 32, 64
_SCALES = 10.0 ** np.arange(_MOST_DECIMALS + 1)
_PROBED_VALUES = 12


class Damaged(Exception):
    """Stored bytes fail their checksum, or are of a later format."""


class _Zstandard(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_zstandard = _Zstandard()


def compress(data: bytes) -> bytes:
    return _zstandard.compressor.compress(data)


def decompress(data: bytes) -> bytes:
    try:
        return _zstandard.decompressor.decompress(data)
    except zstandard.ZstdError as error:
        raise Damaged(str(error)) from None


def pack(header: dict[str, Any], arrays: Sequence[NDArray[Any]]) -> bytes:
    """A JSON header and any arrays, each split into byte planes."""
    shapes = [(array.dtype.str, array.shape) for array in arrays]
    head = json.dumps(header | {"arrays": shapes}, separators=(",", ":")).encode()
    pieces = [struct.pack("<BI", FORMAT, len(head)), head]
    planes = [_planes(array) for array in arrays]
    if sum(array.nbytes for array in arrays) < 2**16:
        return compress(b"".join(pieces + [each.tobytes() for each in planes]))
    # Ending a block with each plane gives it an entropy table of its own.
    stream = _zstandard.compressor.compressobj(size=sum(map(len, pieces)) + sum(each.nbytes for each in planes))
    out = [stream.compress(b"".join(pieces))]
    for plane in (row for each in planes if each.size for row in each):
        out += [stream.compress(plane.data), stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)]
    return b"".join([*out, stream.flush()])


def unpack(data: bytes) -> tuple[dict[str, Any], list[NDArray[Any]]]:
    raw = decompress(data)
    version, length = struct.unpack_from("<BI", raw)
    if version != FORMAT:
        raise Damaged(f"format {version} needs a newer cmr-agent")
    offset = 5 + length
    header, arrays = json.loads(raw[5:offset]), []
    for dtype, shape in header.pop("arrays"):
        array = np.empty(shape, dtype)
        size = array.itemsize
        planes = np.frombuffer(raw, np.uint8, array.nbytes, offset).reshape(size, array.size)
        interleaved = array.reshape(-1).view(np.uint8).reshape(array.size, size)
        for index in range(size):
            interleaved[:, index] = planes[index]
        arrays.append(array)
        offset += array.nbytes
    return header, arrays


def narrow(values: NDArray[np.float64]) -> list[NDArray[Any]]:
    """The arrays that `widen` takes."""
    holes = np.isnan(values)
    if holes.any():
        values = _filled(values, holes)
    with np.errstate(over="ignore", invalid="ignore"):
        forms = _likely_decimals(values)
        rows = np.flatnonzero(forms <= _MOST_DECIMALS)
        whole, exact = _as_whole(values[rows], _SCALES[forms[rows], None])
        fits = exact.all(axis=1)
        forms[rows[~fits]] = _FLOAT64
        rows = np.flatnonzero(forms == _FLOAT64)
        rest = values[rows]
        single = rest.astype(np.float32)
        short = (single == rest).all(axis=1)
    forms[rows[short]] = _FLOAT32
    steps = _steps(np.concatenate([whole[fits], single[short].view(np.int32)]))
    return [forms, np.packbits(holes), steps, _steps(rest[~short].view(np.int64))]


def widen(arrays: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
    forms, holes, steps, long_steps = arrays
    values = np.empty((len(forms), steps.shape[1]))
    numbers, decimal = _sums(steps, np.int32), forms <= _MOST_DECIMALS
    count = np.count_nonzero(decimal)
    values[decimal] = numbers[:count] / _SCALES[forms[decimal], None]
    values[forms == _FLOAT32] = numbers[count:].view(np.float32)
    values[forms == _FLOAT64] = _sums(long_steps, np.int64).view(np.float64)
    if holes.any():
        values[np.unpackbits(holes, count=values.size).view(np.bool_).reshape(values.shape)] = np.nan
    return values


def _planes(array: NDArray[Any]) -> NDArray[np.uint8]:
    flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return np.ascontiguousarray(flat.reshape(array.size, array.itemsize).T)


def _filled(values: NDArray[np.float64], holes: NDArray[np.bool_]) -> NDArray[np.float64]:
    """A hole repeats the value before it, so it costs nothing and fits every form."""
    source = np.maximum.accumulate(np.where(holes, 0, np.arange(values.shape[1])), axis=1)
    return np.take_along_axis(np.where(holes, 0.0, values), source, axis=1)


def _likely_decimals(values: NDArray[np.float64]) -> NDArray[np.uint8]:
    probe = values[:, :: max(values.shape[1] // _PROBED_VALUES, 1)]
    fits = _as_whole(probe, _SCALES[:, None, None])[1].all(axis=2)
    return np.where(fits.any(axis=0), fits.argmax(axis=0), _FLOAT64).astype(np.uint8)


def _as_whole(values: NDArray[np.float64], scale: NDArray[Any]) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    whole = np.rint(values * scale).astype(np.int32)
    return whole, (whole / scale).view(np.int64) == values.view(np.int64)


def _steps(numbers: NDArray[Any]) -> NDArray[Any]:
    """Wrapping differences, with the sign in the lowest bit so that small ones have empty high bytes."""
    steps = numbers.copy()
    steps[:, 1:] -= numbers[:, :-1]
    folded: NDArray[Any] = (steps << 1) ^ (steps >> (8 * steps.itemsize - 1))
    return folded.view(f"u{steps.itemsize}")


def _sums(folded: NDArray[Any], dtype: type[np.signedinteger[Any]]) -> NDArray[Any]:
    steps = (folded >> 1).view(dtype) ^ -(folded & 1).view(dtype)
    return np.cumsum(steps, axis=1, dtype=dtype)
