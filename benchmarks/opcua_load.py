"""An OPC UA server that makes a heavy load cheaply: asyncua's sessions, with notifications encoded by numpy.

It has any tag `T0`, `T1`, ... changing once a second, and any `V0`, `V1`, ... in blocks of 64 kHz samples.
"""

import asyncio
import logging
import multiprocessing
import struct
import time
from contextlib import contextmanager

import numpy as np

from tests.support.processes import free_port

NAMESPACE = "urn:load"
RATE_HZ = 64000

_TICKS_A_SECOND = 10  # each tick has a block for every channel, and a change for some of the tags
_BLOCK = RATE_HZ // _TICKS_A_SECOND
_PHASES = 5
_MOST_BYTES = 8 << 20
_CHANGE = np.dtype(
    [("handle", "<u4"), ("mask", "u1"), ("kind", "u1"), ("value", "<f8"), ("source", "<i8"), ("server", "<i8")]
)
_VALUE_AND_TIMES, _DOUBLE, _FLOAT_ARRAY = 0x0D, 11, 0x8A


def node(name):
    return f"nsu={NAMESPACE};s={name}"


def ramp(second, tags):
    return second % 1000 + tags


def sawtooth(channel, first_slot, count):
    return np.arange(count, dtype=np.float32) + first_slot % RATE_HZ + channel


@contextmanager
def load_server(scalars=ramp, blocks=sawtooth):
    """Yields the endpoint. The functions run in another process, so they must be picklable.

    `scalars(second, tags)` gives the values of an array of tag numbers for that second since 1970.
    `blocks(channel, first_slot, count)` gives that many samples, from that 64 kHz slot on.
    """
    context = multiprocessing.get_context("spawn")
    endpoint, ready = f"opc.tcp://127.0.0.1:{free_port()}", context.Event()
    process = context.Process(target=_run, args=(endpoint, ready, scalars, blocks), daemon=True)
    process.start()
    try:
        if not ready.wait(180):
            raise TimeoutError("the load server did not start")
        yield endpoint
    finally:
        process.kill()
        process.join()


class _Load:
    """Stands in for one subscription's monitored items."""

    def __init__(self, subscription, scalars, blocks):
        self._subscription, self._scalars, self._blocks = subscription, scalars, blocks
        self._items = {"T": np.empty((0, 2), int), "V": np.empty((0, 2), int)}  # rows of number and handle
        self._tick = None
        subscription.monitored_item_srv.create_monitored_items = self._create
        subscription._pop_triggered_datachanges = self._fill
        subscription.has_published_results = lambda: True

    async def _create(self, parameters, *_):
        from asyncua import ua

        asked = [(item.ItemToMonitor.NodeId.Identifier, item.RequestedParameters) for item in parameters.ItemsToCreate]
        for kind, known in self._items.items():
            rows = [(int(name[1:]), terms.ClientHandle) for name, terms in asked if name[0] == kind]
            self._items[kind] = np.vstack([known, np.array(rows, int).reshape(-1, 2)])
        return [
            ua.MonitoredItemCreateResult(MonitoredItemId=terms.ClientHandle + 1, RevisedQueueSize=terms.QueueSize)
            for _, terms in asked
        ]

    def _fill(self, result, limit):
        from asyncua import ua

        now = time.time_ns() * _TICKS_A_SECOND // 10**9
        self._tick = self._tick or now - _TICKS_A_SECOND
        parts, count = [], 0
        while self._tick < now and sum(map(len, parts)) < _MOST_BYTES:
            self._tick += 1
            changes, blocks = self._changes(self._tick), self._encoded_blocks(self._tick)
            parts += [changes.tobytes(), *blocks]
            count += len(changes) + len(blocks)
        self._subscription._triggered_datachanges = {0: "more to come"} if self._tick < now else {}
        if count:
            kind = ua.NodeId(ua.ObjectIds.DataChangeNotification_Encoding_DefaultBinary)
            body = b"".join([struct.pack("<i", count), *parts, struct.pack("<i", 0)])
            result.NotificationMessage.NotificationData.append(ua.ExtensionObject(kind, Body=body))
        return count

    def _changes(self, tick):
        """A fifth of the tags at a time, each within the second that its value is for."""
        tags = self._items["T"]
        tags = tags[tags[:, 0] % _PHASES * 2 == -tick % _TICKS_A_SECOND]
        changes = np.empty(len(tags), _CHANGE)
        if len(tags):
            changes["handle"], changes["mask"], changes["kind"] = tags[:, 1], _VALUE_AND_TIMES, _DOUBLE
            changes["value"] = self._scalars(-(-tick // _TICKS_A_SECOND), tags[:, 0])
            changes["source"] = changes["server"] = _date_time(tick)
        return changes

    def _encoded_blocks(self, tick):
        times = struct.pack("<qq", _date_time(tick), _date_time(tick))
        return [
            struct.pack("<IBBi", handle, _VALUE_AND_TIMES, _FLOAT_ARRAY, _BLOCK)
            + np.asarray(self._blocks(channel, (tick - 1) * _BLOCK + 1, _BLOCK), "<f4").tobytes()
            + times
            for channel, handle in self._items["V"].tolist()
        ]


def _date_time(tick):
    return 116_444_736_000_000_000 + tick * 10**7 // _TICKS_A_SECOND


def _run(*arguments):
    logging.disable()
    asyncio.run(_serve(*arguments))


async def _serve(endpoint, ready, scalars, blocks):
    from asyncua import Server, ua

    server = Server()
    await server.init()
    server.set_endpoint(endpoint)
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    index = await server.register_namespace(NAMESPACE)
    service = server.iserver.subscription_service
    create = service.create_subscription

    async def create_subscription(*arguments, **options):
        created = await create(*arguments, **options)
        _Load(service.subscriptions[created.SubscriptionId], scalars, blocks)
        return created

    unit = ua.EUInformation(DisplayName=ua.LocalizedText("bar"))
    for name in ("T0", "V0"):
        variable = await server.nodes.objects.add_variable_with_id(
            ua.NodeId(name, index), ua.QualifiedName(name, index), ua.Variant.from_python(0.0)
        )
        await variable.add_property(0, "EngineeringUnits", unit)
    service.create_subscription = create_subscription
    async with server:
        ready.set()
        while multiprocessing.parent_process().is_alive():
            await asyncio.sleep(1)
