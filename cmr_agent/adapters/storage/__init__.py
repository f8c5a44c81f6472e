"""A local journal that is always written, a database that it is forwarded to, and reads over both."""

from cmr_agent.adapters.storage.charts import SampleChart, ScoreChart
from cmr_agent.adapters.storage.database import Database
from cmr_agent.adapters.storage.engines import StorageError
from cmr_agent.adapters.storage.events import Announcement, EntryFilter, Page
from cmr_agent.adapters.storage.history import Extent, History
from cmr_agent.adapters.storage.imports import ImportResult
from cmr_agent.adapters.storage.journal import Journal
from cmr_agent.adapters.storage.outbox import Delivery
from cmr_agent.adapters.storage.storage import Storage

__all__ = [
    "Announcement",
    "Database",
    "Delivery",
    "EntryFilter",
    "Extent",
    "History",
    "ImportResult",
    "Journal",
    "Page",
    "SampleChart",
    "ScoreChart",
    "Storage",
    "StorageError",
]
