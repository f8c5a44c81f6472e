"""What a backtest found."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from cmr_agent.adapters.files.events import Event
from cmr_agent.domain.explanation import Explanation
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.time import DAY, SECOND, Nanos
from cmr_agent.models.report import Report

WEEK = 7 * DAY


@dataclass(slots=True)
class Episode:
    """One alarm, from when it was raised until it returned to normal or the data ended."""

    start: Nanos
    end: Nanos
    tag: str
    message: str = ""
    explanation: Explanation | None = None
    returned: bool = True
    peak: float = 0.0
    updates: list[tuple[Nanos, str]] = field(default_factory=list)
    event: Event | None = None
    chart: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Tally:
    """How one way of raising alarms did."""

    episodes: list[Episode]
    seconds_in_alarm: float
    seconds_watched: float

    @property
    def per_week(self) -> float:
        return len(self.episodes) * WEEK / SECOND / self.seconds_watched

    @property
    def share_in_alarm(self) -> float:
        return min(self.seconds_in_alarm / self.seconds_watched, 1)


@dataclass(frozen=True, slots=True)
class TagQuality:
    tag: str
    role: str
    unit: str
    present: float  # shares of the replayed samples
    held: float
    uncertain: float
    healthy_range: tuple[float, float]
    replayed_range: tuple[float, float]


@dataclass(frozen=True, slots=True)
class StageResult:
    spec: StageSpec
    report: Report
    start: Nanos
    end: Nanos
    scores: pl.DataFrame
    agent: Tally
    limit_check: Tally
    quality: list[TagQuality]
    gaps: int
    gap_seconds: float
    stopped_seconds: float
    chart: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Verdict:
    """The first alarm of each kind that caught an event. One that no window covers could not be caught."""

    event: Event
    replayed: bool
    agent: Episode | None
    limit_check: Episode | None


@dataclass(frozen=True, slots=True)
class Backtest:
    title: str
    timezone: str
    stages: list[StageResult]
    refused: dict[str, str]  # stages that could not be tested, and why
    verdicts: list[Verdict]
    notes: list[str]
