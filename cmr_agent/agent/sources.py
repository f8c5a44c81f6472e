"""Builds a plant connection from its settings."""

from collections.abc import Mapping
from fractions import Fraction

from cmr_agent.adapters.source import Source
from cmr_agent.config.schema import Config
from cmr_agent.domain.grid import load_grid_loop
from cmr_agent.domain.time import Clock
lazy from cmr_agent.adapters.modbus.source import ModbusSource
lazy from cmr_agent.adapters.opcua.source import OpcUaSource
lazy from cmr_agent.adapters.opcua.stamps import load_loops


def build_source(config: Config, name: str, clock: Clock, periods: Mapping[str, Fraction] | None = None) -> Source:
    """`periods` is `config.tag_periods()`, for callers that have it already."""
    settings, periods = config.sources[name], periods or config.tag_periods()
    if settings.protocol == "opcua":
        return OpcUaSource(name, settings, periods, config.state_dir, clock)
    return ModbusSource(name, settings, periods, clock)


def prepare_sources(config: Config) -> None:
    """Blocks while code is compiled, which on a first start outlasts a source's timeout and would look like silence."""
    load_grid_loop()
    if any(settings.protocol == "opcua" for settings in config.sources.values()):
        load_loops()
