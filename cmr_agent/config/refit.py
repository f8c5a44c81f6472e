"""The `[refit]` table."""

from cmr_agent.config.base import Table


class RefitSettings(Table):
    pass
