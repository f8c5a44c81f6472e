"""What people can ask of a running daemon. The CLI, the HMI and the fleet all send these."""

from dataclasses import dataclass
from typing import Literal

from cmr_agent.domain.alarms import Verdict
from cmr_agent.domain.records import PeriodLabel
from cmr_agent.domain.time import Nanos


@dataclass(frozen=True, slots=True)
class Acknowledge:
    event_id: str
    type: Literal["acknowledge"] = "acknowledge"


@dataclass(frozen=True, slots=True)
class Shelve:
    alarm_id: str
    duration_s: float
    reason: str
    type: Literal["shelve"] = "shelve"


@dataclass(frozen=True, slots=True)
class Unshelve:
    alarm_id: str
    type: Literal["unshelve"] = "unshelve"


@dataclass(frozen=True, slots=True)
class Judge:
    alarm_id: str
    verdict: Verdict
    comment: str = ""
    type: Literal["judge"] = "judge"


@dataclass(frozen=True, slots=True)
class TakeOutOfService:
    stage: str
    duration_s: float
    reason: str
    tag: str | None = None
    type: Literal["take_out_of_service"] = "take_out_of_service"


@dataclass(frozen=True, slots=True)
class ReturnToService:
    stage: str
    tag: str | None = None
    type: Literal["return_to_service"] = "return_to_service"


@dataclass(frozen=True, slots=True)
class MarkPeriod:
    stage: str
    start: Nanos
    end: Nanos
    label: PeriodLabel
    reason: str
    type: Literal["mark_period"] = "mark_period"


@dataclass(frozen=True, slots=True)
class DeclareBaseline:
    stage: str
    reason: str
    type: Literal["declare_baseline"] = "declare_baseline"


@dataclass(frozen=True, slots=True)
class ActivateModel:
    """Activating a version by hand also approves it as the reference for drift."""

    stage: str
    version: int
    type: Literal["activate_model"] = "activate_model"


@dataclass(frozen=True, slots=True)
class RefitNow:
    stage: str
    retrain: bool = False
    type: Literal["refit_now"] = "refit_now"


OperatorCommand = Acknowledge | Shelve | Unshelve | Judge | TakeOutOfService | ReturnToService
EngineerCommand = MarkPeriod | DeclareBaseline | ActivateModel | RefitNow
Command = OperatorCommand | EngineerCommand
