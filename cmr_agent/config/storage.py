"""The `[storage]` table."""

from pydantic import Field, PositiveFloat

from cmr_agent.config.base import Table

_LONGEST_DAYS = 36_500


class StorageSettings(Table):
    spool_mb: PositiveFloat = 1000
    flush_s: float = Field(300, gt=0, le=3600)
    samples_days: float = Field(90, gt=0, le=_LONGEST_DAYS)
    samples_mb: PositiveFloat = 8000
    scores_days: float = Field(400, gt=0, le=_LONGEST_DAYS)
    scores_mb: PositiveFloat = 2000
    journal_days: float = Field(1830, gt=0, le=_LONGEST_DAYS)
    kept_mb: PositiveFloat = 4000
    excerpt_s: float = Field(3600, ge=0, le=30 * 86400)
    high_rate_hz: PositiveFloat = 100
    high_rate_ring_mb: PositiveFloat = 500
    high_rate_sample_mb: PositiveFloat = 250
    high_rate_excerpt_s: float = Field(10, ge=0, le=86400)
