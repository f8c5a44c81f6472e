"""What is stored besides alarms."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.alarms import JournalEntry
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.scores import Scores
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.time import Nanos


class Origin(StrEnum):
    """Where slots overlap, an earlier member wins and the later ones fill its holes."""

    LIVE = "live"
    BACKFILL = "backfill"
    IMPORT = "import"


@dataclass(frozen=True, slots=True)
class StageSamples:
    stage: str
    frame: Frame
    origin: Origin = Origin.LIVE


@dataclass(frozen=True, slots=True)
class StageScores:
    stage: str
    model_version: int
    tags: tuple[str, ...]  # the columns of the tables in `scores`
    threshold: float
    scores: Scores
    alarm: NDArray[np.bool_]
    states: tuple[StageState, ...]  # monitoring, unfamiliar or degraded, per window


class PeriodLabel(StrEnum):
    HEALTHY = "healthy"
    FAULTY = "faulty"
    ACCEPTED_MODE = "accepted_mode"  # unfamiliar, and to be learned
    BASELINE = "baseline"  # nothing before its start is learned from again


@dataclass(frozen=True, slots=True)
class Mark:
    id: str
    stage: str
    start: Nanos
    end: Nanos
    label: PeriodLabel
    user: str
    reason: str
    time: Nanos


class ModelAction(StrEnum):
    CREATED = "created"
    ACTIVATED = "activated"  # by a refit
    APPROVED = "approved"  # activated by a person
    REFUSED = "refused"
    SKIPPED = "skipped"


@dataclass(frozen=True, slots=True)
class ModelEvent:
    """The history of a stage's model versions and refits."""

    id: str
    stage: str
    time: Nanos
    action: ModelAction
    version: int | None
    job: str  # calibrate, refit, retrain or baseline
    reason: str = ""
    user: str | None = None
    periods: tuple[tuple[Nanos, Nanos], ...] = ()  # the data behind the bank, which retention keeps
    details: dict[str, Any] = field(default_factory=dict)  # JSON: threshold, report, checks


Record = StageSamples | StageScores | JournalEntry | Mark | ModelEvent
