"""What the agent's own OPC UA server shows: a gateway's status as named values."""

from collections import defaultdict
from typing import NamedTuple

from asyncua import ua

from cmr_agent.domain.alarms import Alarm, AlarmKind, AlarmState
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.status import GatewayStatus, LinkState, StageStatus

_BOOLEAN, _NUMBER, _COUNT, _TEXT = (ua.VariantType[name] for name in ("Boolean", "Double", "UInt32", "String"))
_SCORING = (StageState.MONITORING, StageState.UNFAMILIAR, StageState.DEGRADED)
_RESTING = (StageState.STOPPED, StageState.OUT_OF_SERVICE)
_ANNOUNCED = (AlarmState.UNACKNOWLEDGED, AlarmState.ACKNOWLEDGED, AlarmState.RETURNED_UNACKNOWLEDGED)

# Consoles that cannot compare texts use these, so they never change.
STATE_CODES = {
    StageState.MONITORING: 1,
    StageState.UNFAMILIAR: 2,
    StageState.DEGRADED: 3,
    StageState.STOPPED: 4,
    StageState.OUT_OF_SERVICE: 5,
    StageState.WARMING_UP: 6,
    StageState.COLLECTING: 7,
    StageState.NO_DATA: 8,
}


class Value(NamedTuple):
    kind: ua.VariantType
    content: bool | int | float | str | None
    status: int = ua.StatusCodes.Good


def folders(status: GatewayStatus, heartbeat: int) -> dict[str, dict[str, Value]]:
    """Variables by name, in folders by path. The gateway's own folder has the empty path."""
    announced = [alarm for alarm in status.alarms if alarm.state in _ANNOUNCED]
    anomalies = defaultdict(list)
    for alarm in announced:
        if alarm.kind is AlarmKind.ANOMALY:
            anomalies[alarm.stage].append(alarm)
    gateway = {
        "Name": Value(_TEXT, status.gateway),
        "Heartbeat": Value(_COUNT, heartbeat % 2**32),
        "ActiveAlarms": Value(_COUNT, sum(alarm.active for alarm in announced)),
        "UnacknowledgedAlarms": Value(_COUNT, sum(not alarm.acknowledged for alarm in announced)),
    }
    return {
        "": gateway,
        "Stages": {},
        "Sources": {},
        **{f"Stages/{name}": _stage(stage, anomalies[name]) for name, stage in status.stages.items()},
        **{
            f"Sources/{name}": {"Connected": Value(_BOOLEAN, source.link is LinkState.CONNECTED)}
            for name, source in status.sources.items()
        },
    }


def _stage(stage: StageStatus, alarms: list[Alarm]) -> dict[str, Value]:
    scoring = stage.state in _SCORING
    active = next((alarm for alarm in alarms if alarm.active), None)
    # "No alarm" from a stage that cannot see must not read as good news.
    certain = active or scoring or stage.state in _RESTING
    return {
        "State": Value(_TEXT, str(stage.state)),
        "StateCode": Value(_COUNT, STATE_CODES[stage.state]),
        "Detail": Value(_TEXT, stage.detail),
        "Scoring": Value(_BOOLEAN, scoring),
        "Score": _number(stage.score if scoring else None),
        "Threshold": _number(stage.threshold),
        "Alarm": Value(_BOOLEAN, bool(active), ua.StatusCodes.Good if certain else ua.StatusCodes.Uncertain),
        "Unacknowledged": Value(_BOOLEAN, any(not alarm.acknowledged for alarm in alarms)),
        "Message": Value(_TEXT, active.message if active else ""),
        "LeadingTag": Value(_TEXT, (active.leading_tag if active else stage.leading_tag if scoring else "") or ""),
    }


def _number(number: float | None) -> Value:
    return Value(_NUMBER, None, ua.StatusCodes.BadNoData) if number is None else Value(_NUMBER, float(number))
