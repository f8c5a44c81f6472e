"""`cmr-agent simulate`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any
lazy import asyncio
lazy import time

import click

from cmr_agent.adapters.files.options import ReadOptions
from cmr_agent.agent.cli.file_options import file_options, opened, progress_bar
from cmr_agent.agent.cli.options import parse_duration
from cmr_agent.domain.errors import UserError
lazy from cmr_agent.adapters.atomic import write_atomically
lazy from cmr_agent.adapters.files.writer import check_output, write_samples
lazy from cmr_agent.adapters.plant import simulator
lazy from cmr_agent.adapters.plant.faults import parse_fault
lazy from cmr_agent.adapters.plant.plant import DAY_S, Plant
lazy from cmr_agent.adapters.plant.playback import retimed
lazy from cmr_agent.adapters.plant.scenes import Scene, plant_scene, recorded_scene
lazy from cmr_agent.agent.logs import configure_logging
lazy from cmr_agent.config.base import exact_period
lazy from cmr_agent.config.suggest import closest
lazy from cmr_agent.domain.samples import Frame
lazy from cmr_agent.domain.slots import slot_at
lazy from cmr_agent.domain.stage import StageSpec

_FILE = click.Path(dir_okay=False, path_type=Path)
_PORT = click.IntRange(0, 65535)
_WRITTEN_BY_DEFAULT = "4h"


@dataclass(frozen=True)
class _Choices:
    period: Fraction | None
    window: int
    stride: int | None
    faults: tuple[str, ...]
    duration: str | None
    seed: int
    daily: bool
    seasonal: bool
    replay: tuple[Path, ...]
    causes: tuple[str, ...]
    effects: tuple[str, ...]
    repeat: bool
    modbus: tuple[str, ...] | None
    opcua_port: int
    modbus_port: int
    on_signal: bool
    write_config: Path | None
    out: Path | None
    reading: ReadOptions


def _period(_context: click.Context, _option: click.Parameter, text: str | None) -> Fraction | None:
    try:
        return None if text is None else exact_period(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _tags(_context: click.Context, option: click.Parameter, text: str | None) -> tuple[str, ...] | None:
    if text is None and option.name == "modbus":
        return None
    return tuple(dict.fromkeys(filter(None, (tag.strip() for tag in (text or "").split(",")))))


@click.command()
@click.option("--period", metavar="SECONDS", callback=_period, help="Between samples. Default: real time.")
@click.option("--window", type=click.IntRange(4), default=64, show_default=True, help="For the configuration.")
@click.option("--stride", type=click.IntRange(1), help="For the configuration. Default: half the window.")
@click.option("--fault", "faults", multiple=True, metavar="KIND:TAG,...", help="A fault of the plant; repeatable.")
@click.option("--duration", metavar="TIME", help="Of plant time, such as 8h. Default: no end, or 4h with --out.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The same seed gives the same plant.")
@click.option("--daily", is_flag=True, help="Add a daily cycle of temperature.")
@click.option("--seasonal", is_flag=True, help="Add seasons, and the temperature as a context tag.")
@click.option("--replay", multiple=True, type=_FILE, help="Play this data file instead of the plant; repeatable.")
@click.option("--causes", metavar="TAGS", callback=_tags, help="Of the replayed stage, with commas between.")
@click.option("--effects", metavar="TAGS", callback=_tags, help="Of the replayed stage. Default: the other tags.")
@click.option("--repeat", is_flag=True, help="Replay again and again.")
@click.option("--modbus", metavar="TAGS", callback=_tags, help="Map these over Modbus. Default: the causes.")
@click.option("--opcua-port", type=_PORT, default=4840, show_default=True, help="0 takes any free port.")
@click.option("--modbus-port", type=_PORT, default=5020, show_default=True, help="0 takes any free port.")
@click.option("--on-signal", is_flag=True, help="Start the faults, or the replay, on SIGUSR1.")
@click.option("--write-config", type=_FILE, help="Write the configuration here instead of printing it.")
@click.option("--out", type=_FILE, help="Write the samples to a CSV or Parquet file at once, and serve nothing.")
@file_options
def command(**options: Any) -> None:
    """Serve a simulated plant, or replay a file, over OPC UA and Modbus.

    It listens on 127.0.0.1 and, once ready, prints a configuration that matches.

    \b
    Faults: worn_pump, sticking_valve, leak, replayed_sensor, frozen_sensor, sensor_offset.
    For example: --period 0.1 --fault worn_pump:P301,start=10m,size=0.1,ramp=1h
    """
    choices = _Choices(**options)
    _refuse_mixtures(choices)
    with _replayed(choices) if choices.replay else _simulated(choices) as scene:
        if choices.out:
            _write(scene, choices.out, choices.replay)
        else:
            _serve(scene, choices)


def _refuse_mixtures(choices: _Choices) -> None:
    if choices.replay and (choices.faults or choices.duration or choices.daily or choices.seasonal):
        raise UserError("--fault, --duration, --daily and --seasonal are for the plant, not for --replay.")
    if not choices.replay and (choices.causes or choices.effects or choices.repeat):
        raise UserError("--causes, --effects and --repeat need --replay FILE.")
    if choices.effects and not choices.causes:
        raise UserError("--effects needs --causes.")
    if choices.out and (choices.repeat or choices.on_signal or choices.write_config):
        raise UserError("--repeat, --on-signal and --write-config are for serving; leave them out with --out.")
    if (choices.stride or 0) > choices.window:
        raise UserError(f"--stride must be at most the window of {choices.window}.")


@contextmanager
def _simulated(choices: _Choices) -> Iterator[Scene]:
    faults = [parse_fault(text, parse_duration) for text in choices.faults]
    duration = choices.duration or (_WRITTEN_BY_DEFAULT if choices.out else None)
    period, stride = choices.period or Fraction(1), choices.stride or choices.window // 2
    plant = Plant(choices.seed, daily=choices.daily, seasonal=choices.seasonal, window=choices.window, stride=stride)
    # A live plant is computed only a moment ahead, so that a fault can start on cue.
    chunk_s = DAY_S if choices.out else 1 + int(Fraction(1, 10) / period)
    seconds = parse_duration(duration) if duration else float("inf")
    if seconds < 1:
        raise UserError("--duration must be at least 1s, which is one sample.")
    yield plant_scene(plant, faults, period, seconds, chunk_s)


@contextmanager
def _replayed(choices: _Choices) -> Iterator[Scene]:
    causes, effects = choices.causes, choices.effects
    if both := set(causes) & set(effects):
        raise UserError(f"{min(both)} is in both --causes and --effects; choose one.")
    with opened(choices.replay, causes + effects if effects else None, choices.reading) as recording:
        _require_known(causes, recording.tags, "--causes")
        effects = effects or tuple(tag for tag in recording.tags if tag not in causes)
        if not effects:
            raise UserError("--causes names every tag, which leaves no effect. Leave at least one out.")
        period, stride = choices.period or recording.step, choices.stride or choices.window // 2
        stages = [StageSpec("replay", causes, effects, period, choices.window, stride)] if causes else []
        yield recorded_scene(recording, period, stages, choices.repeat)


def _require_known(tags: tuple[str, ...], known: tuple[str, ...], option: str) -> None:
    for tag in tags:
        if tag not in known:
            raise UserError(f"{option} names {tag}, which is not among the tags. {closest(tag, known)}")


def _write(scene: Scene, path: Path, inputs: tuple[Path, ...]) -> None:
    """The samples end about now, as if they had just been recorded."""
    check_output(path, inputs)
    if scene.on_cue:
        scene.on_cue()
    length = scene.length()
    with progress_bar("Writing", length, " samples") as bar:

        def shown(frame: Frame) -> Frame:
            bar.update(len(frame))
            return frame

        frames = retimed(scene.frames(), scene.period, slot_at(time.time_ns(), scene.period) - length)
        rows = write_samples(path, map(shown, frames))
    click.echo(f"Wrote {rows:,} rows to {path}.", err=True)


def _serve(scene: Scene, choices: _Choices) -> None:
    _require_known(choices.modbus or (), scene.tags, "--modbus")
    target = choices.write_config
    if target and target.is_file() and not target.read_bytes().startswith(simulator.CONFIG_HEADING.encode()):
        raise UserError(f"{target} exists and was not written by this command. Choose another file.")
    ports = simulator.usable_ports({"--opcua-port": choices.opcua_port, "--modbus-port": choices.modbus_port})
    config = simulator.matching_config(scene, choices.modbus, *ports)

    def ready() -> None:
        if target:
            write_atomically(target, config)
        else:
            click.echo(config)
        click.echo(f"Serving {len(scene.tags)} tags, a sample every {float(scene.period):g} s. Ctrl-C stops.", err=True)

    configure_logging()
    asyncio.run(simulator.serve(scene, ports[0], ports[1], time.time_ns, wait_for_cue=choices.on_signal, ready=ready))
