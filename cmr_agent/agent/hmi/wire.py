"""How records and times look in the API. Times are ISO 8601, since JSON numbers cannot hold nanoseconds."""

from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any

from fastapi import HTTPException, Response
from pydantic import AfterValidator, AwareDatetime, StringConstraints
from pydantic_core import to_json

from cmr_agent.domain.alarms import Alarm, JournalEntry
from cmr_agent.domain.time import NEVER, Nanos, from_datetime, to_datetime

_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)
_TIME_FIELDS = {"time", "since", "until", "start", "end", "onset"}


def _plausible(moment: datetime) -> datetime:
    if not _EARLIEST <= moment < _LATEST:
        raise ValueError("give a time from 1970 to 2099")
    return moment


def _printable(text: str) -> str:
    if any(character < " " and character not in "\t\r\n" for character in text):
        raise ValueError("leave out control characters")
    return text


Moment = Annotated[AwareDatetime, AfterValidator(_plausible)]
Text = Annotated[str, StringConstraints(max_length=1000), AfterValidator(_printable)]


def span(
    start: datetime | None, end: datetime | None, default: tuple[Nanos, Nanos] = (0, NEVER)
) -> tuple[Nanos, Nanos]:
    first, last = from_datetime(start) if start else default[0], from_datetime(end) if end else default[1]
    if first >= last:
        raise HTTPException(422, "The start must be before the end.")
    return first, last


def span_until_now(start: datetime | None, end: datetime | None, now: Nanos, length: Nanos) -> tuple[Nanos, Nanos]:
    last = from_datetime(end) if end else now
    return span(start, end, (max(last - length, 0), last))


def moment(time: Nanos | None) -> str | None:
    return None if time is None else to_datetime(time).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def plain(record: Any, without: tuple[str, ...] = ()) -> dict[str, Any]:
    """A dataclass as a dict, with its times and those of the records in its fields written out."""
    result = {}
    for name, is_time in _fields(record.__class__):
        if name not in without:
            value = getattr(record, name)
            result[name] = moment(value) if is_time else plain(value) if is_dataclass(value) else value
    return result


def brief_alarm(alarm: Alarm) -> dict[str, Any]:
    """Without the explanation's traces, which are large."""
    onset = alarm.explanation.onset if alarm.explanation else alarm.raised_at
    if len(alarm.announced_tags) == 1:  # the same tag getting worse has been wrong since the first announcement
        onset = min(onset, alarm.raised_at)
    return plain(alarm, without=("explanation",)) | {"onset": moment(onset)}


def journal_row(entry: JournalEntry) -> dict[str, Any]:
    alarm = entry.alarm
    about = {name: alarm and getattr(alarm, name) for name in ("source", "kind", "priority", "state", "message")}
    return plain(entry, without=("alarm", "outage")) | {"alarm_id": alarm and alarm.id} | about


def encoded(content: Any) -> bytes:
    return to_json(content, inf_nan_mode="null")


def reply(content: Any) -> Response:
    return Response(content if isinstance(content, bytes) else encoded(content), media_type="application/json")


@cache
def _fields(record_type: type) -> list[tuple[str, bool]]:
    return [(each.name, each.name in _TIME_FIELDS or each.name.endswith("_at")) for each in fields(record_type)]
