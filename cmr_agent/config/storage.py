"""The `[storage]` table."""

from cmr_agent.config.base import Table


class StorageSettings(Table):
    pass
