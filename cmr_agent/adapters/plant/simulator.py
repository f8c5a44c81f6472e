"""Serves a scene over OPC UA and Modbus on loopback, and describes it as a configuration."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from typing import Any

import tomlkit

from cmr_agent.adapters.plant.modbus_server import register_map, serve_modbus
from cmr_agent.adapters.plant.opcua_server import OpcUaServer, block_size, node_map
from cmr_agent.adapters.plant.playback import Playback
from cmr_agent.adapters.plant.scenes import Scene
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.slots import slot_at, slot_time
from cmr_agent.domain.time import SECOND, Clock

HOST = "127.0.0.1"
CONFIG_HEADING = "# Written by `cmr-agent simulate`.\n"
_LINGER_S = 2  # for the last values to be published


def usable_ports(wanted: Mapping[str, int]) -> list[int]:
    """`wanted` goes by the option that sets each port; 0 stands for any free one."""
    ports = []
    with ExitStack() as held:
        for option, port in wanted.items():
            try:
                ports.append(held.enter_context(socket.create_server((HOST, port))).getsockname()[1])
            except OSError as error:
                reason = os.strerror(error.errno or 0)
                raise UserError(f"Cannot listen on {HOST}:{port}: {reason}. Pass another {option}, or 0.") from None
    return ports


def matching_config(scene: Scene, over_modbus: Collection[str] | None, opcua_port: int, modbus_port: int) -> str:
    """Every tag is served over both protocols; this maps each over one."""
    if over_modbus is None:
        pollable = block_size(scene.period) == 1
        over_modbus = {tag for spec in scene.stages for tag in spec.causes if pollable}
    registers, nodes = register_map(scene.tags, scene.number_type), node_map(scene.tags, scene.period)
    sources: dict[str, dict[str, Any]] = {
        "plc": {
            "protocol": "opcua",
            "endpoint": f"opc.tcp://{HOST}:{opcua_port}",
            "security": "none",
            # asyncua's server reports the publishing interval as the one at which it samples.
            **({"publish_interval_s": float(scene.period)} if 0.01 <= scene.period < 0.05 else {}),
            "tags": {tag: _inline(nodes[tag]) for tag in scene.tags if tag not in over_modbus},
        },
        "drive": {
            "protocol": "modbus",
            "endpoint": f"tcp://{HOST}:{modbus_port}",
            "tags": {tag: _inline(registers[tag]) for tag in scene.tags if tag in over_modbus},
        },
    }
    exact_as_number = 1_000_000 % scene.period.denominator == 0
    stages = {
        spec.name: {"causes": spec.causes, "effects": spec.effects}
        | ({"context": spec.context} if spec.context else {})
        | {"period_s": float(scene.period) if exact_as_number else str(scene.period)}
        | {"window": spec.window, "stride": spec.stride}
        for spec in scene.stages
    }
    tables = {
        "sources": {name: source for name, source in sources.items() if source["tags"]},
        "stages": stages,
        "tags": {tag: _inline({"unit": scene.units[tag]}) for tag in scene.tags if scene.units.get(tag)},
    }
    return CONFIG_HEADING + "\n" + tomlkit.dumps({name: table for name, table in tables.items() if table})


def _inline(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update(value)
    return table


async def serve(
    scene: Scene, opcua_port: int, modbus_port: int, clock: Clock, *, wait_for_cue: bool, ready: Callable[[], None]
) -> None:
    """Until the scene ends, or SIGTERM or SIGINT. SIGUSR1 is the cue."""
    playback, loop = Playback(scene.tags, scene.period), asyncio.get_running_loop()

    def play() -> None:
        playback.start(scene.frames(), slot_at(clock(), scene.period) + 1)

    def cue() -> None:
        loop.add_signal_handler(signal.SIGUSR1, lambda: None)
        (scene.on_cue or play)()

    async with (
        OpcUaServer(playback, scene.units, f"opc.tcp://{HOST}:{opcua_port}") as opcua,
        serve_modbus(playback, scene.number_type, (HOST, modbus_port), clock),
    ):
        publishing = asyncio.create_task(_publish(opcua, playback, clock))
        for stop in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(stop, publishing.cancel)
        loop.add_signal_handler(signal.SIGUSR1, cue)
        if not wait_for_cue:
            cue()
        if scene.on_cue:
            play()
        ready()
        with suppress(asyncio.CancelledError):
            await publishing


async def _publish(opcua: OpcUaServer, playback: Playback, clock: Clock) -> None:
    slot = slot_at(clock(), playback.period)
    while True:
        await asyncio.sleep((slot_time(slot + opcua.block_size - 1, playback.period) - clock()) / SECOND)
        await opcua.publish(slot)
        if playback.ended:  # and clients have been told that the last values no longer stand
            return await asyncio.sleep(_LINGER_S)
        slot += opcua.block_size
        playback.forget_before(slot - 1)
