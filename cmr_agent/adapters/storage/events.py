"""Alarms, journal entries, marks and model events: the same statements on the local journal and on the database."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, and_, func, or_, select, true, tuple_

from cmr_agent.adapters.codec import from_json, to_json
from cmr_agent.adapters.storage.columns import compress, decompress
from cmr_agent.adapters.storage.engines import insert_new, upsert
from cmr_agent.adapters.storage.tables import alarm_rows, journal_rows, marks, model_events
from cmr_agent.domain.alarms import Action, Alarm, AlarmKind, AlarmState, JournalEntry, Priority
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.records import Mark, ModelEvent
from cmr_agent.domain.time import NEVER, Nanos

Event = JournalEntry | Mark | ModelEvent
EVENT_TYPES: dict[str, type[Event]] = {"entry": JournalEntry, "mark": Mark, "model_event": ModelEvent}

OPEN = alarm_rows.c.state.in_([state for state in AlarmState if state is not AlarmState.NORMAL])
# A fleet console keeps this one kind of alarm, and each gateway keeps the rest.
KEPT_BY_CONSOLE = alarm_rows.c.kind == AlarmKind.GATEWAY_SILENT


@dataclass(frozen=True, slots=True)
class EntryFilter:
    stage: str | None = None
    action: Action | None = None
    user: str | None = None
    alarm_id: str | None = None
    text: str | None = None  # part of the text, reason, stage or user, in any case
    start: Nanos = -NEVER
    end: Nanos = NEVER


@dataclass(frozen=True, slots=True)
class Page:
    entries: list[JournalEntry]
    total: int  # on all pages
    cursor: str | None  # where the next page starts, if there is one


class Announcement(NamedTuple):
    time: Nanos
    gateway: str
    stage: str | None
    source: str | None
    kind: AlarmKind
    priority: Priority


def encode(record: object) -> bytes:
    return compress(to_json(record))


def decode[T](kind: type[T], body: bytes) -> T:
    return from_json(kind, decompress(body))


def finite(value: float | None) -> float | None:
    """SQLite stores NaN as NULL, so PostgreSQL is given the same."""
    return float(value) if value is not None and math.isfinite(value) else None


def write(connection: Connection, gateway: str, events: Sequence[Event]) -> None:
    """Writing an event again changes nothing, and an alarm never goes back to an earlier revision."""
    rows: dict[Table, list[dict[str, Any]]] = {journal_rows: [], marks: [], model_events: []}
    alarms: dict[str, Alarm] = {}
    for event in events:
        row = {"gateway": gateway, "id": event.id, "stage": event.stage, "time_ns": event.time}
        match event:
            case JournalEntry(alarm=alarm):
                rows[journal_rows].append(row | _entry_row(event))
                if alarm and alarm.revision >= alarms.get(alarm.id, alarm).revision:
                    alarms[alarm.id] = alarm
            case Mark():
                rows[marks].append(row | {"body": encode(event)})
            case ModelEvent():
                details = {"action": event.action, "version": event.version, "body": encode(event)}
                rows[model_events].append(row | details)
    for table, new in rows.items():
        insert_new(connection, table, new)
    write_alarms(connection, [_alarm_row(gateway, alarm) for alarm in alarms.values()])


def write_alarms(connection: Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        insert = upsert(connection, alarm_rows)
        changes = {name: insert.excluded[name] for name in rows[0]}
        newer = insert.excluded.revision > alarm_rows.c.revision
        statement = insert.on_conflict_do_update(index_elements=["gateway", "id"], set_=changes, where=newer)
        connection.execute(statement, rows)


def alarms(connection: Connection, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Alarm]:
    newest_first = alarm_rows.c.raised_ns.desc(), alarm_rows.c.serial.desc()
    query = select(alarm_rows.c.gateway, alarm_rows.c.body).where(*conditions).order_by(*newest_first).limit(limit)
    return [replace(decode(Alarm, body), gateway=gateway) for gateway, body in connection.execute(query)]


def overlapping(start: Nanos, end: Nanos) -> ColumnElement[bool]:
    alarm = alarm_rows.c
    standing = alarm.active & (alarm.state != AlarmState.NORMAL)
    return and_(alarm.raised_ns <= end, standing | (func.coalesce(alarm.returned_ns, alarm.raised_ns) >= start))


def matching(table: Table, **wanted: object) -> list[ColumnElement[bool]]:
    """None matches anything."""
    return [table.c[name] == value for name, value in wanted.items() if value is not None]


def page(
    connection: Connection, gateway: str | None, wanted: EntryFilter, limit: int, before: str | None, counted: bool
) -> Page:
    row = journal_rows.c
    conditions = matching(
        journal_rows,
        gateway=gateway,
        stage=wanted.stage,
        action=wanted.action,
        username=wanted.user,
        alarm_id=wanted.alarm_id,
    )
    conditions.append(row.time_ns.between(wanted.start, wanted.end))
    if wanted.text:
        searched = (row.text, row.reason, row.stage, row.username)
        conditions.append(or_(*(column.icontains(wanted.text, autoescape=True) for column in searched)))
    query = select(row.time_ns, row.serial, row.gateway, row.body).where(*conditions, _before(before))
    rows = connection.execute(query.order_by(row.time_ns.desc(), row.serial.desc()).limit(limit + 1)).all()
    shown = rows[:limit]
    cursor = f"{shown[-1].time_ns}_{shown[-1].serial}" if shown and len(rows) > limit else None
    total = connection.execute(select(func.count()).where(*conditions)).scalar_one() if counted else 0
    return Page([_entry(each.gateway, each.body) for each in shown], total, cursor)


def announcements(connection: Connection, gateway: str | None, start: Nanos, end: Nanos) -> list[Announcement]:
    row = journal_rows.c
    query = select(row.time_ns, row.gateway, row.stage, row.source, row.kind, row.priority).order_by(row.time_ns)
    query = query.where(row.announces, row.time_ns.between(start, end), *matching(journal_rows, gateway=gateway))
    kinds, priorities = {kind.value: kind for kind in AlarmKind}, {each.value: each for each in Priority}
    return [
        Announcement(time, name, stage, source, kinds[kind], priorities[priority])
        for time, name, stage, source, kind, priority in connection.execute(query)
    ]


def listed[T](connection: Connection, kind: type[T], gateway: str | None, stage: str | None) -> list[T]:
    """Marks or model events, in the order that they were made."""
    table = marks if kind is Mark else model_events
    query = select(table.c.body).where(*matching(table, gateway=gateway, stage=stage)).order_by(table.c.serial)
    return [decode(kind, body) for body in connection.scalars(query)]


def _before(cursor: str | None) -> ColumnElement[bool]:
    if not cursor:
        return true()
    try:
        time, serial = map(int, cursor.split("_"))
        if max(abs(time), abs(serial)) >= 2**63:
            raise ValueError
    except ValueError:
        raise UserError(f"{cursor!r} is not a place in the journal. Start again from the first page.") from None
    return tuple_(journal_rows.c.time_ns, journal_rows.c.serial) < (time, serial)


def _entry(gateway: str, body: bytes) -> JournalEntry:
    """The row has the gateway's present name, and the body the one that it had then."""
    entry = decode(JournalEntry, body)
    if entry.gateway == gateway:
        return entry
    return replace(entry, gateway=gateway, alarm=entry.alarm and replace(entry.alarm, gateway=gateway))


def _entry_row(entry: JournalEntry) -> dict[str, Any]:
    alarm = entry.alarm
    return {
        "action": entry.action,
        "announces": entry.announces,
        "source": alarm and alarm.source,
        "alarm_id": alarm and alarm.id,
        "kind": alarm and alarm.kind,
        "priority": alarm and alarm.priority,
        "username": entry.user,
        "text": entry.text,
        "reason": entry.reason,
        "body": encode(replace(entry, alarm=alarm and _without_traces(alarm))),
    }


def _without_traces(alarm: Alarm) -> Alarm:
    """The traces are most of an alarm's bytes, and its own row keeps them."""
    if alarm.explanation is None:
        return alarm
    findings = [replace(f, observed_trace=(), expected_trace=(), band_trace=()) for f in alarm.explanation.findings]
    return replace(alarm, explanation=replace(alarm.explanation, findings=tuple(findings)))


def _alarm_row(gateway: str, alarm: Alarm) -> dict[str, Any]:
    same = ("id", "revision", "kind", "stage", "source", "priority", "state", "leading_tag", "verdict", "message")
    return {name: getattr(alarm, name) for name in same} | {
        "gateway": gateway,
        "active": bool(alarm.active),
        "acknowledged": bool(alarm.acknowledged),
        "raised_ns": alarm.raised_at,
        "returned_ns": alarm.returned_at,
        "score": finite(alarm.score),
        "body": encode(alarm),
    }
