"""The `[tags.NAME]` table."""

from typing import Literal

from pydantic import PositiveFloat

from cmr_agent.config.base import Table


class TagSettings(Table):
    unit: str = ""
    quantity: str | None = None
    # The rest say how the tag is read from files.
    column: str | None = None
    interpolation: Literal["steps", "lines"] = "steps"
    max_gap_s: PositiveFloat | None = None
    states: dict[str, float] = {}
