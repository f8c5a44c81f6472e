"""A read-only Modbus TCP device whose holding registers follow a playback."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
from pymodbus import DataType, SimData, SimDevice
from pymodbus.server import ModbusTcpServer

from cmr_agent.adapters.plant.playback import Playback
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.slots import slot_at
from cmr_agent.domain.time import Clock


def register_map(tags: tuple[str, ...], number_type: str) -> dict[str, dict[str, Any]]:
    """Each tag as a source's configuration names it."""
    width = np.dtype(number_type).itemsize // 2
    if width * len(tags) > 40000:  # from there on an address could be a reference
        raise UserError(f"{len(tags):,} tags are too many to serve. Choose some with --causes and --effects.")
    return {tag: {"table": "holding", "address": width * row, "type": number_type} for row, tag in enumerate(tags)}


@asynccontextmanager
async def serve_modbus(
    playback: Playback, number_type: str, address: tuple[str, int], clock: Clock
) -> AsyncIterator[None]:
    on_the_wire = np.dtype(number_type).newbyteorder(">")

    async def refresh(_function: int, _start: int, first: int, count: int, registers: list[int], _: Any) -> None:
        # Going by the clock at each request makes the registers change exactly on the slots.
        slot = slot_at(clock(), playback.period)
        words = playback.between(slot, slot + 1)[:, 0].astype(on_the_wire).view(">u2")
        registers[first : first + count] = words[first : first + count].tolist()

    size = len(playback.tags) * on_the_wire.itemsize // 2
    block = SimData(0, count=size, values=0, datatype=DataType.REGISTERS, readonly=True)
    server = ModbusTcpServer(SimDevice(1, block, action=refresh), address=address)
    await server.serve_forever(background=True)
    try:
        yield
    finally:
        await server.shutdown()
