"""The `[publish]` table."""

from cmr_agent.config.base import Table


class PublishSettings(Table):
    pass
