"""The `[notify]` table."""

from cmr_agent.config.base import Table


class NotifySettings(Table):
    pass
