"""The settings of a modbus source."""

from typing import Any, Literal

from cmr_agent.config.base import Table


class ModbusSettings(Table):
    protocol: Literal["modbus"]
    endpoint: str
    timeout_s: float = 8.0
    tags: dict[str, Any]
