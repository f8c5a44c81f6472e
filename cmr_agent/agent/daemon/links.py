"""Runs the sources, feeds their batches to the collector, and raises one alarm per source that loses data."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass

from cmr_agent.adapters.source import Source
from cmr_agent.agent.sources import build_source
from cmr_agent.config.schema import Config
from cmr_agent.domain.alarm_book import AlarmBook, Point
from cmr_agent.domain.alarm_machine import Announced
from cmr_agent.domain.alarms import AlarmKind, Priority
from cmr_agent.domain.collector import Collector, Inlet
from cmr_agent.domain.samples import Batch
from cmr_agent.domain.stage_watch import named
from cmr_agent.domain.status import LinkState
from cmr_agent.domain.time import SECOND, Clock, Nanos, nanos

_STEADY = 2 * SECOND


@dataclass(eq=False)
class Link:
    source: Source
    inlet: Inlet
    recipe: object  # what it was built from; it is kept across a reload while this is unchanged
    task: asyncio.Task[None] | None = None
    well_at: Nanos = 0
    ailing_at: Nanos = 0

    def silent(self, now: Nanos) -> bool:
        """A polled source goes on reporting, with no values, while its link is down."""
        if self.inlet.silent(now):
            return True
        ailing = self.ailing_at - self.well_at > self.inlet.timeout
        return ailing and self.source.status.link is not LinkState.CONNECTED


class Links:
    def __init__(self, tasks: asyncio.TaskGroup, clock: Clock, deliver: Callable[[str, Batch], None]) -> None:
        self.collector = Collector()
        self.links: dict[str, Link] = {}
        self._tasks = tasks
        self._clock = clock
        self._deliver = deliver

    def plan(self, config: Config, *, afresh: bool = False) -> dict[str, Link]:
        """Builds the sources that are new or changed. If that raises, nothing has been touched."""
        periods, now, planned = config.tag_periods(), self._clock(), {}
        for name, settings in config.sources.items():
            recipe = settings, [periods.get(tag) for tag in settings.tags]
            link = None if afresh else self.links.get(name)
            if link is None or link.recipe != recipe:
                source = build_source(config, name, self._clock, periods)
                inlet = Inlet(source.tags, source.max_age, nanos(settings.timeout_s), now)
                link = Link(source, inlet, recipe, well_at=now, ailing_at=now)
            planned[name] = link
        return planned

    def apply(self, config: Config, planned: dict[str, Link], *, afresh: bool = False) -> None:
        if afresh:
            self.collector = Collector()
        retired = {name: link.task for name, link in self.links.items() if planned.get(name) is not link}
        for task in filter(None, retired.values()):
            task.cancel()
        self.links = planned
        specs = [config.spec(name) for name in config.stages]
        self.collector.configure(specs, {name: link.inlet for name, link in planned.items()})
        for name, link in planned.items():
            link.task = link.task or self._tasks.create_task(self._read(name, link, retired.get(name)), name=name)

    async def stop(self) -> None:
        running = [link.task for link in self.links.values() if link.task]
        for task in running:
            task.cancel()
        if running:
            await asyncio.wait(running)

    async def _read(self, name: str, link: Link, predecessor: asyncio.Task[None] | None) -> None:
        if predecessor:
            await asyncio.wait([predecessor])  # some devices allow one connection
        async with aclosing(link.source.batches()) as batches:
            async for batch in batches:
                if self.links.get(name) is link:
                    self._deliver(name, batch)

    def silences(self, now: Nanos) -> dict[str, str]:
        """Each silent source, and why."""
        return {
            name: f"No data from {name}: {link.source.status.detail or 'it does not answer'}"
            for name, link in self.links.items()
            if link.silent(now)
        }

    def why_missing(self, stage: str, tags: tuple[str, ...]) -> str:
        for name in self.collector.sources_of(stage) if tags else ():
            problems = self.links[name].source.status.tag_problems
            if tag := next((tag for tag in tags if tag in problems), None):
                return problems[tag] if tag in problems[tag] else f"{tag}: {problems[tag]}"
        return ""

    def raise_alarms(self, book: AlarmBook, now: Nanos) -> None:
        silences, excused = self.silences(now), {outage.tag for outage in book.outages}
        for name, link in self.links.items():
            point = Point(AlarmKind.NO_DATA, source=name)
            standing, lost = book.active(point), [tag for tag in link.inlet.lost_tags() if tag not in excused]
            if name in silences:
                link.ailing_at = now
                if standing is None or standing.leading_tag:  # the loss of some tags has become the loss of all
                    book.announce(point, Priority.MEDIUM, Announced(silences[name]), now)
            elif lost:
                link.ailing_at = now
                if standing is None and now - link.well_at > link.inlet.timeout + _STEADY:
                    why = link.source.status.tag_problems.get(lost[0], "")
                    news = Announced(f"No data from {name} for {named(lost)}{': ' if why else ''}{why}", lost[0])
                    book.announce(point, Priority.MEDIUM, news, now)
            else:
                link.well_at = now
                if link.inlet.complete_until and now - link.ailing_at >= _STEADY:
                    book.clear(point, now)
