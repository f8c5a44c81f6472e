"""The `[compute]` table."""

from cmr_agent.config.base import Table


class ComputeSettings(Table):
    pass
