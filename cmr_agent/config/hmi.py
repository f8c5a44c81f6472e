"""The `[hmi]` table."""

from cmr_agent.config.base import Table


class HmiSettings(Table):
    listen: str = "127.0.0.1:8080"
