"""The settings of a Modbus source."""

import re
import struct
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, PositiveFloat, ValidationInfo, field_validator, model_validator

from cmr_agent.config.base import FilePath, Period, Table
from cmr_agent.config.tag_csv import TAGS_ENCODING, with_tag_file

TableName = Literal["coil", "discrete", "input", "holding"]
TypeName = Literal["bool", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
OrderName = Literal["ABCD", "CDAB", "BADC", "DCBA"]
Notation = Literal["wire", "40001"]

BIT_TABLES = ("coil", "discrete")
_TABLE_OF_PREFIX = {"0": "coil", "1": "discrete", "3": "input", "4": "holding"}
_ADDRESSES = 65536
_INHERITED = ("unit", "byte_order", "notation")

_lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
_text = BeforeValidator(lambda value: str(value).lower())
UnitId = Annotated[int, Field(ge=0, le=255)]


class Endpoint(NamedTuple):
    scheme: str
    host: str  # or the serial device
    port: int

    @classmethod
    def parse(cls, text: str) -> Endpoint:
        parts = urlsplit(text)
        if parts.scheme == "rtu" and parts.path and not parts.netloc:
            return cls("rtu", parts.path, 0)
        if parts.scheme in ("tcp", "rtu+tcp") and parts.hostname and not (parts.path.strip("/") or parts.username):
            return cls(parts.scheme, parts.hostname, 502 if parts.port is None else parts.port)
        raise ValueError("write it like tcp://HOST:502, rtu+tcp://HOST:4001 or rtu:///dev/ttyUSB0")


class ModbusTag(Table):
    """Once validated, `table` and `address` are what goes on the wire, whatever the notation."""

    table: Annotated[TableName, _lower]
    address: int
    type: Annotated[TypeName, _lower]
    notation: Annotated[Notation, _text] = "wire"
    unit: UnitId = 1
    byte_order: Annotated[OrderName, _upper] = "ABCD"
    bit: int | None = Field(None, ge=0)
    scale: float = 1.0
    offset: float = 0.0
    min: float | None = None
    max: float | None = None
    no_value: tuple[int | float, ...] = ()
    frozen_after_s: PositiveFloat | None = None
    heartbeat: bool = False

    @model_validator(mode="before")
    @classmethod
    def _on_the_wire(cls, tag: Any) -> Any:
        if not isinstance(tag, dict):
            raise ValueError('write a table such as { table = "holding", address = 0, type = "float32" }')
        if "address" in tag:
            tag = tag | (_from_reference(tag) if str(tag.get("notation")) == "40001" else _from_wire(tag))
        if str(tag.get("table")).lower() in BIT_TABLES:
            return {"type": "bool"} | tag
        if "bit" in tag and str(tag.get("type", "bool")).lower() == "bool":
            return tag | {"type": "uint16"}
        return tag

    @field_validator("no_value", mode="before")
    @classmethod
    def _codes(cls, codes: Any) -> Any:
        if isinstance(codes, str):  # a spreadsheet cell
            return [int(code, 16) if code.lower().startswith("0x") else code for code in codes.split()]
        return codes if isinstance(codes, list | tuple) else [codes]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.table in BIT_TABLES and (self.type != "bool" or self.bit is not None):
            raise ValueError(f"a {self.table} address is one bit; remove type and bit")
        if self.table not in BIT_TABLES and self.type == "bool":
            raise ValueError("say which bit of the register it is, such as bit = 0 for the lowest")
        if self.bit is not None and (self.type.startswith("float") or self.bit >= 16 * self.width):
            raise ValueError(f"{self.type} has no bit {self.bit}; bits of an integer count from 0, the lowest")
        if not 0 <= self.address <= _ADDRESSES - self.width:
            raise ValueError(f"a {self.type} must start at a wire address from 0 to {_ADDRESSES - self.width}")
        if self.scale == 0:
            raise ValueError("scale must not be 0")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min must not be above max")
        self.no_value_patterns()
        return self

    @property
    def width(self) -> int:
        """How many addresses it takes up."""
        return 1 if self.type == "bool" else int(self.type[-2:]) // 16

    def no_value_patterns(self) -> list[int]:
        """Each code as its bits, so that -32768 and 0x8000 mean the same."""
        return [self._pattern(code) for code in self.no_value]

    def _pattern(self, code: float) -> int:
        size = 1 << 16 * self.width
        if self.type == "float64" or (self.type == "float32" and abs(code) < 3.40282356e38):
            return int.from_bytes(struct.pack(">f" if self.width == 2 else ">d", code))
        if code != int(code) or not -size // 2 <= code < size:
            raise ValueError(f"no_value {code} does not fit {self.type}; give the code before scale and offset")
        return int(code) % size


def _from_wire(tag: dict[str, Any]) -> dict[str, Any]:
    text = str(tag["address"]).lower()
    if not re.fullmatch(r"\d{1,9}|0x[0-9a-f]{1,8}", text):
        raise ValueError(f"address {tag['address']} is not a whole number from 0 to {_ADDRESSES - 1}")
    address = int(text, 16 if "x" in text else 10)
    implied = _TABLE_OF_PREFIX.get(text[0]) if re.fullmatch(r"[134](?!0000$)\d{4,5}", text) else None
    if "notation" not in tag and implied and str(tag.get("table", implied)).lower() == implied:
        raise ValueError(
            f'address {address} is ambiguous. Set notation = "40001" if it is a reference that counts from 1, '
            'or notation = "wire" if it is the number to send'
        )
    return {"address": address}


def _from_reference(tag: dict[str, Any]) -> dict[str, Any]:
    text = str(tag["address"]).zfill(5)
    if not re.fullmatch(r"[0134]\d{4,5}", text) or not 1 <= int(text[1:]) <= _ADDRESSES:
        raise ValueError(
            f"address {tag['address']} does not exist in 40001 notation, where coils start at 1, discrete inputs "
            "at 10001, input registers at 30001 and holding registers at 40001 or 400001"
        )
    table = _TABLE_OF_PREFIX[text[0]]
    if str(tag.get("table", table)).lower() != table:
        raise ValueError(f"address {tag['address']} is in the {table} table in 40001 notation, not in {tag['table']}")
    return {"table": table, "address": int(text[1:]) - 1}


class ModbusSettings(Table):
    protocol: Literal["modbus"]
    endpoint: str
    poll_s: Period | None = None
    timeout_s: PositiveFloat = 8.0
    reply_timeout_s: PositiveFloat = 1.0
    request_gap_s: float = Field(0.0, ge=0, le=10)
    max_registers: int = Field(125, ge=4, le=125)
    max_gap: int = Field(16, ge=0, le=125)
    baud: int = Field(19200, ge=50, le=4_000_000)
    parity: Annotated[Literal["even", "odd", "none"], _lower] = "even"
    stop_bits: Literal[1, 2] = 1
    unit: UnitId = 1
    byte_order: Annotated[OrderName, _upper] = "ABCD"
    notation: Annotated[Notation, _text] = "wire"
    tags_file: FilePath | None = None
    tags_encoding: str = TAGS_ENCODING
    tags: dict[str, ModbusTag] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _tags_inherit(cls, source: Any, info: ValidationInfo) -> Any:
        source = with_tag_file(source, info)
        if not (isinstance(source, dict) and isinstance(tags := source.get("tags"), dict)):
            return source
        shared = {key: source[key] for key in _INHERITED if key in source}
        return source | {"tags": {name: shared | tag if isinstance(tag, dict) else tag for name, tag in tags.items()}}

    @field_validator("endpoint")
    @classmethod
    def _readable(cls, endpoint: str) -> str:
        Endpoint.parse(endpoint)
        return endpoint

    @model_validator(mode="after")
    def _no_broadcast(self) -> Self:
        if Endpoint.parse(self.endpoint).scheme != "tcp":
            for name, tag in self.tags.items():
                if tag.unit == 0:
                    raise ValueError(f"tag {name} has unit 0, the broadcast address, which no RTU device answers")
        return self
