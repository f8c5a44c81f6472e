"""Decodes a reply's values straight into columns, with no Python object for each."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import nodeid_from_binary, struct_from_binary, variant_from_binary
from numpy.typing import NDArray

from cmr_agent.adapters.opcua.transport import BadReply
from cmr_agent.domain.compiled import compiled
from cmr_agent.domain.time import Nanos

NO_TIME = 0
SCALAR = -1
LAST_NUMBER = 11  # Variant types from 1 to here are booleans, integers and floats
MATRIX = 63

# `kind` is the Variant type; `length` and `start` locate an array in the message.
RECORD = np.dtype(
    [
        ("value", "f8"),
        ("source", "i8"),
        ("server", "i8"),
        ("handle", "u4"),
        ("status", "u4"),
        ("length", "i4"),
        ("start", "i4"),
        ("kind", "u1"),
    ],
    align=True,
)

_ELEMENTS = (None, "u1", "i1", "u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8")
_SIZES = np.array([np.dtype(element).itemsize if element else 0 for element in _ELEMENTS])
_TICKS_TO_1970 = 116_444_736_000_000_000
_LATEST_TICKS = _TICKS_TO_1970 + 2**62 // 100
_TRUNCATED = -1
_MOST_VALUES = 1 << 21
_DATA_CHANGE = ua.NodeId(ua.ObjectIds.DataChangeNotification_Encoding_DefaultBinary)
_STATUS_CHANGE = ua.NodeId(ua.ObjectIds.StatusChangeNotification_Encoding_DefaultBinary)
_HISTORY_DATA = ua.NodeId(ua.ObjectIds.HistoryData_Encoding_DefaultBinary)


@dataclass(frozen=True, slots=True)
class Values:
    """DataValues, a record each. Times are on the server's clock."""

    records: NDArray[Any]
    arrays: dict[int, NDArray[Any]]  # by row, for arrays of numbers

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        records = np.frombuffer(bytearray().join(part.records.view(np.uint8).data for part in parts), RECORD)
        arrays: dict[int, NDArray[Any]] = {}
        first = 0
        for part in parts:
            arrays |= {first + row: array for row, array in part.arrays.items()}
            first += len(part.records)
        return cls(records, arrays)

    def pick(self, row: int, element: int | None) -> None:
        """Some servers send the whole array when asked for one element."""
        if element is not None and len(array := self.arrays[row]) > max(element, 1):
            self.records["value"][row], self.records["length"][row] = array[element], 1


@dataclass(frozen=True, slots=True)
class Message:
    """One NotificationMessage. A keep-alive carries the next message's sequence number."""

    sequence: int
    published: Nanos
    keep_alive: bool
    values: list[Values]
    ended: ua.StatusCode | None  # the subscription is gone, and why


class Reply:
    """Reads a service's reply from the front. Raises UaStatusCodeError if the service failed."""

    def __init__(self, body: Buffer) -> None:
        self._data = bytes(body)
        self.buffer = Buffer(self._data)
        nodeid_from_binary(self.buffer)
        self.sent_at = unix_time(struct.unpack_from("<q", self._data, self.buffer.cur_pos)[0])
        struct_from_binary(ua.ResponseHeader, self.buffer).ServiceResult.check()

    def decoded(self, response: Any) -> Any:
        """The whole reply, by asyncua's decoder."""
        return struct_from_binary(response, Buffer(self._data))

    def number(self, layout: str) -> int:
        value: int = struct.unpack(layout, self.buffer.read(struct.calcsize(layout)))[0]
        return value

    def count(self) -> int:
        count = max(self.number("<i"), 0)
        if count > len(self.buffer):
            raise BadReply(f"a list of {count} items in {len(self.buffer)} bytes")
        return count

    def publication(self) -> tuple[int, bool, Message]:
        """The subscription's id, whether more of this cycle follows, and the message."""
        subscription = self.number("<I")
        self.buffer.skip(4 * self.count())
        return subscription, bool(self.number("B")), self.message()

    def message(self) -> Message:
        sequence, published, count = self.number("<I"), unix_time(self.number("<q")), self.count()
        values, ended = [], None
        for _ in range(count):
            kind, body = self._extension_object()
            if kind == _DATA_CHANGE:
                values.append(self._values(body, with_handles=True))
            elif kind == _STATUS_CHANGE:
                ended = ua.StatusCode(struct.unpack("<I", body.read(4))[0])
        return Message(sequence, published, count == 0, values, ended)

    def histories(self) -> list[tuple[ua.StatusCode, bytes, Values]]:
        """Each node's status, continuation point and values."""
        results = []
        for _ in range(self.count()):
            status, continuation = ua.StatusCode(self.number("<I")), self.buffer.read(self.count())
            kind, body = self._extension_object()
            values = self._values(body, with_handles=False) if kind == _HISTORY_DATA else Values.join([])
            results.append((status, continuation, values))
        return results

    def _extension_object(self) -> tuple[ua.NodeId, Buffer]:
        kind = nodeid_from_binary(self.buffer)
        size = self.count() if self.number("B") else 0
        body = self.buffer.copy(size)
        self.buffer.skip(size)
        return kind, body

    def _values(self, body: Buffer, with_handles: bool) -> Values:
        count = max(struct.unpack("<i", body.read(4))[0], 0)
        position, end = body.cur_pos, body.cur_pos + len(body)
        if count > min(len(body), _MOST_VALUES):
            raise BadReply(f"a list of {count} values in {len(body)} bytes")
        data = np.frombuffer(self._data, np.uint8, end)
        records = np.empty(count, RECORD)
        row = variant_end = 0
        while row < count:
            row, position, variant = _scan(data, position, records, row, variant_end, with_handles)
            if position == _TRUNCATED:
                raise BadReply("a value that runs past the end of its message")
            if row < count:  # not a number: asyncua finds where it ends
                rest = Buffer(self._data, variant, end - variant)
                variant_from_binary(rest)
                variant_end = rest.cur_pos
        rows = (records["length"] != SCALAR).nonzero()[0]
        places = records[rows].tolist() if len(rows) else []
        arrays = {
            row: np.frombuffer(self._data, _ELEMENTS[kind], length, start)
            for row, (*_, length, start, kind) in zip(rows.tolist(), places, strict=True)
        }
        return Values(records, arrays)


def unix_time(ticks: int) -> Nanos:
    """From tenths of a microsecond since 1601."""
    return (ticks - _TICKS_TO_1970) * 100 if _TICKS_TO_1970 < ticks < _LATEST_TICKS else NO_TIME


_unix_time = compiled(unix_time)


@compiled
def _integer(data: NDArray[np.uint8], at: int, size: int) -> int:
    """Little-endian. Eight bytes wrap to a signed number."""
    value = 0
    for byte in range(size):
        value |= int(np.int64(data[np.uint64(at + byte)])) << (8 * byte)
    return value


@compiled
def _number(data: NDArray[np.uint8], at: int, kind: int) -> float:
    if kind == 11:
        return float(np.int64(_integer(data, at, 8)).view(np.float64))
    if kind == 10:
        return float(np.uint32(_integer(data, at, 4)).view(np.float32))
    size = _SIZES[kind]
    value = _integer(data, at, size)
    if kind == 1:
        return 1.0 if value else 0.0
    if kind == 9:
        return float(np.uint64(value))
    if kind % 2 == 0:  # signed
        value = (value << (64 - 8 * size)) >> (64 - 8 * size)
    return float(value)


@compiled
def _array(data: NDArray[np.uint8], at: int, encoding: int, record: Any) -> int:
    """Notes where an array of numbers lies, and returns its end."""
    if at + 4 > len(data):
        return _TRUNCATED
    length = max(int(np.int32(_integer(data, at, 4))), 0)
    record.start, record.length = at + 4, length
    at += 4 + length * int(_SIZES[record.kind])
    if at + (4 if encoding & 0x40 else 0) > len(data):
        return _TRUNCATED
    if length == 1:
        record.value = _number(data, record.start, record.kind)
    if encoding & 0x40:
        dimensions = max(int(np.int32(_integer(data, at, 4))), 0)
        at += 4 + 4 * dimensions
        if dimensions > 1:
            record.kind, record.length, record.value = MATRIX, SCALAR, np.nan
    return at


@compiled
def _scan(
    data: NDArray[np.uint8], at: int, records: NDArray[Any], first: int, variant_end: int, with_handles: bool
) -> tuple[int, int, int]:
    """Fills records from `first` on, and returns the row that it reached and that row's position.

    It stops early at a Variant that is not a number, and returns that position too. The caller
    starts it again at the same row, with the position where the Variant ends.
    """
    end = len(data)
    for row in range(first, len(records)):
        record, row_start = records[row], at
        if at + (5 if with_handles else 1) > end:
            return row, _TRUNCATED, 0
        record.handle, record.kind, record.length, record.start, record.value = 0, 0, SCALAR, 0, np.nan
        if with_handles:
            record.handle = _integer(data, at, 4)
            at += 4
        mask = int(data[at])
        at += 1
        if mask & 1:
            if at >= end:
                return row, _TRUNCATED, 0
            encoding = int(data[at])
            record.kind = encoding & 0x3F
            if encoding == 0:
                at += 1
            elif encoding <= LAST_NUMBER:
                if at + 1 + _SIZES[encoding] > end:
                    return row, _TRUNCATED, 0
                record.value = _number(data, at + 1, encoding)
                at += 1 + _SIZES[encoding]
            elif encoding & 0x80 and 0 < record.kind <= LAST_NUMBER:
                at = _array(data, at + 1, encoding, record)
            elif row == first and variant_end:
                at = variant_end
            else:
                return row, row_start, at
        status_size = 4 if mask & 2 else 0
        source_size = (8 if mask & 4 else 0) + (2 if mask & 16 else 0)
        server_size = (8 if mask & 8 else 0) + (2 if mask & 32 else 0)
        if at == _TRUNCATED or at + status_size + source_size + server_size > end:
            return row, _TRUNCATED, 0
        record.status = _integer(data, at, 4) if mask & 2 else 0
        at += status_size
        record.source = _unix_time(_integer(data, at, 8)) if mask & 4 else NO_TIME
        at += source_size
        record.server = _unix_time(_integer(data, at, 8)) if mask & 8 else NO_TIME
        at += server_size
    return len(records), at, 0


def load_decoder() -> None:
    """Compiles it or reads it from the cache, which is too slow for the event loop."""
    _scan(np.frombuffer(b"\0", np.uint8), 0, np.empty(1, RECORD), 0, 0, False)
