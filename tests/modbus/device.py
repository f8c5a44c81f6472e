"""A Modbus gateway that misbehaves on demand, and a way to watch a source poll it."""

import asyncio
import struct
import time
from contextlib import aclosing, asynccontextmanager
from fractions import Fraction
from pathlib import Path

from cmr_agent.adapters.modbus.source import ModbusSource
from cmr_agent.config.load import parse_config
from cmr_agent.domain.samples import Quality

SILENT = "silent"
PERIOD = Fraction(1, 50)


def crc(message):
    check = 0xFFFF
    for byte in message:
        check ^= byte
        for _ in range(8):
            check = check >> 1 ^ 0xA001 if check & 1 else check >> 1
    return check.to_bytes(2, "little")


class Device:
    """Takes one connection at a time. A register holds its own address unless `words` says otherwise."""

    def __init__(self, rtu=False):
        self.rtu = rtu
        self.words = {}
        self.holes = set()
        self.longest_read = 125
        self.units = {}  # to SILENT or an exception code
        self.tamper = lambda request, frame: frame
        self.requests = []  # (unit, function, address, count)
        self.frames = []
        self.connections = 0
        self.port = 0
        self._writer = None

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port)
        self.port = self._server.sockets[0].getsockname()[1]
        self.endpoint = f"{'rtu+tcp' if self.rtu else 'tcp'}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        if self._writer:
            self._writer.close()
        await asyncio.sleep(0.01)

    def put(self, address, hexadecimal):
        self.words |= {address + n: int(word, 16) for n, word in enumerate(hexadecimal.split())}

    async def _serve(self, reader, writer):
        if self._writer:
            self._writer.close()
        self._writer = writer
        self.connections += 1
        try:
            while True:
                frame = await reader.readexactly(8 if self.rtu else 12)
                request = struct.unpack(">BBHH", frame[:6] if self.rtu else frame[6:])
                self.frames.append(frame)
                self.requests.append(request)
                if reply := self._answer(*request):
                    framed = reply + crc(reply) if self.rtu else frame[:4] + len(reply).to_bytes(2) + reply
                    writer.write(self.tamper(request, framed))
        except asyncio.IncompleteReadError, ConnectionError:
            writer.close()

    def _answer(self, unit, function, address, count):
        addresses = range(address, address + count)
        code = self.units.get(unit) or (count > self.longest_read and 3) or (self.holes & set(addresses) and 2)
        if code == SILENT:
            return None
        if code:
            return bytes((unit, function | 0x80, code))
        if function <= 2:
            data = sum(self.words.get(at, 0) << n for n, at in enumerate(addresses)).to_bytes(-(-count // 8), "little")
        else:
            data = b"".join(self.words.get(at, at).to_bytes(2) for at in addresses)
        return bytes((unit, function, len(data))) + data


def holding(address, type="uint16", **more):
    return {"table": "holding", "address": address, "type": type, **more}


def settings_of(tags, endpoint="tcp://127.0.0.1:1", folder=Path(), **more):
    source = {"protocol": "modbus", "endpoint": endpoint, "tags": tags, **more}
    return parse_config({"sources": {"drive": source}}, folder).sources["drive"]


def source_of(endpoint, tags, period=PERIOD, **more):
    settings = settings_of(tags, endpoint, **{"reply_timeout_s": 20} | more)
    return ModbusSource("drive", settings, dict.fromkeys(tags, period), time.time_ns)


async def probed(endpoint, tags, **more):
    return {reading.tag: reading.value for reading in await source_of(endpoint, tags, **more).probe()}


class Watch:
    def __init__(self, source, stream):
        self.source, self._stream, self.batches = source, stream, []

    async def poll(self):
        """Each tag of the next batch, as its value if that is good and else as its quality."""
        batch = await anext(self._stream)
        self.batches.append(batch)
        return {
            self.source.tags[tag]: float(value) if quality == Quality.GOOD else Quality(quality).name
            for tag, value, quality in zip(batch.tag, batch.value, batch.quality, strict=True)
        }

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition(values := await self.poll()):
                pass
        return values

    async def until_equal(self, wanted):
        await self.until(lambda values: values == wanted)


@asynccontextmanager
async def watching(endpoint, tags, **more):
    source = source_of(endpoint, tags, **more)
    async with aclosing(source.batches()) as stream:
        yield Watch(source, stream)
