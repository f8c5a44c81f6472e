"""The alarm state machine, after ISA-18.2: one pure function from an alarm and an event to the next alarm."""

from dataclasses import dataclass, replace

from cmr_agent.domain.alarms import Alarm, AlarmState, Hold, Verdict
from cmr_agent.domain.explanation import Explanation
from cmr_agent.domain.time import Nanos


@dataclass(frozen=True, slots=True)
class Announced:
    """The condition has begun, or has changed enough to need another look."""

    message: str
    leading_tag: str | None = None
    score: float | None = None
    explanation: Explanation | None = None


@dataclass(frozen=True, slots=True)
class Returned: ...


@dataclass(frozen=True, slots=True)
class Acknowledged: ...


@dataclass(frozen=True, slots=True)
class ShelfSet:
    shelf: Hold | None


@dataclass(frozen=True, slots=True)
class SuppressionSet:
    reason: str | None


@dataclass(frozen=True, slots=True)
class ServiceSet:
    out_of_service: bool


@dataclass(frozen=True, slots=True)
class Judged:
    verdict: Verdict


@dataclass(frozen=True, slots=True)
class Closed: ...


Event = Announced | Returned | Acknowledged | ShelfSet | SuppressionSet | ServiceSet | Judged | Closed

_SILENT = (AlarmState.SHELVED, AlarmState.SUPPRESSED, AlarmState.OUT_OF_SERVICE)


def step(alarm: Alarm, event: Event, now: Nanos, event_id: str) -> Alarm:
    """`event_id` is taken up if the event calls for a new acknowledgement."""
    changed = _apply(alarm, event, now)
    silence_ended = alarm.state in _SILENT and _state(changed) not in _SILENT
    if isinstance(event, Announced) or (silence_ended and changed.active):
        changed = replace(changed, acknowledged=False, event_id=event_id, announced_at=now)
    elif silence_ended:
        changed = replace(changed, acknowledged=True)  # it came and went while nobody was meant to look
    changed = replace(changed, state=_state(changed))
    return alarm if changed == alarm else replace(changed, revision=alarm.revision + 1)


def _apply(alarm: Alarm, event: Event, now: Nanos) -> Alarm:
    match event:
        case Announced(message, tag, score, explanation):
            named = [*alarm.announced_tags, tag, *(explanation.prominent_tags if explanation else ())]
            tags = tuple(dict.fromkeys(filter(None, named)))
            described = replace(alarm, message=message, leading_tag=tag, score=score, explanation=explanation)
            return replace(described, active=True, returned_at=None, announced_tags=tags)
        case Returned():
            return replace(alarm, active=False, returned_at=now) if alarm.active else alarm
        case Acknowledged():
            return replace(alarm, acknowledged=True)
        case ShelfSet(shelf):
            return replace(alarm, shelf=shelf)
        case SuppressionSet(reason):
            return replace(alarm, suppressed=reason)
        case ServiceSet(out_of_service):
            return replace(alarm, out_of_service=out_of_service)
        case Judged(verdict):
            return replace(alarm, verdict=verdict)
        case Closed():
            return replace(_apply(alarm, Returned(), now), acknowledged=True, shelf=None, out_of_service=False)


def _state(alarm: Alarm) -> AlarmState:
    if alarm.out_of_service:
        return AlarmState.OUT_OF_SERVICE
    if alarm.suppressed and alarm.active:
        return AlarmState.SUPPRESSED
    # A shelf outlasts a return to normal, or a chattering alarm would escape it.
    if alarm.shelf:
        return AlarmState.SHELVED
    if alarm.active:
        return AlarmState.ACKNOWLEDGED if alarm.acknowledged else AlarmState.UNACKNOWLEDGED
    return AlarmState.NORMAL if alarm.acknowledged else AlarmState.RETURNED_UNACKNOWLEDGED
