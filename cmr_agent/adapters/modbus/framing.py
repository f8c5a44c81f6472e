"""Puts read requests on the wire, and tells the reply to one from a late reply to another.

pymodbus builds the frames. Replies are checked here, because its client takes a malformed one for silence.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from time import monotonic
from typing import Protocol

from pymodbus.framer import FramerRTU, FramerSocket
from pymodbus.pdu import data_message

from cmr_agent.config.modbus import BIT_TABLES, TableName

# The only requests that the agent can send.
_READS: dict[TableName, type[data_message.PDUreadCoils | data_message.PDUreadHoldingRegisters]] = {
    "coil": data_message.PDUreadCoils,
    "discrete": data_message.PDUreadDiscreteInputs,
    "holding": data_message.PDUreadHoldingRegisters,
    "input": data_message.PDUreadInputRegisters,
}
EXCEPTION_FLAG = 0x80
_LONGEST_MESSAGE = 254
_LATEST_REPLY_S = 60


class MalformedError(Exception):
    pass


@dataclass(frozen=True)
class Read:
    unit: int
    table: TableName
    address: int
    length: int

    @cached_property
    def reply_bytes(self) -> int:
        return (self.length + 7) // 8 if self.table in BIT_TABLES else 2 * self.length

    @cached_property
    def reply_start(self) -> bytes:
        return bytes((self.unit, _READS[self.table].function_code, self.reply_bytes))

    @cached_property
    def message(self) -> bytes:
        return _READS[self.table](True, self.unit, address=self.address, count=self.length).to_bytes()


class Framing(Protocol):
    def request(self, read: Read) -> bytes: ...

    def take_reply(self, received: bytearray) -> bytes | None:
        """Removes frames up to the reply to the latest request, and gives that from its unit to its last data."""

    def give_up(self, read: Read) -> None:
        """The latest request has timed out, but its reply may yet come."""

    def marker_before(self, read: Read) -> Read | None:
        """A request to make first, if a late reply could otherwise pass for the reply to this one."""


class TcpFraming:
    def __init__(self) -> None:
        self._framer = FramerSocket(False, None)
        self._transaction = 0
        self._abandoned: set[int] = set()

    def request(self, read: Read) -> bytes:
        self._transaction = self._framer.next_transaction_id(self._transaction)
        self._abandoned.discard(self._transaction)
        return self._framer.intern_encode(read.message, self._transaction)

    def take_reply(self, received: bytearray) -> bytes | None:
        while len(received) >= 6:
            transaction, length = int.from_bytes(received[:2]), int.from_bytes(received[4:6])
            if received[2] or received[3] or not 3 <= length <= _LONGEST_MESSAGE:
                raise MalformedError(f"its header {received[:6].hex(' ')} is not Modbus TCP")
            if len(received) < 6 + length:
                break
            reply = bytes(received[6 : 6 + length])
            del received[: 6 + length]
            if transaction in self._abandoned:
                continue
            if transaction != self._transaction:
                raise MalformedError(f"it answers transaction {transaction} instead of {self._transaction}")
            return reply
        return None

    def give_up(self, read: Read) -> None:
        self._abandoned.add(self._transaction)

    def marker_before(self, read: Read) -> Read | None:
        return None


class RtuFraming:
    """An RTU reply states only its unit, function and size. A unit answers in order, though, so a reply
    that cannot be a late one proves that no late one is still to come."""

    def __init__(self) -> None:
        self._framer = FramerRTU(False, None)
        self._expected = b""
        self._owed: dict[bytes, tuple[Read, float]] = {}  # by how the reply would start

    def request(self, read: Read) -> bytes:
        self._expected = read.reply_start
        return self._framer.intern_encode(read.message, 0)

    def take_reply(self, received: bytearray) -> bytes | None:
        while len(self._without_glitches(received)) >= 5:
            failed = received[1] & EXCEPTION_FLAG
            if not failed and (start := bytes(received[:3])) != self._expected and start not in self._owed:
                raise MalformedError(f"it starts {start.hex(' ')} instead of {self._expected.hex(' ')}")
            length = 3 if failed else 3 + received[2]
            if len(received) < length + 2:
                break
            reply, check = bytes(received[:length]), int.from_bytes(received[length : length + 2])
            del received[: length + 2]
            if not FramerRTU.check_CRC(reply, check):
                raise MalformedError("its checksum is wrong")
            if reply[:3] == self._expected or (failed and reply[:1] == self._expected[:1]):
                if self._expected not in self._owed:
                    self._owed = {start: owed for start, owed in self._owed.items() if start[0] != reply[0]}
                return reply
        return None

    def _without_glitches(self, received: bytearray) -> bytearray:
        """An RS-485 driver that switches on or off often makes a byte of all zeros or all ones."""
        received[:] = received.lstrip(b"\0" if self._expected[:1] == b"\xff" else b"\0\xff")
        return received

    def give_up(self, read: Read) -> None:
        self._owed[read.reply_start] = read, monotonic() + _LATEST_REPLY_S

    def marker_before(self, read: Read) -> Read | None:
        now = monotonic()
        self._owed = {start: (owed, until) for start, (owed, until) in self._owed.items() if until > now}
        if self._owed.get(read.reply_start, (read,))[0] == read:
            return None
        others = (replace(read, length=length) for length in range(1, 126))
        return next((other for other in others if other.reply_start not in self._owed), replace(read, length=1))
