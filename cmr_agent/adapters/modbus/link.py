"""One open connection or serial line, carrying one request at a time."""

import asyncio
import os
import socket
import termios
from contextlib import suppress
from typing import Self

from pymodbus.transport.serialtransport import create_serial_connection

from cmr_agent.adapters.modbus.framing import EXCEPTION_FLAG, Framing, MalformedError, Read, RtuFraming, TcpFraming
from cmr_agent.config.modbus import Endpoint, ModbusSettings

_CONNECT_TIMEOUT_S = 3.0
_BITS_PER_CHARACTER = 11
_DIRECT_UNITS = (0, 255)  # they mean "the device itself", which may answer under its own number
_MEANINGS = {
    1: "illegal function: the device does not have this table",
    2: "illegal data address: the device has nothing there",
    3: "illegal data value: the device does not accept a read of this size",
    4: "device failure",
    5: "acknowledge: the device is busy with a long task",
    6: "device busy",
    8: "memory parity error",
    10: "gateway path unavailable: the gateway has no route to this unit",
    11: "gateway target failed to respond: the unit behind the gateway is off or unplugged",
}


class LinkError(Exception):
    """The link is unusable, and has to be opened afresh."""


class SilenceError(Exception):
    pass


class RefusalError(Exception):
    def __init__(self, code: int) -> None:
        super().__init__(f"exception {code} ({_MEANINGS.get(code, 'not a standard code')})")
        self.code = code


class Link(asyncio.BufferedProtocol):
    def __init__(self, settings: ModbusSettings) -> None:
        self._settings = settings
        self._endpoint = Endpoint.parse(settings.endpoint)
        self._framing: Framing = TcpFraming() if self._endpoint.scheme == "tcp" else RtuFraming()
        serial = self._endpoint.scheme == "rtu"
        self._character_s = _BITS_PER_CHARACTER / settings.baud if serial else 0.0
        self._gap_s = max(settings.request_gap_s, max(3.5 * self._character_s, 0.00175) if serial else 0.0)
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._inbox = memoryview(bytearray(1024))
        self._received = bytearray()
        self._timer: asyncio.TimerHandle | None = None
        self._reply: asyncio.Future[bytes] | None = None
        self.fault = ""  # why it closed

    async def open(self) -> Self:
        settings, (scheme, host, port) = self._settings, self._endpoint
        try:
            async with asyncio.timeout(max(_CONNECT_TIMEOUT_S, settings.reply_timeout_s)):
                if scheme == "rtu":
                    line = settings.baud, 8, settings.parity[0].upper(), settings.stop_bits
                    self._transport, _ = await create_serial_connection(self._loop, lambda: self, host, *line)
                    await asyncio.sleep(0)  # the transport starts reading on the loop's next turn
                else:
                    self._transport, _ = await self._loop.create_connection(lambda: self, host, port)
        except (OSError, ValueError, termios.error) as error:
            advice = (
                "the device name, its permissions and the line settings"
                if scheme == "rtu"
                else "the address and that the device is on"
            )
            raise LinkError(f"cannot connect to {settings.endpoint}: {_reason(error)}. Check {advice}") from None
        return self

    def close(self, why: str = "closed") -> None:
        self.fault = self.fault or why
        if self._timer:
            self._timer.cancel()
        if self._transport:
            self._transport.abort()
            self._transport = None
        if self._reply and not self._reply.done():
            self._reply.set_exception(LinkError(self.fault))

    async def read(self, read: Read) -> bytes:
        """The data of the reply. Raises RefusalError, SilenceError or LinkError."""
        if marker := self._framing.marker_before(read):
            with suppress(RefusalError):
                await self._exchange(marker)
        return await self._exchange(read)

    async def _exchange(self, read: Read) -> bytes:
        if self._gap_s:
            await asyncio.sleep(self._gap_s)
        if self._transport is None:
            raise LinkError(self.fault)
        self._reply = self._loop.create_future()
        self._transport.write(self._framing.request(read))
        patience = self._settings.reply_timeout_s + (13 + read.reply_bytes) * self._character_s
        self._asked, self._deadline = read, self._loop.time() + patience
        self._timer = self._timer or self._loop.call_at(self._deadline, self._check_deadline)
        return self._data_of(await self._reply, read)

    def _check_deadline(self) -> None:
        """One timer serves many requests, since setting one for each costs more than decoding its reply."""
        self._timer = None
        if not self._reply or self._reply.done():
            return
        if self._loop.time() < self._deadline:
            self._timer = self._loop.call_at(self._deadline, self._check_deadline)
        elif self._received:
            self._reject("it was cut short")
        else:
            self._framing.give_up(self._asked)
            self._reply.set_exception(SilenceError(f"no answer within {self._settings.reply_timeout_s:g} s"))

    def _data_of(self, reply: bytes, read: Read) -> bytes:
        start = read.reply_start
        if reply[0] == read.unit or read.unit in _DIRECT_UNITS:
            if reply[1:3] == start[1:] and len(reply) == 3 + start[2]:
                return reply[3:]
            if reply[1] == start[1] | EXCEPTION_FLAG and len(reply) == 3:
                raise RefusalError(reply[2])
        self._reject(f"it starts {reply[:3].hex(' ')} and has {len(reply) - 3} data bytes, for {start.hex(' ')}")
        raise LinkError(self.fault)

    def _reject(self, why: str) -> None:
        advice = "baud, parity and the wiring" if self._character_s else "the port, and tcp:// against rtu+tcp://"
        self.close(f"malformed reply from {self._settings.endpoint}: {why}. Check {advice}")

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._inbox

    def buffer_updated(self, nbytes: int) -> None:
        self.data_received(self._inbox[:nbytes])

    def data_received(self, data: bytes | memoryview) -> None:
        self._received += data
        try:
            while (reply := self._framing.take_reply(self._received)) is not None:
                if self._reply and not self._reply.done():
                    self._reply.set_result(reply)
        except MalformedError as error:
            self._reject(str(error))

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(f"{self._settings.endpoint} closed the connection. Check that it has room for another client")


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer"
    if isinstance(error, OSError) and error.errno and not isinstance(error, socket.gaierror):
        return os.strerror(error.errno)
    return str(error.args[-1])
