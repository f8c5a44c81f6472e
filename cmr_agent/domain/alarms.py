"""Alarms and journal entries as plain records. The rules that change them are in `alarm_machine`."""

from dataclasses import dataclass
from enum import StrEnum

from cmr_agent.domain.explanation import Explanation
from cmr_agent.domain.time import Nanos


class AlarmKind(StrEnum):
    ANOMALY = "anomaly"
    DRIFT = "drift"
    NO_DATA = "no_data"  # one per source
    NOT_SCORING = "not_scoring"  # a stage that runs but scores nothing
    STORAGE = "storage"
    GATEWAY_SILENT = "gateway_silent"


class Priority(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


class AlarmState(StrEnum):
    NORMAL = "normal"
    UNACKNOWLEDGED = "unacknowledged"
    ACKNOWLEDGED = "acknowledged"
    RETURNED_UNACKNOWLEDGED = "returned_unacknowledged"
    SHELVED = "shelved"
    SUPPRESSED = "suppressed"
    OUT_OF_SERVICE = "out_of_service"

    @property
    def calls_for_attention(self) -> bool:
        return self in (AlarmState.UNACKNOWLEDGED, AlarmState.RETURNED_UNACKNOWLEDGED)


class Verdict(StrEnum):
    REAL = "real"
    FALSE = "false"


class Action(StrEnum):
    RAISED = "raised"
    REANNOUNCED = "reannounced"
    RETURNED = "returned"
    ACKNOWLEDGED = "acknowledged"
    SHELVED = "shelved"
    UNSHELVED = "unshelved"
    SUPPRESSED = "suppressed"
    UNSUPPRESSED = "unsuppressed"
    OUT_OF_SERVICE = "out_of_service"
    IN_SERVICE = "in_service"
    JUDGED = "judged"
    CLOSED = "closed"
    NOTED = "noted"  # an engineer's action on a stage's data or models


@dataclass(frozen=True, slots=True)
class Hold:
    """Who silenced something, why, and until when."""

    user: str
    reason: str
    until: Nanos


@dataclass(frozen=True, slots=True)
class Alarm:
    """One episode. It is open until its state is NORMAL; the next episode gets a new id."""

    id: str
    gateway: str
    kind: AlarmKind
    stage: str | None
    source: str | None
    priority: Priority
    state: AlarmState
    active: bool
    acknowledged: bool
    event_id: str  # the latest announcement, which is what an acknowledgement must name
    message: str
    raised_at: Nanos
    announced_at: Nanos
    revision: int = 0  # rises with every change, so the newest copy wins whatever the clock does
    returned_at: Nanos | None = None
    leading_tag: str | None = None
    announced_tags: tuple[str, ...] = ()
    score: float | None = None  # at the latest announcement
    explanation: Explanation | None = None
    shelf: Hold | None = None
    suppressed: str | None = None  # why, by design
    out_of_service: bool = False
    verdict: Verdict | None = None


@dataclass(frozen=True, slots=True)
class Outage:
    """A stage, or one of its effects, taken out of service."""

    stage: str
    tag: str | None
    hold: Hold


@dataclass(frozen=True, slots=True)
class JournalEntry:
    """One line of the append-only journal, with the alarm as it stood afterwards."""

    id: str
    gateway: str
    time: Nanos
    action: Action
    stage: str | None
    text: str  # what happened, in words
    user: str | None = None  # None for the agent itself
    reason: str = ""
    alarm: Alarm | None = None
    outage: Outage | None = None  # begun by OUT_OF_SERVICE, ended by IN_SERVICE

    @property
    def announces(self) -> bool:
        """Whether this entry calls for someone's attention."""
        alarm = self.alarm
        return alarm is not None and alarm.event_id == self.id and alarm.state is AlarmState.UNACKNOWLEDGED
