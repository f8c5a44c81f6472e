"""An asyncua server for a test to drive, and a collector that watches it through a source and a grid."""

import asyncio
import time
from contextlib import aclosing, asynccontextmanager, suppress
from fractions import Fraction
from itertools import groupby

import numpy as np
from asyncua import Server, ua

from cmr_agent.adapters.opcua.source import OpcUaSource
from cmr_agent.config.opcua import OpcUaSettings
from cmr_agent.domain.grid import Grid
from cmr_agent.domain.samples import Batch, Frame, Quality
from cmr_agent.domain.slots import slot_at, slot_time
from cmr_agent.domain.time import to_datetime
from tests.support.processes import free_port

URI = "urn:plant"
PERIOD = Fraction(1, 20)


def node(name):
    return f"nsu={URI};s={name}"


def settings_for(port, tags=(), **options):
    tags = tags if isinstance(tags, dict) else {name: node(name) for name in tags}
    endpoint = f"opc.tcp://127.0.0.1:{port}"
    return OpcUaSettings(**{"protocol": "opcua", "endpoint": endpoint, "security": "none", "tags": tags} | options)


async def eventually(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        await asyncio.sleep(0.02)
    return result


class Peer:
    def __init__(self, server):
        self.server = server
        self.port = server.endpoint.port
        self._counters = {}
        self._publish_nothing_stale()

    @property
    def subscriptions(self):
        return self.server.iserver.subscription_service.subscriptions

    async def id_of(self, name, uri=URI):
        return ua.NodeId(name, await self.server.register_namespace(uri))

    async def add(self, name, value=0.0, kind=ua.VariantType.Double, parent=None, uri=URI):
        identifier = await self.id_of(name, uri)
        browse_name = ua.QualifiedName(name, identifier.NamespaceIndex)
        parent = parent or self.server.nodes.objects
        return await parent.add_variable_with_id(identifier, browse_name, ua.Variant(value, kind))

    async def folder(self, name, parent=None):
        identifier = await self.id_of(f"folder {name}")
        browse_name = ua.QualifiedName(name, identifier.NamespaceIndex)
        return await (parent or self.server.nodes.objects).add_folder_with_id(identifier, browse_name)

    async def set_unit(self, variable, unit):
        stated = ua.Variant(ua.EUInformation(DisplayName=ua.LocalizedText(unit)), ua.VariantType.ExtensionObject)
        identifier = await self.id_of(f"{variable.nodeid.Identifier} unit")
        await variable.add_property_with_id(identifier, ua.QualifiedName("EngineeringUnits", 0), stated)

    @staticmethod
    def data_value(value, at, status="Good", kind=ua.VariantType.Double):
        """`at` is the source timestamp."""
        variant = ua.Variant(None) if value is None else ua.Variant(value, kind)
        return ua.DataValue(variant, ua.StatusCode.from_name(status), SourceTimestamp=to_datetime(at))

    async def write(self, variable, value, at=None, status="Good", kind=ua.VariantType.Double):
        data = self.data_value(value, at or time.time_ns(), status, kind)
        await self.server.write_attribute_value(variable.nodeid, data)

    def count(self, variable, period=PERIOD, skew=lambda: 0):
        """Writes each slot's number, stamped at that slot, so a sample's value says where it belongs."""

        slot = slot_at(time.time_ns(), period)

        async def catch_up():
            nonlocal slot
            while slot <= slot_at(time.time_ns(), period):
                slot += 1
                await self.write(variable, float(slot - 1), at=slot_time(slot - 1, period) + skew())

        async def counting():
            while True:
                await catch_up()
                await asyncio.sleep(float(period) / 2)

        self._counters[asyncio.create_task(counting())] = catch_up

    def _publish_nothing_stale(self):
        """On a busy machine the counters fall behind, and the server must not say that it has sent everything."""
        service = self.server.iserver.subscription_service
        create = service.create_subscription

        async def create_subscription(*arguments, **options):
            created = await create(*arguments, **options)
            subscription = service.subscriptions[created.SubscriptionId]
            publish = subscription.publish_results

            async def publish_results(*request):
                for catch_up in list(self._counters.values()):
                    await catch_up()
                return await publish(*request)

            subscription.publish_results = publish_results
            return created

        service.create_subscription = create_subscription

    async def clear(self):
        """Starting a server takes a second, so tests share one."""
        while self._counters:
            self._counters.popitem()[0].cancel()
        await self.forget_sessions()
        space = self.server.iserver.aspace
        for added in [identifier for identifier in space.keys() if identifier.NamespaceIndex]:  # noqa: SIM118
            del space[added]
        objects = space[ua.NodeIds.ObjectsFolder]
        objects.references = [each for each in objects.references if not each.NodeId.NamespaceIndex]
        objects._forget_reference_index()

    async def forget_sessions(self):
        for session in list(self.server.iserver._external_sessions.values()):
            await session.close_session(True)


@asynccontextmanager
async def serving(port=None, prepare=None, user_manager=None):
    server = Server(user_manager=user_manager)
    await server.init()
    server.set_endpoint(f"opc.tcp://127.0.0.1:{port or free_port()}")
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    peer = Peer(server)
    if prepare:
        await prepare(peer)
    async with server:
        try:
            yield peer
        finally:
            await peer.clear()


class Collector:
    """Holds every batch to the source's contract as it comes."""

    def __init__(self, source, period):
        self.source, self.period = source, period
        self.live, self.backfill = [], []
        self.complete_until = 0
        self._latest = np.zeros(len(source.tags), np.int64)

    @property
    def status(self):
        return self.source.status

    def take(self, batch):
        if batch.backfill:
            self.backfill.append(batch)
            return
        assert (batch.time > self.complete_until).all(), "a sample for a time that was vouched for"
        assert self.complete_until <= batch.complete_until <= time.time_ns()
        for tag in np.unique(batch.tag):
            times = np.concatenate([[self._latest[tag]], batch.time[batch.tag == tag]])
            assert (np.diff(times) >= 0).all()
            self._latest[tag] = times[-1]
        self.live.append(batch)
        self.complete_until = batch.complete_until

    def samples(self, name):
        batch = Batch.concatenate([Batch.missing([], 0), *self.live])
        return batch.take(batch.tag == self.source.tags.index(name))

    def last(self, name):
        values = self.samples(name).value
        return values[-1] if len(values) else None

    async def until_now(self, plus_s=0.0):
        """Waits until the source has vouched for this moment, and returns it."""
        moment = time.time_ns() + int(plus_s * 1e9)
        await eventually(lambda: self.complete_until >= moment)
        return moment

    def frame(self, start, end=None):
        grid = Grid(self.source.tags, self.period, self.source.max_age, slot_at(start, self.period) + 1)
        for batch in self.live:
            grid.add(batch)
        (frame,) = Frame.join(list(grid.seal(end or self.complete_until)))
        return frame


@asynccontextmanager
async def collecting(settings, state_dir, period=PERIOD, wait=True, clock=time.time_ns):
    source = OpcUaSource("plc", settings, dict.fromkeys(settings.tags, period), state_dir, clock)
    collector = Collector(source, period)

    async def collect():
        async with aclosing(source.batches()) as batches:
            async for batch in batches:
                collector.take(batch)

    task = asyncio.create_task(collect())
    try:
        if wait:
            await eventually(lambda: collector.complete_until or task.done(), 120)
        yield collector
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def counts_exactly(frame, row=0):
    """Whether each slot that has a value has its own number."""
    known = frame.quality[row] == Quality.GOOD
    return known.any() and (frame.values[row] == frame.first_slot + np.arange(len(frame)))[known].all()


def runs(frame, row=0):
    """The qualities in a row, each stretch once."""
    return [Quality(quality) for quality, _ in groupby(frame.quality[row])]
