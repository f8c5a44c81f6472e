"""An OPC UA server as a source: the one owner of the link's state, and the loop that brings it back."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from datetime import datetime
from fractions import Fraction
from itertools import islice
from pathlib import Path

import numpy as np
import structlog
from asyncua import ua
from numpy.typing import NDArray

from cmr_agent.adapters.opcua import services
from cmr_agent.adapters.opcua.errors import ContinuityLost, explain
from cmr_agent.adapters.opcua.feed import Feed, some
from cmr_agent.adapters.opcua.history import History
from cmr_agent.adapters.opcua.items import plan_items
from cmr_agent.adapters.opcua.nodes import KnownNamespaces
from cmr_agent.adapters.opcua.probe import probe
from cmr_agent.adapters.opcua.security import LoginRefused
from cmr_agent.adapters.opcua.session import Session
from cmr_agent.adapters.opcua.stamps import load_loops
from cmr_agent.adapters.opcua.timeline import Timeline
from cmr_agent.adapters.source import Reading
from cmr_agent.config.opcua import OpcUaSettings
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.samples import Batch
from cmr_agent.domain.status import LinkState, SourceStatus
from cmr_agent.domain.time import NEVER, SECOND, Clock, from_datetime, nanos, spoken

_QUEUED_BATCHES = 32  # when full, we stop asking and the server's queues take over
_FIRST_RETRY_S = 0.05
_RESUME_RETRY_S = 0.25
_LONGEST_RETRY_S = 5.0
_LOGIN_RETRY_S = 60.0
_HEALTH_INTERVAL_S = 1.0
_MOST_LOGGED = 20


class OpcUaSource:
    def __init__(
        self,
        name: str,
        settings: OpcUaSettings,
        periods: Mapping[str, Fraction],
        state_dir: Path,
        clock: Clock = time.time_ns,
    ) -> None:
        self.tags = tuple(settings.tags)
        self._settings = settings
        self._state_dir = state_dir
        self._clock = clock
        self._log = structlog.get_logger().bind(source=name)
        self._items = plan_items(settings, periods)
        self.max_age: NDArray[np.int64] = np.array(
            [nanos(item.period * 3 / 2) if item.in_blocks else NEVER for item in self._items[: len(self.tags)]],
            np.int64,
        )
        self._known = KnownNamespaces(state_dir, name, settings.endpoint)
        self._session = Session(settings, state_dir, clock)
        self._timeline = Timeline(settings, self._items)
        self._feed: Feed | None = None
        self._units: dict[str, str] = {}
        self._link, self._since, self._detail = LinkState.CONNECTING, clock(), ""
        self._status: SourceStatus | None = None
        self._connects = 0
        self._retry_s = _FIRST_RETRY_S
        self._last_heard = 0.0

    @property
    def status(self) -> SourceStatus:
        """Worked out once between changes, since every stage asks."""
        self._status = self._status or self._current_status()
        return self._status

    def _current_status(self) -> SourceStatus:
        feed = self._feed if self._link is LinkState.CONNECTED else None
        offset = self._session.clock.offset + self._timeline.typical_skew()
        return SourceStatus(
            protocol="opcua",
            endpoint=self._settings.endpoint,
            link=self._link,
            since=self._since,
            detail=self._detail,
            tag_problems=feed.by_tag(self._timeline.problems() | feed.refused) if feed else {},
            warnings=(*self._session.warnings, *((*feed.warnings, *self._clock_warnings()) if feed else ())),
            units=self._units,
            clock_offset_s=offset / SECOND if self._connects else None,
            samples=self._timeline.samples,
            lost_samples=self._timeline.lost,
            reconnects=max(self._connects - 1, 0),
        )

    async def batches(self) -> AsyncGenerator[Batch]:
        await asyncio.to_thread(load_loops)
        queue: asyncio.Queue[Batch] = asyncio.Queue()
        supervisor = asyncio.create_task(self._supervise(queue))
        try:
            while True:
                yield await queue.get()
        finally:
            while not supervisor.done():  # a link that fails at the same moment can swallow one cancellation
                supervisor.cancel()
                await asyncio.wait([supervisor], timeout=_FIRST_RETRY_S)
            self._feed = None
            await self._session.close()

    async def probe(self) -> list[Reading]:
        return await probe(self._settings, self._items, self._known, self._state_dir, self._clock)

    async def _supervise(self, queue: asyncio.Queue[Batch]) -> None:
        while True:
            await _room_in(queue)
            try:
                await self._run(await self._connect(queue), queue)
            except Exception as failure:
                error = failure.exceptions[0] if isinstance(failure, ExceptionGroup) else failure
                self._session.drop()
                self._set_link(LinkState.LOST, explain(error, self._settings.endpoint))
                if isinstance(error, ContinuityLost | UserError) or not self._resumable():
                    self._end_feed(queue)
                longest_s = _LOGIN_RETRY_S if isinstance(error, LoginRefused) else _LONGEST_RETRY_S
                growth = 8 if isinstance(error, LoginRefused) else 2
                self._retry_s = min(self._retry_s * growth, _RESUME_RETRY_S if self._feed else longest_s)
            await asyncio.sleep(self._retry_s)

    def _resumable(self) -> bool:
        """After this long the stages have stopped waiting, and the server's queues have overflowed."""
        return time.monotonic() - self._last_heard < self._settings.timeout_s

    async def _connect(self, queue: asyncio.Queue[Batch]) -> Feed:
        if await self._session.resume():
            if self._feed and self._resumable():
                return self._feed
            await self._session.close()  # controllers have room for very few sessions
        self._end_feed(queue)
        await self._session.open()
        feed = Feed(self._session, self._items, self._known)
        await self._require_running()
        await feed.subscribe(range(len(self._items)))
        self._timeline.adopt(feed.subscriptions)
        self._timeline.begin(self._clock())
        self._feed, self._last_heard = feed, time.monotonic()
        return feed

    def _end_feed(self, queue: asyncio.Queue[Batch]) -> None:
        if self._feed:
            self._feed = None
            queue.put_nowait(self._timeline.end())

    async def _run(self, feed: Feed, queue: asyncio.Queue[Batch]) -> None:
        """Raises when the link fails, and never returns."""
        flowing = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._collect(feed, queue, flowing))
            tasks.create_task(self._watch_health())
            await flowing.wait()
            tasks.create_task(self._maintain(feed))
            tasks.create_task(self._backfill(feed, queue))

    async def _collect(self, feed: Feed, queue: asyncio.Queue[Batch], flowing: asyncio.Event) -> None:
        timeline = self._timeline
        async with aclosing(feed.subscriptions.cycles()) as cycles:
            async for cycle in cycles:
                vouched = timeline.vouched
                batch = timeline.batch(cycle, self._session.clock.offset)
                if batch.complete_until > vouched:
                    self._last_heard, self._retry_s = time.monotonic(), _FIRST_RETRY_S
                    if not flowing.is_set():
                        self._connects += 1
                        self._set_link(LinkState.CONNECTED)
                        flowing.set()
                self._status = None
                queue.put_nowait(batch)
                await _room_in(queue)

    async def _watch_health(self) -> None:
        """These short round trips also keep the clock offset tight."""
        while True:
            await asyncio.sleep(_HEALTH_INTERVAL_S)
            self._session.require_valid_certificates()
            await self._require_running()

    async def _require_running(self) -> None:
        state = await services.read_value(self._session, ua.ObjectIds.Server_ServerStatus_State)
        if state in list(ua.ServerState) and state != ua.ServerState.Running:
            raise ContinuityLost(f"is not running: it reports the state {ua.ServerState(state).name}")

    async def _maintain(self, feed: Feed) -> None:
        """Reads units, and keeps trying the tags that the server does not have now."""
        reported: dict[int, str] = {}
        while True:
            if fresh := feed.by_tag({at: why for at, why in feed.refused.items() if reported.get(at) != why}):
                self._log.error("tags cannot be read", count=len(fresh), tags=dict(islice(fresh.items(), _MOST_LOGGED)))
            reported = dict(feed.refused)
            await feed.remember_namespaces()
            # One try: a unit that cannot be decoded must not break the link again and again.
            unread, feed.without_units = feed.without_units, []
            self._units = self._units | await feed.units(unread)
            await asyncio.sleep(2 * self._settings.timeout_s)
            if again := sorted({*feed.refused, *self._timeline.gone()}):
                self._timeline.expect_first_values(again)
                await feed.subscribe(again)
                self._timeline.adopt(feed.subscriptions)

    async def _backfill(self, feed: Feed, queue: asyncio.Queue[Batch]) -> None:
        """Each outage gets one try: history that breaks the link must not keep live values away."""
        wanted = {handle: node for handle, node in feed.nodes.items() if not self._items[handle].in_blocks}
        if not (outage := self._timeline.take_outage()) or not wanted or not self._settings.backfill_s:
            return
        start, end = max(outage[0], outage[1] - nanos(self._settings.backfill_s)), outage[1]
        # A server that was down has stored nothing, and its last values must not be spread over that time.
        started = await services.read_value(self._session, ua.ObjectIds.Server_ServerStatus_StartTime)
        if isinstance(started, datetime):
            start = max(start, from_datetime(started) - self._session.clock.offset)
        history = History(self._session, self._items, wanted, self._timeline.skews(), moving=wanted)
        async with aclosing(history.batches(start, end)) as slices:
            async for batch in slices:
                queue.put_nowait(batch)
                await _room_in(queue, 2)

    def _set_link(self, link: LinkState, detail: str = "") -> None:
        if link is LinkState.CONNECTED:
            self._log.info("connected", endpoint=self._settings.endpoint)
            for warning in (*self._session.warnings, *(self._feed.warnings if self._feed else ())):
                self._log.warning(warning)
        elif detail != self._detail:
            self._log.warning("no link", reason=detail)
        if link is not self._link:
            self._since = self._clock()
        self._link, self._detail, self._status = link, detail, None

    def _clock_warnings(self) -> list[str]:
        skews = self._timeline.skews()
        if not skews:
            return []
        largest = max(skews.values(), key=abs) / SECOND
        return [
            f"The timestamps of {some([self.tags[handle] for handle in skews])} are up to {spoken(abs(largest))} "
            f"{'ahead of' if largest > 0 else 'behind'} the server's clock, and are corrected. "
            f"Set the device's clock{'' if largest > 0 else ', or raise lateness_s if values do come that late'}."
        ]


async def _room_in(queue: asyncio.Queue[Batch], size: int = _QUEUED_BATCHES) -> None:
    """Bounds the queue after a batch is in it. A blocking put would lose its batch if the link failed meanwhile."""
    while queue.qsize() >= size:
        await asyncio.sleep(_FIRST_RETRY_S)
