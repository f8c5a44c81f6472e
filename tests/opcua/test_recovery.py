import asyncio
import struct
import time
from fractions import Fraction

import numpy as np
import pytest
from asyncua import ua
from asyncua.server.internal_subscription import InternalSubscription

from cmr_agent.adapters.opcua import transport
from cmr_agent.adapters.opcua.browse import find_variables
from cmr_agent.adapters.opcua.session import connected
from cmr_agent.adapters.opcua.source import OpcUaSource
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.grid import frames_of
from cmr_agent.domain.samples import Frame, Quality
from cmr_agent.domain.status import LinkState
from cmr_agent.domain.time import SECOND
from tests.opcua.peer import PERIOD, collecting, counts_exactly, eventually, node, runs, serving, settings_for
from tests.opcua.wire import messages, requests_in
from tests.support.processes import free_port

pytestmark = pytest.mark.asyncio(loop_scope="module")
GAP = [Quality.GOOD, Quality.MISSING, Quality.GOOD]
PATIENT = {"timeout_s": 60}


async def lose_messages_in_flight(peer, proxy):
    (subscription,) = peer.subscriptions.values()
    proxy.stall()
    await eventually(lambda: subscription._publish_cycles_count > 1)
    proxy.cut()


async def test_a_short_cut_loses_no_value(peer, proxy, tmp_path):
    peer.count(await peer.add("A"))
    async with collecting(settings_for(proxy.port, ["A"], **PATIENT), tmp_path) as plc:
        start = await plc.until_now()
        await lose_messages_in_flight(peer, proxy)
        await asyncio.sleep(2.5)
        assert plc.status.link is LinkState.LOST and plc.complete_until < time.time_ns() - 2.5 * SECOND
        proxy.restore()
        await plc.until_now()
        assert (plc.status.link, plc.status.reconnects, plc.status.lost_samples) == (LinkState.CONNECTED, 1, 0)
    assert runs(plc.frame(start)) == [Quality.GOOD] and counts_exactly(plc.frame(start))
    assert "RepublishRequest" in requests_in(proxy)


async def test_messages_that_cannot_be_repeated_leave_a_gap(peer, proxy, tmp_path, monkeypatch):
    def forgotten(*_):
        raise ua.uaerrors.BadMessageNotAvailable

    monkeypatch.setattr(InternalSubscription, "republish", forgotten)
    peer.count(await peer.add("A"))
    await peer.add("steady", 1.0)
    async with collecting(settings_for(proxy.port, ["A", "steady"], **PATIENT), tmp_path) as plc:
        start = await plc.until_now(0.2) - SECOND // 5
        await lose_messages_in_flight(peer, proxy)
        proxy.restore()
        await plc.until_now(0.5)
        await plc.until_now(0.2)
        assert plc.status.lost_samples > 0 and len(peer.subscriptions) == 1
    assert runs(plc.frame(start), 0) == runs(plc.frame(start), 1) == GAP and counts_exactly(plc.frame(start))


async def test_a_link_that_stalls_is_noticed_and_nothing_is_held_across_it(peer, proxy, tmp_path):
    await peer.add("steady", 1.0)
    async with collecting(settings_for(proxy.port, ["steady"], timeout_s=1.5), tmp_path) as plc:
        start = await plc.until_now(0.2) - SECOND // 5
        proxy.stall()
        stalled = time.time_ns()
        await eventually(lambda: np.isnan(plc.last("steady")))
        assert plc.status.link is LinkState.LOST and "does not answer" in plc.status.detail
        assert plc.complete_until < stalled
        proxy.restore()
        await eventually(lambda: plc.last("steady") == 1)
        await plc.until_now(0.1)
        assert len(peer.subscriptions) == 1
    assert runs(plc.frame(start))[:3] == GAP


async def test_a_server_that_keeps_losing_its_sessions_ends_up_with_one_subscription(peer, proxy, tmp_path):
    peer.count(await peer.add("A"))
    async with collecting(settings_for(proxy.port, ["A"], lateness_s=0.1, **PATIENT), tmp_path) as plc:
        start, tasks = plc.complete_until, []
        for restarts in range(1, 11):
            await plc.until_now(0.1)
            proxy.cut()
            await peer.forget_sessions()
            await asyncio.sleep(float(2 * PERIOD))
            proxy.restore()
            await eventually(lambda restarts=restarts: plc.status.reconnects == restarts)
            tasks.append(len(asyncio.all_tasks()))
        await plc.until_now(0.1)
        assert (len(peer.subscriptions), proxy.open_connections) == (1, 1) and min(tasks[5:]) <= max(tasks[:2])
    assert runs(plc.frame(start)).count(Quality.MISSING) == 10 and counts_exactly(plc.frame(start))


async def test_tags_follow_their_namespace_when_two_are_swapped(tmp_path):
    def namespaces(*uris):
        async def prepare(peer):
            for uri in uris:
                await peer.add("X", {"urn:a": 1.0, "urn:b": 2.0}[uri], uri=uri)

        return prepare

    settings = settings_for(port := free_port(), {"by_uri": "nsu=urn:a;s=X", "by_index": "ns=2;s=X"})
    async with collecting(settings, tmp_path, wait=False) as plc:
        await eventually(lambda: "refuses the connection" in plc.status.detail)
        async with serving(port, namespaces("urn:a", "urn:b")):
            await eventually(lambda: plc.last("by_index") == 1 and list(tmp_path.rglob("plc.json")))
        async with serving(port, namespaces("urn:b", "urn:a")):
            await plc.until_now()
            assert plc.last("by_uri") == 1 and np.isnan(plc.last("by_index"))
            assert "meant urn:a and now means urn:b" in plc.status.tag_problems["by_index"]
            _, after_our_own_restart = await OpcUaSource("plc", settings, {}, tmp_path).probe()
            assert after_our_own_restart.value is None and "nsu=urn:a;s=X" in after_our_own_restart.problem
    assert 2 not in plc.samples("by_uri").value and 2 not in plc.samples("by_index").value


async def test_a_long_outage_is_backfilled_from_the_servers_history(peer, proxy, tmp_path):
    count, steady, _ = await peer.add("count"), await peer.add("steady", 4.0), await peer.add("unrecorded", 5.0)
    await peer.write(steady, 4.0)
    for variable in (count, steady):
        await peer.server.historize_node_data_change(variable)
    peer.count(count)
    async with collecting(settings_for(proxy.port, ["count", "steady", "unrecorded"], timeout_s=2), tmp_path) as plc:
        await plc.until_now()
        proxy.cut()
        await eventually(lambda: np.isnan(plc.last("steady")))
        vouched, restored, _ = plc.complete_until, time.time_ns(), plc.backfill.clear()
        proxy.restore()
        await eventually(lambda: plc.backfill)
    (frame,) = Frame.join(list(frames_of(plc.backfill[0], plc.source.tags, PERIOD, plc.source.max_age)))
    frame = frame.between(frame.first_slot, frame.end_slot - 1)
    assert frame.start < vouched + SECOND / 20 and frame.end > restored - SECOND / 5
    assert runs(frame) == [Quality.GOOD] and counts_exactly(frame)
    assert (frame.values[1] == 4).all() and np.isnan(frame.values[2]).all()


def garbage(data):
    return bytes(reversed(data))


def oversized(data):
    return b"MSGF" + struct.pack("<I", 2**31) + data[8:]


def undersized(data):
    return b"MSGF" + struct.pack("<I", 3) + data[8:]


def endless(data):
    """Valid parts of one message, without end."""
    channel, token, sequence, request = struct.unpack_from("<4I", data, 8)
    size = transport.MAX_CHUNK - 24
    headers = (struct.pack("<4s5I", b"MSGC", size + 24, channel, token, sequence + at, request) for at in range(40))
    return b"".join(header + bytes(size) for header in headers)


def miscounted(data):
    """A message of values that claims two billion of them."""
    marker = b"\x01\x00\x2b\x03\x01"  # the type id of a DataChangeNotification
    if marker not in data:
        return None
    at = data.index(marker) + len(marker) + 4
    return data[:at] + struct.pack("<i", 2**31 - 1) + data[at + 4 :]


@pytest.mark.parametrize("damage", [garbage, oversized, undersized, endless, miscounted])
async def test_a_malformed_or_oversized_reply_costs_a_reconnect_and_nothing_else(peer, proxy, tmp_path, damage):
    peer.count(await peer.add("A"))
    async with collecting(settings_for(proxy.port, ["A"], **PATIENT), tmp_path) as plc:
        start = plc.complete_until
        proxy.corrupt(damage)
        await eventually(lambda: plc.status.reconnects == 1)
        await plc.until_now()
    assert runs(plc.frame(start)) == [Quality.GOOD] and counts_exactly(plc.frame(start))


async def test_something_that_is_not_an_opc_ua_server_gives_one_message(tmp_path):
    async def answer(reader, writer):
        await reader.read(100)
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        source = OpcUaSource("plc", settings_for(server.sockets[0].getsockname()[1], ["A"]), {}, tmp_path)
        with pytest.raises(UserError, match="Check that it is an OPC UA server"):
            await source.probe()


async def test_a_server_that_says_it_is_not_running_is_not_believed(peer, tmp_path):
    await peer.add("A", 1.0)
    state = peer.server.get_node(ua.NodeIds.Server_ServerStatus_State)
    async with collecting(settings_for(peer.port, ["A"]), tmp_path) as plc:
        await peer.write(state, ua.ServerState.Suspended, kind=ua.VariantType.Int32)
        await eventually(lambda: "Suspended" in plc.status.detail and np.isnan(plc.last("A")))
        await peer.write(state, ua.ServerState.Running, kind=ua.VariantType.Int32)
        await eventually(lambda: plc.last("A") == 1)


async def test_the_traffic_of_a_whole_run_holds_no_write_or_call(peer, proxy, tmp_path):
    peer.count(variable := await peer.add("A"))
    await peer.server.historize_node_data_change(variable)
    settings = settings_for(proxy.port, {"A": node("A"), "path": "/A", "typo": node("typo")}, timeout_s=1)
    async with collecting(settings, tmp_path, Fraction(1, 10)) as plc:
        await find_variables(settings, tmp_path)
        proxy.cut()
        await eventually(lambda: np.isnan(plc.last("A")))
        proxy.restore()
        await eventually(lambda: plc.backfill)
    async with connected(settings, tmp_path) as session:
        for forbidden in (ua.WriteRequest, ua.CallRequest, ua.HistoryUpdateRequest, ua.AddNodesRequest):
            with pytest.raises(PermissionError):
                session.send(forbidden())
    seen = requests_in(proxy)
    assert {"ReadRequest", "BrowseRequest", "HistoryReadRequest", "PublishRequest"} <= seen
    assert not [name for name in seen if name.startswith(("Write", "Call", "HistoryUpdate", "Add", "DeleteNodes"))]
    assert {kind for each in proxy.conversations for kind, _ in messages(each.requests)} <= {
        b"HEL",
        b"OPN",
        b"MSG",
        b"CLO",
    }
