import asyncio
import time
from fractions import Fraction

import numpy as np
import pytest
from asyncua import ua
from asyncua.server.internal_session import InternalSession

from cmr_agent.adapters.opcua import services
from cmr_agent.adapters.opcua.source import OpcUaSource
from cmr_agent.domain.samples import Quality
from cmr_agent.domain.time import DAY, SECOND
from tests.opcua.peer import collecting, counts_exactly, eventually, node, runs, settings_for

pytestmark = pytest.mark.asyncio(loop_scope="module")
Type = ua.VariantType


async def test_a_misspelt_node_is_named_and_the_others_are_collected(peer, tmp_path):
    names = [f"T{at}" for at in range(19)]
    for at, name in enumerate(names):
        await peer.add(name, float(at))
    async with collecting(settings_for(peer.port, [*names, "typo"]), tmp_path) as plc:
        await eventually(lambda: [plc.last(name) for name in names] == list(range(19)))
        assert plc.status.tag_problems.keys() == {"typo"}
        assert "BadNodeIdUnknown" in plc.status.tag_problems["typo"]


async def test_a_node_that_appears_later_or_is_replaced_is_taken_up_unaided(peer, tmp_path):
    async with collecting(settings_for(peer.port, ["A"], timeout_s=0.5, lateness_s=0.05), tmp_path) as plc:
        first = await peer.add("A", 1.0)
        await eventually(lambda: plc.last("A") == 1)
        await peer.server.delete_nodes([first])
        await eventually(lambda: np.isnan(plc.last("A")))
        await peer.add("A", 2.0)
        await eventually(lambda: plc.last("A") == 2 and not plc.status.tag_problems)


@pytest.mark.parametrize("advertised", [True, False])
async def test_calls_are_split_to_the_servers_limit(peer, tmp_path, monkeypatch, advertised):
    refused = []
    for service, field in (("read", "NodesToRead"), ("create_monitored_items", "ItemsToCreate")):
        original = getattr(InternalSession, service)

        async def limited(self, parameters, original=original, field=field):
            if len(getattr(parameters, field)) > 100:
                refused.append(field)
                raise ua.uaerrors.BadTooManyOperations
            return await original(self, parameters)

        monkeypatch.setattr(InternalSession, service, limited)
    for limit in (services.READ_LIMIT, services.MONITOR_LIMIT):
        await peer.write(peer.server.get_node(ua.NodeId(limit)), 100 * advertised, kind=Type.UInt32)
    names = [f"T{at}" for at in range(250)]
    for at, name in enumerate(names):
        await peer.set_unit(await peer.add(name, float(at)), "bar")
    async with collecting(settings_for(peer.port, names), tmp_path) as plc:
        await eventually(lambda: len(plc.status.units) == 250)
        assert [plc.last(name) for name in names] == list(range(250))
    assert set(refused) == (set() if advertised else {"NodesToRead", "ItemsToCreate"})


async def test_bad_values_are_a_gap_and_uncertain_ones_are_kept_apart(peer, tmp_path):
    level = await peer.add("level", 5.0)
    async with collecting(settings_for(peer.port, ["level"]), tmp_path) as plc:
        start = await plc.until_now(0.1)
        for value, status in ((None, "BadSensorFailure"), (6.0, "UncertainSensorCalibration"), (7.0, "Good")):
            await plc.until_now(0.1)
            await peer.write(level, value, status=status)
            await plc.until_now(0.1)
            assert status in plc.status.tag_problems.get("level", "Good")
    frame = plc.frame(start)
    assert runs(frame) == [Quality.GOOD, Quality.BAD, Quality.UNCERTAIN, Quality.GOOD]
    assert np.isnan(frame.values[frame.quality == Quality.BAD]).all()
    assert (frame.values[frame.quality == Quality.UNCERTAIN] == 6).all()


async def test_a_setpoint_last_changed_yesterday_fills_every_slot(peer, tmp_path):
    await peer.write(await peer.add("setpoint"), 40.0, at=time.time_ns() - DAY)
    peer.count(await peer.add("flow"))
    before = time.time_ns()
    async with collecting(settings_for(peer.port, ["setpoint", "flow"]), tmp_path) as plc:
        start = plc.complete_until
        await plc.until_now(0.5)
        assert not plc.status.tag_problems and plc.status.clock_offset_s == 0
    frame = plc.frame(start)
    assert (frame.values[0] == 40).all() and runs(frame, 0) == runs(frame, 1) == [Quality.GOOD]
    assert counts_exactly(frame, 1) and plc.samples("setpoint").time.min() >= before


@pytest.mark.parametrize("cap", [10_000, 10])
async def test_a_fast_counter_arrives_whole_or_its_losses_are_counted(peer, tmp_path, monkeypatch, cap):
    monkeypatch.setattr(peer.server.iserver, "max_monitored_item_queue_size", cap)
    period = Fraction(1, 100)
    peer.count(await peer.add("count"), period)
    async with collecting(
        settings_for(peer.port, ["count"], publish_interval_s=1, timeout_s=30), tmp_path, period
    ) as plc:
        start = plc.complete_until
        await plc.until_now(1)
        status = plc.status
    frame = plc.frame(start)
    missing = np.count_nonzero(frame.quality == Quality.MISSING)
    assert counts_exactly(frame)
    if cap == 10:
        assert any("queue of 10," in warning and "count" in warning for warning in status.warnings)
        assert status.lost_samples >= missing > len(frame) / 2
    else:
        assert status.lost_samples == missing == 0


async def test_cause_and_effect_stay_aligned_when_one_source_stamps_minutes_off(peer, tmp_path):
    skew, period = 0, Fraction(1, 4)
    peer.count(await peer.add("cause"), period)
    peer.count(await peer.add("effect"), period, skew=lambda: skew)
    async with (
        collecting(settings_for(peer.port, ["cause"]), tmp_path, period) as causes,
        collecting(settings_for(peer.port, ["effect"], publish_interval_s=0.05), tmp_path, period) as effects,
    ):
        for skew in (300 * SECOND, -300 * SECOND):
            await eventually(lambda skew=skew: abs(effects.status.clock_offset_s - skew / SECOND) < 0.2)
            start, end = time.time_ns(), await effects.until_now(0.8)
            await eventually(lambda end=end: causes.complete_until >= end)
            assert np.abs(causes.frame(start, end).values - effects.frame(start, end).values).max() <= 1
            assert any("effect" in warning and "5 min" in warning for warning in effects.status.warnings)
        assert causes.status.clock_offset_s == 0


async def test_a_server_whose_whole_clock_is_ahead_is_moved_onto_ours(peer, tmp_path):
    peer.count(await peer.add("A"))
    settings = settings_for(peer.port, ["A"])
    async with collecting(settings, tmp_path, clock=lambda: time.time_ns() - 300 * SECOND) as plc:
        await eventually(lambda: len(plc.samples("A")) > 30 and abs(plc.status.clock_offset_s - 300) < 0.05)
        latest = plc.samples("A").take(slice(-1, None))
        assert latest.value[0] / 20 - latest.time[0] / SECOND == pytest.approx(300, abs=0.5)
        assert not plc.status.warnings


async def test_probe_reads_every_kind_of_value_and_explains_the_rest(peer, tmp_path):
    cell = await peer.folder("P3/4", await peer.folder("Plant"))
    await peer.set_unit(await peer.add("level", 812.5, Type.Float, cell), "mm")
    await peer.add("running", True, Type.Boolean)
    await peer.add("speed", -1450, Type.Int16)
    await peer.add("label", "pump", Type.String)
    await peer.add("zones", [20.0, 21.0, 22.0])
    peer.count(await peer.add("count"))
    tags = {name: node(name) for name in ("running", "speed", "label", "zones", "count")} | {
        "level": "/Objects/Plant/P3&/4/level",
        "zone": {"node": node("zones"), "element": 1},
        "state": "i=2259",
        "lost": "/Plant/P3&/4/levl",
        "foreign": "nsu=urn:other;s=level",
        "huge": "ns=99999;i=1",
    }
    source = OpcUaSource("plc", settings_for(peer.port, tags), {"count": Fraction(1, 20)}, tmp_path)
    readings = {reading.tag: reading for reading in await source.probe()}
    values = {tag: reading.value for tag, reading in readings.items() if not reading.problem and tag != "count"}
    assert values == {"running": 1, "speed": -1450, "level": 812.5, "zone": 21, "state": ua.ServerState.Running}
    assert readings["level"].unit == "mm" and readings["count"].rate_hz == pytest.approx(20, rel=0.2)
    assert "String" in readings["label"].problem and "element" in readings["zones"].problem
    assert "Did you mean level?" in readings["lost"].problem and "urn:plant" in readings["foreign"].problem
    assert "too large" in readings["huge"].problem
    assert not peer.subscriptions


async def test_a_consumer_that_stops_taking_batches_does_not_pile_them_up(peer, tmp_path):
    await peer.add("A")
    settings = settings_for(peer.port, ["A"], publish_interval_s=0.005)
    batches = OpcUaSource("plc", settings, {}, tmp_path).batches()
    await anext(batches)
    (subscription,) = peer.subscriptions.values()
    await eventually(lambda: subscription._publish_cycles_count > 50)  # the server has had no request to answer
    await asyncio.wait_for(batches.aclose(), 60)
    await eventually(lambda: not peer.subscriptions)
