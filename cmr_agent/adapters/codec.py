"""JSON for the domain's dataclasses. NaN and infinities are written as strings, so the result is always valid JSON."""

import json
from functools import cache
from typing import Any, overload

from pydantic import ConfigDict, TypeAdapter
from pydantic_core import PydanticSerializationError


def to_json(value: object) -> bytes:
    adapter = _writer(type(value))  # type: ignore[arg-type]
    try:
        return adapter.dump_json(value, warnings=False, fallback=_from_numpy)
    except PydanticSerializationError:
        # Half of a surrogate pair, as a terminal or a browser can send, has no UTF-8 form.
        plain = adapter.dump_python(value, warnings=False, fallback=_from_numpy)
        return json.dumps(plain, ensure_ascii=False).encode(errors="replace")


def to_plain(value: object) -> Any:
    """Dicts, lists, strings and numbers."""
    return json.loads(to_json(value))


@overload
def from_json[T](kind: type[T], data: bytes | str) -> T: ...
@overload
def from_json(kind: object, data: bytes | str) -> Any: ...
def from_json(kind: Any, data: bytes | str) -> Any:
    """Raises pydantic's ValidationError, which is a ValueError. Unknown fields are ignored."""
    return _reader(kind).validate_json(data)


@cache
def _reader(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@cache
def _writer(kind: Any) -> TypeAdapter[Any]:
    # pydantic takes no configuration for a bare dataclass, but hands that of a union down.
    return TypeAdapter(kind | None, config=ConfigDict(ser_json_inf_nan="strings"))


def _from_numpy(value: Any) -> Any:
    return value.tolist()
