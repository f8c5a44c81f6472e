"""Modbus tags per second of client CPU, beside pymodbus reading the same blocks from the same libmodbus server."""

import asyncio
import tempfile
from fractions import Fraction
from itertools import count, cycle
from pathlib import Path

import numpy as np
import structlog
from pymodbus.client import AsyncModbusTcpClient

from benchmarks.race import race
from cmr_agent.adapters.modbus.blocks import plan_blocks
from cmr_agent.adapters.modbus.source import ModbusSource
from cmr_agent.config.modbus import ModbusSettings
from cmr_agent.domain.time import SECOND
from tests.peers import libmodbus
from tests.support.processes import free_port

MIXED = ("float32", "int16", "uint32", "uint16", "float64")
# Tags, their types, and the unused registers after each.
MAPS = {
    "10 floats": (10, ("float32",), 0),
    "100 floats": (100, ("float32",), 0),
    "1,000 floats": (1000, ("float32",), 0),
    "1,000 of mixed types": (1000, MIXED, 0),
    "50 scattered, a read each": (50, ("float32",), 40),
}


def settings_for(port, size, types, spacing):
    tags, address = {}, 0
    for number, kind in zip(range(size), cycle(types)):
        tags[f"T{number}"] = {"table": "holding", "address": address, "type": kind}
        address += int(kind[-2:]) // 16 + spacing
    return ModbusSettings(protocol="modbus", endpoint=f"tcp://127.0.0.1:{port}", reply_timeout_s=10, tags=tags)


def ours(runner, settings):
    """The whole source, with quality and batches. Its clock is always at the next slot, so it never waits."""
    ticks = count(step=SECOND)
    batches = ModbusSource("bench", settings, dict.fromkeys(settings.tags, Fraction(1)), lambda: next(ticks)).batches()

    async def poll():
        return (await anext(batches)).value

    return poll, lambda: runner.run(closed(batches))


async def closed(batches):
    await batches.aclose()


def theirs(runner, settings, port):
    tags = list(settings.tags.values())
    kinds = AsyncModbusTcpClient.DATATYPE
    plan = []
    for block in plan_blocks(tags, range(len(tags)), settings.max_registers, settings.max_gap):
        members, first = [tags[row] for row in block.rows], block.read.address
        parts = [
            (slice(tag.address - first, tag.address - first + tag.width), kinds[tag.type.upper()]) for tag in members
        ]
        plan.append((first, block.read.length, parts))

    async def connect():
        client = AsyncModbusTcpClient("127.0.0.1", port=port, timeout=10)
        await client.connect()
        return client

    client = runner.run(connect())

    async def poll():
        values = []
        for address, length, parts in plan:
            registers = (await client.read_holding_registers(address, count=length)).registers
            values += [client.convert_from_registers(registers[part], kind) for part, kind in parts]
        return values

    return poll, client.close


def repeated(runner, poll, times):
    async def polls():
        for _ in range(times):
            await poll()

    return lambda: runner.run(polls())


def main():
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    print("| map | cmr-agent, tags/s | pymodbus, tags/s | ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        binary = libmodbus.build(Path(folder))
        for name, shape in MAPS.items():
            our_port, their_port, times = free_port(), free_port(), 20
            with libmodbus.serving(binary, "tcp", our_port), libmodbus.serving(binary, "tcp", their_port):
                settings = settings_for(our_port, *shape)
                clients = {"ours": ours(runner, settings), "theirs": theirs(runner, settings, their_port)}
                np.testing.assert_array_equal(*(runner.run(poll()) for poll, _ in clients.values()))
                best = race({who: repeated(runner, poll, times) for who, (poll, _) in clients.items()}, least_s=0.1)
                for _, close in clients.values():
                    close()
            rate = {who: times * len(settings.tags) / seconds for who, seconds in best.items()}
            print(f"| {name} | {rate['ours']:,.0f} | {rate['theirs']:,.0f} | {rate['ours'] / rate['theirs']:.1f}x |")


if __name__ == "__main__":
    main()
