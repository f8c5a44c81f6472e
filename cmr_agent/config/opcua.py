"""The settings of a opcua source."""

from typing import Any, Literal

from cmr_agent.config.base import Table


class OpcUaSettings(Table):
    protocol: Literal["opcua"]
    endpoint: str
    timeout_s: float = 8.0
    tags: dict[str, Any]
