"""The `[tags.NAME]` table."""

from cmr_agent.config.base import Table


class TagSettings(Table):
    unit: str = ""
    quantity: str | None = None
