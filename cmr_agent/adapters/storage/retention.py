"""Keeps a gateway's part of the database within its ages and sizes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from cmr_agent.adapters.storage import events, imports, tables
from cmr_agent.adapters.storage.blocks import SAMPLES, SCORES
from cmr_agent.adapters.storage.database import Database
from cmr_agent.adapters.storage.shelf import period_of
from cmr_agent.adapters.storage.spans import Span, touches, united
from cmr_agent.adapters.storage.tables import alarm_rows, blocks, journal_rows, model_events, score_rows
from cmr_agent.config.storage import StorageSettings
from cmr_agent.domain.alarms import AlarmKind, AlarmState, Verdict
from cmr_agent.domain.records import Mark, ModelAction, ModelEvent, Origin, PeriodLabel
from cmr_agent.domain.time import DAY, SECOND, Nanos, nanos

MB = 1_000_000
# What a window takes in `score_rows`, with its index.
_SCORE_ROW_BYTES = 150
_DELETED_AT_ONCE = 100

Blocks = list[Row[Any]]


@dataclass(frozen=True)
class _Wanted:
    """The spans of one stage that outlive ordinary samples."""

    alarms: list[Span]  # without their margins
    learned: list[Span]  # behind a bank, or marked for learning


@dataclass(frozen=True)
class Retention:
    database: Database
    gateway: str
    settings: StorageSettings
    windows: Mapping[str, Nanos]  # how long each stage's window lasts

    def sweep(self, now: Nanos) -> Iterator[None]:
        """Yields after each short transaction. Imported history is never touched."""
        ordinary: dict[str, Blocks] = {}
        scores: dict[str, Blocks] = {}
        kept: dict[str, Blocks] = {}
        doomed: Blocks = []
        with self.database.reading() as connection:
            stages = connection.scalars(select(blocks.c.stage).where(blocks.c.gateway == self.gateway).distinct()).all()
        for stage in stages:
            with self.database.reading() as connection:
                scores[stage], samples = (
                    self._blocks(connection, stage, SCORES),
                    self._blocks(connection, stage, SAMPLES),
                )
                wanted = self._wanted(connection, stage)
            ordinary[stage], kept[stage], surplus = self._classify(stage, samples, wanted, now)
            doomed += surplus
            yield
        settings = self.settings
        doomed += _beyond(ordinary, now - round(settings.samples_days * DAY), settings.samples_mb * MB)
        doomed += _beyond(kept, None, settings.kept_mb * MB)
        doomed += _beyond(scores, now - round(settings.scores_days * DAY), settings.scores_mb * MB)
        for first in range(0, len(doomed), _DELETED_AT_ONCE):
            self._delete(doomed[first : first + _DELETED_AT_ONCE])
            yield
        self._sweep_events(now)

    def _classify(self, stage: str, samples: Blocks, wanted: _Wanted, now: Nanos) -> tuple[Blocks, Blocks, Blocks]:
        """Into ordinary blocks, kept ones, and those that a high-rate stage has no room for."""
        settings = self.settings
        fast = [block for block in samples if self._is_high_rate(block)]
        slow = [block for block in samples if not self._is_high_rate(block)]
        kept, ordinary = _partition(slow, united(_widened(wanted.alarms, settings.excerpt_s) + wanted.learned))
        window = self.windows.get(stage, SECOND)
        # A fault may stand for days, so here only its first moments are an excerpt.
        moments = [(start - window, start) for start, _ in wanted.alarms]
        excerpts, fast = _partition(fast, united(_widened(moments, settings.high_rate_excerpt_s)))
        past_ring = _oldest_beyond(fast, settings.high_rate_ring_mb * MB)
        oldest, learned = now - round(settings.samples_days * DAY), united(wanted.learned)
        current = [each for each in past_ring if each.end_ns >= oldest or touches(learned, each.start_ns, each.end_ns)]
        sampled = {block.serial for block in _thinned(current, window, settings.high_rate_sample_mb * MB)}
        surplus = [block for block in past_ring if block.serial not in sampled]
        return ordinary, sorted(kept + excerpts, key=lambda block: block.serial), surplus

    def _is_high_rate(self, block: Row[Any]) -> bool:
        period = period_of(block.period)
        return period.denominator >= self.settings.high_rate_hz * period.numerator

    def _blocks(self, connection: Connection, stage: str, kind: str) -> Blocks:
        row = blocks.c
        size = row.size + row.length * _SCORE_ROW_BYTES if kind == SCORES else row.size
        query = select(row.serial, row.stage, row.kind, row.period, row.start_ns, row.end_ns, size.label("size"))
        query = query.where(row.gateway == self.gateway, row.stage == stage, row.kind == kind)
        return sorted(connection.execute(query.where(row.origin != Origin.IMPORT)), key=lambda block: block.serial)

    def _wanted(self, connection: Connection, stage: str) -> _Wanted:
        alarm = alarm_rows.c
        query = select(alarm.raised_ns, alarm.returned_ns, alarm.verdict)
        query = query.where(alarm.gateway == self.gateway, alarm.stage == stage, alarm.kind == AlarmKind.ANOMALY)
        alarms = [
            (raised, max(raised, min(returned or raised + DAY, raised + (7 if verdict == Verdict.REAL else 1) * DAY)))
            for raised, returned, verdict in connection.execute(query)
        ]
        marks = events.listed(connection, Mark, self.gateway, stage)
        learned = [(m.start, m.end) for m in marks if m.label in (PeriodLabel.HEALTHY, PeriodLabel.ACCEPTED_MODE)]
        return _Wanted(alarms, learned + list(self._behind_banks(connection, stage)))

    def _behind_banks(self, connection: Connection, stage: str) -> Iterator[Span]:
        """Of the versions last created, activated and approved."""
        event = model_events.c
        own = (event.gateway == self.gateway) & (event.stage == stage)
        in_use = event.action.in_([ModelAction.CREATED, ModelAction.ACTIVATED, ModelAction.APPROVED])
        latest = select(func.max(event.serial)).where(own, in_use).group_by(event.action)
        versions = connection.scalars(select(event.version).where(event.serial.in_(latest))).all()
        for body in connection.scalars(select(event.body).where(own, in_use, event.version.in_(versions))):
            yield from events.decode(ModelEvent, body).periods

    def _delete(self, doomed: Blocks) -> None:
        row = score_rows.c
        spans = [{"of": b.stage, "first": b.start_ns, "last": b.end_ns} for b in doomed if b.kind == SCORES]
        within = (row.stage == bindparam("of")) & row.time_ns.between(bindparam("first"), bindparam("last"))
        with self.database.writing(durable=False) as connection:
            connection.execute(blocks.delete().where(blocks.c.serial.in_([block.serial for block in doomed])))
            if spans:
                connection.execute(score_rows.delete().where(row.gateway == self.gateway, within), spans)

    def _sweep_events(self, now: Nanos) -> None:
        oldest = now - round(self.settings.journal_days * DAY)
        alarm, job = alarm_rows.c, tables.imports.c
        closed = (alarm.state == AlarmState.NORMAL) & (func.coalesce(alarm.returned_ns, alarm.raised_ns) < oldest)
        abandoned = select(job.id).where(job.gateway == self.gateway, ~job.finished, job.touched_ns < now - DAY)
        with self.database.writing(durable=False) as connection:
            for table, old in ((journal_rows, journal_rows.c.time_ns < oldest), (alarm_rows, closed)):
                connection.execute(table.delete().where(table.c.gateway == self.gateway, old))
            for id in connection.scalars(abandoned).all():
                imports.discard(connection, self.gateway, id)


def _widened(spans: Iterable[Span], margin_s: float) -> list[Span]:
    return [(start - nanos(margin_s), end + nanos(margin_s)) for start, end in spans]


def _partition(found: Blocks, spans: Sequence[Span]) -> tuple[Blocks, Blocks]:
    """Those that touch a span, and the rest."""
    sides: dict[bool, Blocks] = defaultdict(list)
    for block in found:
        sides[touches(spans, block.start_ns, block.end_ns)].append(block)
    return sides[True], sides[False]


def _size(found: Blocks) -> int:
    return sum(block.size for block in found)


def _oldest_beyond(found: Blocks, budget: float) -> Blocks:
    excess, count = _size(found) - budget, 0
    while excess > 0 and count < len(found):
        excess -= found[count].size
        count += 1
    return found[:count]


def _beyond(stages: Mapping[str, Blocks], oldest: Nanos | None, budget: float) -> Blocks:
    """What is too old, and what exceeds the budget. Stages share it equally, so a large one cannot evict a small."""
    doomed = [block for found in stages.values() for block in found if oldest is not None and block.end_ns < oldest]
    young = [[block for block in found if oldest is None or block.end_ns >= oldest] for found in stages.values()]
    for index, found in enumerate(sorted(young, key=_size)):
        surplus = _oldest_beyond(found, budget / (len(young) - index))
        budget -= _size(found) - _size(surplus)
        doomed += surplus
    return doomed


def _thinned(found: Blocks, window: Nanos, budget: float) -> Blocks:
    """Runs of a few windows, at even intervals. The interval doubles until they fit, so earlier choices stand."""
    run = max(4 * window, 2 * SECOND)
    interval = run
    while _size(found) > budget and interval < 2**62:
        interval *= 2
        thinner = [each for each in found if each.end_ns // interval > (each.start_ns - run) // interval]
        if not thinner:
            break
        found = thinner
    return found[len(_oldest_beyond(found, budget)) :]
