"""Dataclasses of plain values and arrays, to and from one checksummed safetensors file."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from fractions import Fraction
from functools import cache
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from cmr_agent.domain.errors import UserError

FORMAT = 1
Arrays = dict[str, NDArray[Any]]

_DAMAGED = "the model file is damaged; activate an earlier version with `cmr-agent models`, or calibrate again"
_hints = cache(get_type_hints)
_ARRAY = get_origin(NDArray[Any])  # ndarray, or from numpy 2.5 an alias of it


def pack(value: object) -> bytes:
    arrays: Arrays = {"format": np.array([FORMAT], np.int32)}
    document = json.dumps(_encode(value, "model", arrays))
    arrays["document"] = np.frombuffer(document.encode(), np.uint8)
    return save(arrays | {"sha256": np.frombuffer(_checksum(arrays), np.uint8)})


def unpack[T](data: bytes, kind: type[T]) -> T:
    try:
        arrays = load(data)
        intact = arrays.pop("sha256").tobytes() == _checksum(arrays)
        version = int(arrays["format"][0])
    except SafetensorError, KeyError, ValueError, TypeError, IndexError:
        raise UserError(_DAMAGED) from None
    if not intact:
        raise UserError(_DAMAGED)
    if version != FORMAT:
        raise UserError(
            f"the model file has format {version} and this cmr-agent reads format {FORMAT}; "
            "use the release that wrote it, or calibrate again"
        )
    value: T = _decode(json.loads(arrays["document"].tobytes()), kind, arrays)
    return value


def _checksum(arrays: Arrays) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.digest()


def _encode(value: Any, path: str, arrays: Arrays) -> Any:
    if is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in fields(value)}
    match value:
        case np.ndarray():
            arrays[path] = value.copy(order="C")
            return path
        case Mapping():
            return {key: _encode(item, f"{path}.{key}", arrays) for key, item in value.items()}
        case tuple() | list():
            return [_encode(item, f"{path}.{place}", arrays) for place, item in enumerate(value)]
        case Fraction():
            return str(value)
        case np.generic():
            return value.item()
    return value


def _decode(value: Any, kind: Any, arrays: Arrays) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if origin is Union:
        return _decode(value, arguments[0], arrays)
    if origin is _ARRAY:
        return arrays[value]
    if origin is tuple:
        return tuple(_decode(item, arguments[0], arrays) for item in value)
    if origin in (dict, Mapping):
        return {key: _decode(item, arguments[1], arrays) for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{key: _decode(item, _hints(kind)[key], arrays) for key, item in value.items()})
    return Fraction(value) if kind is Fraction else value
