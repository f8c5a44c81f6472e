"""`cmr-agent check`."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
lazy import asyncio
lazy import time
lazy from dataclasses import asdict

import click
lazy from pydantic_core import to_json

from cmr_agent.agent.cli.options import config_option, json_option, load
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.figures import figure
from cmr_agent.domain.tables import printable, table
lazy from cmr_agent.adapters.modbus.source import ModbusSource
lazy from cmr_agent.adapters.model_store import ModelStore
lazy from cmr_agent.adapters.source import Reading, Source
lazy from cmr_agent.adapters.storage.database import Database
lazy from cmr_agent.agent.calibration import read_version
lazy from cmr_agent.agent.sources import build_source
lazy from cmr_agent.config.schema import Config
lazy from cmr_agent.config.suggest import closest
lazy from cmr_agent.domain.samples import Quality

_MOST_PROBLEMS = 20


@dataclass
class _Findings:
    readings: dict[str, list[Reading]] = field(default_factory=dict)  # by source
    orders: dict[str, tuple[str, dict[str, float]]] = field(default_factory=dict)  # by tag
    problems: list[str] = field(default_factory=list)


@click.command()
@config_option
@click.option("--source", "only", metavar="NAME", help="Check this source alone.")
@click.option("--byte-orders", is_flag=True, help="Also show each Modbus register under every byte order.")
@json_option
def command(config_path: Path | None, only: str | None, byte_orders: bool, as_json: bool) -> None:
    """Validate the configuration and read every tag once.

    It also checks the active models and the database. The status is not zero if there is any problem.
    """
    config = load(config_path)
    if only is not None and only not in config.sources:
        raise UserError(f"There is no source {only!r} in the configuration. {closest(only, config.sources)}")
    findings = asyncio.run(_read(config, [only] if only else list(config.sources), byte_orders))
    if not only:
        findings.problems += _beyond_the_sources(config)
    if report := _as_json(findings) if as_json else "\n\n".join(_sections(config, findings)):
        click.echo(report)
    if findings.problems:
        raise UserError(_summary(findings.problems))
    click.echo(f"No problem found in {sum(map(len, findings.readings.values()))} tags.", err=True)


async def _read(config: Config, names: list[str], byte_orders: bool) -> _Findings:
    findings, periods = _Findings({name: [] for name in names}), config.tag_periods()

    async def probe(name: str) -> list[str]:
        try:
            source = build_source(config, name, time.time_ns, periods)
            readings = findings.readings[name] = await source.probe()
        except UserError as error:
            return [str(error) if name in str(error) else f"sources.{name}: {error}"]
        if byte_orders:
            findings.orders |= _under_every_order(source)
        return [f"{reading.tag}: {problem}" for reading in readings if (problem := _problem(reading))]

    for problems in await asyncio.gather(*map(probe, names)):
        findings.problems += problems
    return findings


def _problem(reading: Reading) -> str:
    return reading.problem or ("it has no value" if reading.quality >= Quality.BAD else "")


def _under_every_order(source: Source) -> dict[str, tuple[str, dict[str, float]]]:
    return source.under_every_order() if isinstance(source, ModbusSource) else {}


def _beyond_the_sources(config: Config) -> Iterator[str]:
    checks: list[Callable[[], None]] = [partial(_check_model, config, stage) for stage in config.stages]
    if config.stages or not config.sources:  # sources may be checked before there is any stage
        checks.append(config.require_sources)
    if config.database:
        checks.append(partial(_check_database, config))
    for check in checks:
        try:
            check()
        except UserError as error:
            yield str(error)


def _check_model(config: Config, stage: str) -> None:
    store = ModelStore(config.state_dir)
    if (version := store.active(stage)) is not None:
        read_version(store, config.spec(stage), version)


def _check_database(config: Config) -> None:
    """Only logs in to the server: creating and migrating are left to the daemon."""
    with closing(Database.of(config)) as database, database.explained():
        if database.path is None:
            database.engine.connect().close()


def _sections(config: Config, findings: _Findings) -> Iterator[str]:
    rows = [_row(config, name, reading) for name, readings in findings.readings.items() for reading in readings]
    if rows:
        yield table(["SOURCE", "TAG", "VALUE", "UNIT", "QUALITY", "RATE", "CLOCK OFFSET", ""], rows)
    if findings.orders:
        orders = list(next(iter(findings.orders.values()))[1])
        yield table(
            ["TAG", "RAW WORDS", *orders],
            ([tag, words, *map(_number, values.values())] for tag, (words, values) in findings.orders.items()),
        )


def _row(config: Config, source: str, reading: Reading) -> list[object]:
    described = config.tags.get(reading.tag)
    return [
        source,
        reading.tag,
        _number(reading.value),
        (described.unit if described else "") or reading.unit,
        reading.quality.name.lower(),
        None if reading.rate_hz is None else f"{figure(reading.rate_hz)} Hz",
        None if reading.clock_offset_s is None else f"{reading.clock_offset_s:+.3f} s",
        "; ".join(filter(None, (_problem(reading), *reading.notes))),
    ]


def _number(value: float | None) -> str | None:
    if value is None:
        return None
    return f"{value:.0f}" if abs(value) < 2**53 and value == int(value) else f"{value:.7g}"


def _as_json(findings: _Findings) -> str:
    tags = {
        reading.tag: asdict(reading) | {"source": name, "quality": reading.quality.name.lower()}
        for name, readings in findings.readings.items()
        for reading in readings
    }
    for tag, (words, values) in findings.orders.items():
        tags[tag] |= {"raw_words": words, "byte_orders": values}
    report = {"ok": not findings.problems, "problems": findings.problems, "tags": tags}
    return to_json(report, inf_nan_mode="null").decode()


def _summary(problems: list[str]) -> str:
    lines = [printable(problem) for problem in problems[:_MOST_PROBLEMS]]
    if len(problems) == 1:
        return lines[0]
    more = [f"and {len(problems) - len(lines)} more"] if len(problems) > len(lines) else []
    return "\n  ".join([f"{len(problems)} problems:", *lines, *more])
