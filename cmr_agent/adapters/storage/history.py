"""Reads everything that was recorded: what is in the database, and what still waits in the journal."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction

from sqlalchemy import Connection

from cmr_agent.adapters.storage import charts, events, shelf
from cmr_agent.adapters.storage.blocks import SAMPLES, SCORES
from cmr_agent.adapters.storage.database import Database
from cmr_agent.adapters.storage.engines import StorageError
from cmr_agent.adapters.storage.events import Announcement, EntryFilter, Page
from cmr_agent.adapters.storage.forwarding import forward
from cmr_agent.adapters.storage.journal import Journal
from cmr_agent.adapters.storage.shelf import Block
from cmr_agent.adapters.storage.spans import Span, united
from cmr_agent.adapters.storage.tables import alarm_rows
from cmr_agent.domain.alarms import Alarm, AlarmKind, JournalEntry
from cmr_agent.domain.records import Mark, ModelEvent, StageScores
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.time import NEVER, SECOND, Nanos, nanos

_EVERYTHING = EntryFilter()


@dataclass(frozen=True, slots=True)
class Extent:
    start: Nanos
    end: Nanos
    seconds: float  # recorded, which leaves out the time between recordings
    bytes: int
    periods: tuple[Fraction, ...]


@dataclass(frozen=True)
class History:
    """Time ranges include both ends. Every read raises StorageError if the database is down.

    A `lenient` reader answers from the journal instead, with what is recent. With no gateway, alarms and
    journal entries are those of all gateways.
    """

    database: Database
    gateway: str | None = None
    journal: Journal | None = None
    lenient: bool = False

    def of(self, gateway: str | None) -> History:
        """The same reader for another gateway. A gateway's own reader takes None to mean that gateway."""
        if gateway == self.gateway or (gateway is None and self.journal):
            return self
        return replace(self, gateway=gateway, journal=None, lenient=False)

    def frames(
        self, stage: str, tags: Sequence[str], period: Fraction, start: Nanos = -NEVER, end: Nanos = NEVER
    ) -> Iterator[Frame]:
        """In time order and without overlap, one block in memory at a time. A tag that was not recorded is missing."""
        with self._blocks(stage, SAMPLES, start - nanos(period), end) as found:
            yield from shelf.frames(found, tuple(tags), period, start, end)

    def spans(self, stage: str, period: Fraction | None = None) -> list[Span]:
        """The unbroken stretches of recorded slots: all of them, or those that can fill a grid of this period."""
        with self._blocks(stage, SAMPLES, -NEVER, NEVER) as found:
            return _spans([block for block in found if period is None or block.period <= period])

    def extent(self, stage: str) -> Extent | None:
        with self._blocks(stage, SAMPLES, -NEVER, NEVER) as found:
            if not found:
                return None
        spans, periods = _spans(found), sorted({block.period for block in found})
        seconds = sum(end - start for start, end in spans) / SECOND + float(len(spans) * periods[0])
        return Extent(spans[0][0], spans[-1][1], seconds, sum(block.size for block in found), tuple(periods))

    def scores(self, stage: str, start: Nanos = -NEVER, end: Nanos = NEVER) -> Iterator[StageScores]:
        with self._blocks(stage, SCORES, start, end) as found:
            yield from shelf.scores(found, stage, start, end)

    def sample_chart(
        self, stage: str, tags: Sequence[str], start: Nanos, end: Nanos, buckets: int = 1000
    ) -> charts.SampleChart:
        with self._blocks(stage, SAMPLES, start, end) as found:
            return charts.sample_chart(found, tuple(tags), start, end, buckets)

    def score_chart(
        self, stage: str, start: Nanos, end: Nanos, buckets: int = 1000, step: Nanos = 0
    ) -> charts.ScoreChart:
        """`step` is the time between windows. No bucket is narrower, so an empty one is a gap."""
        with self._blocks(stage, SCORES, start, end) as found:
            return charts.score_chart(found, stage, start, end, buckets, step)

    def alarm(self, id: str) -> Alarm | None:
        wanted = events.matching(alarm_rows, gateway=self.gateway, id=id)
        return next(iter(self._events(lambda connection: events.alarms(connection, *wanted))), None)

    def alarms(
        self,
        stage: str | None = None,
        start: Nanos = -NEVER,
        end: Nanos = NEVER,
        kind: AlarmKind | None = None,
        limit: int | None = None,
    ) -> list[Alarm]:
        """Open and past alarms that were active at some time in the range, newest first."""
        wanted = [*events.matching(alarm_rows, gateway=self.gateway, stage=stage, kind=kind)]
        wanted.append(events.overlapping(start, end))
        return self._events(lambda connection: events.alarms(connection, *wanted, limit=limit))

    def entries(self, wanted: EntryFilter = _EVERYTHING, limit: int = 100, before: str | None = None) -> Page:
        """Newest first. Their alarms come without traces."""
        return self._page(wanted, limit, before, counted=True)

    def all_entries(self, wanted: EntryFilter = _EVERYTHING) -> Iterator[JournalEntry]:
        page = self._page(wanted, 2000, None, counted=False)
        yield from page.entries
        while page.cursor:
            page = self._page(wanted, 2000, page.cursor, counted=False)
            yield from page.entries

    def announcements(self, start: Nanos = -NEVER, end: Nanos = NEVER) -> list[Announcement]:
        """Each time that an alarm called for attention, oldest first."""
        return self._events(lambda connection: events.announcements(connection, self.gateway, start, end))

    def marks(self, stage: str | None = None) -> list[Mark]:
        return self._events(lambda connection: events.listed(connection, Mark, self.gateway, stage))

    def model_events(self, stage: str | None = None) -> list[ModelEvent]:
        return self._events(lambda connection: events.listed(connection, ModelEvent, self.gateway, stage))

    def _page(self, wanted: EntryFilter, limit: int, before: str | None, counted: bool) -> Page:
        return self._events(lambda connection: events.page(connection, self.gateway, wanted, limit, before, counted))

    def _events[T](self, query: Callable[[Connection], T]) -> T:
        try:
            while self.journal and forward(self.journal, self.database, only_events=True):
                pass
            with self.database.reading() as connection:
                return query(connection)
        except StorageError:
            if not (self.lenient and self.journal):
                raise
        with self.journal.store.reading() as connection:
            return query(connection)

    @contextmanager
    def _blocks(self, stage: str, kind: str, start: Nanos, end: Nanos) -> Iterator[list[Block]]:
        """The journal is looked at first, so a block on its way to the database is seen twice and never missed."""
        found: dict[int, Block] = {}
        with ExitStack() as stack:
            if self.journal:
                local = stack.enter_context(ExitStack())
                found = shelf.in_spool(local.enter_context(self.journal.store.reading()), stage, kind, start, end)
                if not any(block.fetch for block in found.values()):
                    local.close()  # a long read would keep the journal's log from being reused
            try:
                with ExitStack() as attempt:
                    connection = attempt.enter_context(self.database.reading())
                    stored = shelf.in_database(connection, self.gateway or "", stage, kind, start, end)
                    stack.push(attempt.pop_all())
                found |= stored
            except StorageError:
                if not self.lenient:
                    raise
            yield list(found.values())


def _spans(found: Sequence[Block]) -> list[Span]:
    longest = max((block.period for block in found), default=0)
    return united([(block.start, block.end) for block in found], nanos(longest) + 1)
