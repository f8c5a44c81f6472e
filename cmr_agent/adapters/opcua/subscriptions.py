"""A session's subscriptions, and their messages in order with none left out."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from asyncua import ua
from asyncua.common.utils import Buffer

from cmr_agent.adapters.opcua import services
from cmr_agent.adapters.opcua.decode import NO_TIME, Message, Reply, Values
from cmr_agent.adapters.opcua.errors import ContinuityLost
from cmr_agent.adapters.opcua.items import Item
from cmr_agent.adapters.opcua.session import Session
from cmr_agent.domain.time import Nanos

_SEQUENCES = 2**32 - 1  # they run from 1 and wrap to 1
_MOST_REPUBLISHED = 1000
_MOST_PER_MESSAGE = 20_000
_MOST_GATHERED = 200  # messages of one cycle
_SPARE_REQUESTS = 2
_FILTER_FAULTS = {
    ua.StatusCodes.BadMonitoredItemFilterUnsupported,
    ua.StatusCodes.BadMonitoredItemFilterInvalid,
    ua.StatusCodes.BadFilterNotAllowed,
}


@dataclass(frozen=True, slots=True)
class Cycle:
    """What one subscription published at one moment. Its times are on our clock."""

    values: Values
    published: Nanos
    previous: Nanos  # that subscription's cycle before
    complete: Nanos  # every subscription has sent all that it had at this time


@dataclass
class _Subscription:
    id: int
    published: Nanos
    complete: Nanos
    heard: float = field(default_factory=time.monotonic)
    sequence: int = 1
    gathered: list[Values] = field(default_factory=list)


class Subscriptions:
    """One subscription, or as many as it takes on a server that limits the items in each."""

    def __init__(self, session: Session, items: Sequence[Item], interval_s: float) -> None:
        self.interval_s = interval_s  # as granted
        self.granted: dict[int, ua.MonitoredItemCreateResult] = {}  # by handle
        self._session = session
        self._items = items
        self._asked_s = self._keep_alive_s = interval_s
        self._all: dict[int, _Subscription] = {}
        self._homes: dict[int, int] = {}
        self._acknowledgements: list[ua.SubscriptionAcknowledgement] = []
        self._most_requests = math.inf

    async def monitor(self, nodes: Mapping[int, ua.NodeId]) -> dict[int, int]:
        """Takes nodes by handle, and returns the status code of each that the server refuses."""
        newest = next(reversed(self._all), None) or await self._add()
        refused = await self._create(newest, nodes, every_block=True)
        while over := {h: nodes[h] for h, code in refused.items() if code == ua.StatusCodes.BadTooManyMonitoredItems}:
            if newest not in self._homes.values():  # it took none, so the limit is the whole server's
                break
            try:
                newest = await self._add()
            except ua.uaerrors.BadTooManySubscriptions:
                break
            refused = {handle: code for handle, code in refused.items() if handle not in over}
            refused |= await self._create(newest, over, every_block=True)
        return refused

    async def forget(self, handles: Sequence[int]) -> None:
        for home in {self._homes[handle] for handle in handles}:

            async def call(part: Sequence[int], home: int = home) -> Any:
                ids = [self.granted[handle].MonitoredItemId for handle in part]
                request = ua.DeleteMonitoredItemsRequest(Parameters=ua.DeleteMonitoredItemsParameters(home, ids))
                return (await self._session.call(request)).decoded(ua.DeleteMonitoredItemsResponse).Results

            there = [handle for handle in handles if self._homes[handle] == home]
            await services.in_parts(self._session, services.MONITOR_LIMIT, there, call)
        for handle in handles:
            del self._homes[handle], self.granted[handle]

    async def cycles(self) -> AsyncGenerator[Cycle]:
        """Until the link fails. Called again on a resumed session, it first fetches what was lost on the way."""
        clock = self._session.clock
        waiting: deque[tuple[Nanos, asyncio.Future[Buffer]]] = deque()
        while True:
            while len(waiting) < min(len(self._all) + _SPARE_REQUESTS, self._most_requests):
                request = ua.PublishRequest(Parameters=ua.PublishParameters(self._acknowledgements))
                waiting.append((clock.now(), self._session.send(request)))
                self._acknowledgements = []
            sent, answer = waiting.popleft()
            if reply := await self._receive(answer, len(waiting)):
                clock.observe(sent, reply.sent_at)
                async for cycle in self._unpack(reply):
                    yield cycle

    @property
    def _silence_s(self) -> float:
        return max(self._session.settings.timeout_s / 2, 3 * self._keep_alive_s)

    async def _receive(self, answer: asyncio.Future[Buffer], others: int) -> Reply | None:
        try:
            async with asyncio.timeout(self._silence_s):
                return Reply(await answer)
        except ua.uaerrors.BadTooManyPublishRequests:
            if not others:
                raise
            self._most_requests = others
            return None
        except (ua.uaerrors.BadNoSubscription, ua.uaerrors.BadSessionIdInvalid, ua.uaerrors.BadSessionClosed) as error:
            raise ContinuityLost(f"dropped the subscription ({ua.StatusCode(error.code).name})") from None

    async def _unpack(self, reply: Reply) -> AsyncGenerator[Cycle]:
        identifier, more, message = reply.publication()
        if not (subscription := self._all.get(identifier)):
            return  # its creation has not been answered yet; Republish will fetch the message
        if message.ended is not None:
            raise ContinuityLost(f"ended the subscription ({message.ended.name})")
        subscription.heard = time.monotonic()
        if subscription.heard - min(each.heard for each in self._all.values()) > self._session.lifetime_s:
            raise ContinuityLost("stopped publishing one of the subscriptions")
        skipped = (message.sequence - subscription.sequence) % _SEQUENCES
        if skipped < _SEQUENCES // 2:  # otherwise it has been here before
            if skipped > _MOST_REPUBLISHED:
                raise ContinuityLost(f"skipped {skipped} messages")
            for _ in range(skipped):
                missed = await self._republish(subscription)
                self._accept(subscription, missed)
                yield self._cycle(subscription, missed.published or reply.sent_at, complete=False)
            if not message.keep_alive:
                self._accept(subscription, message)
        if not more or len(subscription.gathered) >= _MOST_GATHERED:
            yield self._cycle(subscription, message.published or reply.sent_at, complete=not more)

    async def _republish(self, subscription: _Subscription) -> Message:
        request = ua.RepublishRequest(Parameters=ua.RepublishParameters(subscription.id, subscription.sequence))
        try:
            message = (await self._session.call(request)).message()
        except ua.UaStatusCodeError as error:
            raise ContinuityLost(f"cannot repeat a lost message ({ua.StatusCode(error.code).name})") from None
        if message.sequence != subscription.sequence:
            raise ContinuityLost("repeated the wrong message")
        return message

    def _accept(self, subscription: _Subscription, message: Message) -> None:
        subscription.gathered += message.values
        subscription.sequence = message.sequence % _SEQUENCES + 1
        self._acknowledgements.append(ua.SubscriptionAcknowledgement(subscription.id, message.sequence))

    def _cycle(self, subscription: _Subscription, stamped: Nanos, complete: bool) -> Cycle:
        clock, previous = self._session.clock, subscription.published
        subscription.published = max(previous, clock.now() if stamped == NO_TIME else clock.past(stamped))
        if complete:
            subscription.complete = subscription.published
        values, subscription.gathered = Values.join(subscription.gathered), []
        return Cycle(values, subscription.published, previous, min(each.complete for each in self._all.values()))

    async def _add(self) -> int:
        parameters = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=self._asked_s * 1000,
            RequestedLifetimeCount=math.ceil(self._session.lifetime_s / self._asked_s),
            RequestedMaxKeepAliveCount=1,  # every cycle answers, which is what lets a quiet tag's value stand
            MaxNotificationsPerPublish=_MOST_PER_MESSAGE,
            PublishingEnabled=True,
        )
        reply = await self._session.call(ua.CreateSubscriptionRequest(Parameters=parameters))
        granted = reply.decoded(ua.CreateSubscriptionResponse).Parameters
        self.interval_s = granted.RevisedPublishingInterval / 1000
        self._keep_alive_s = self.interval_s * max(granted.RevisedMaxKeepAliveCount, 1)
        now = self._session.clock.now()
        self._all[granted.SubscriptionId] = _Subscription(granted.SubscriptionId, now, now)
        return int(granted.SubscriptionId)

    async def _create(self, home: int, nodes: Mapping[int, ua.NodeId], every_block: bool) -> dict[int, int]:
        async def call(part: Sequence[int]) -> Any:
            requests = [_request(handle, nodes[handle], self._items[handle], every_block) for handle in part]
            parameters = ua.CreateMonitoredItemsParameters(home, ua.TimestampsToReturn.Both, requests)
            reply = await self._session.call(ua.CreateMonitoredItemsRequest(Parameters=parameters))
            return reply.decoded(ua.CreateMonitoredItemsResponse).Results

        results = await services.in_parts(self._session, services.MONITOR_LIMIT, list(nodes), call)
        refused = {}
        for handle, result in zip(nodes, results, strict=True):
            if result.StatusCode.is_bad():
                refused[handle] = int(result.StatusCode.value)
            else:
                self.granted[handle], self._homes[handle] = result, home
        for subscription in self._all.values():
            subscription.heard = time.monotonic()
        if every_block and (again := {h: nodes[h] for h, code in refused.items() if code in _FILTER_FAULTS}):
            refused = {handle: code for handle, code in refused.items() if handle not in again}
            refused |= await self._create(home, again, every_block=False)
        return refused


def _request(handle: int, node: ua.NodeId, item: Item, every_block: bool) -> ua.MonitoredItemCreateRequest:
    parameters = ua.MonitoringParameters(handle, item.sampling_s * 1000, QueueSize=item.queue, DiscardOldest=True)
    if every_block and item.tag.rate_hz:  # a block that equals the one before is still new samples
        parameters.Filter = ua.DataChangeFilter(Trigger=ua.DataChangeTrigger.StatusValueTimestamp)
    wanted = services.value_id(node, element=item.tag.element)
    return ua.MonitoredItemCreateRequest(wanted, ua.MonitoringMode.Reporting, parameters)
