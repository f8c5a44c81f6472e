import asyncio
from fractions import Fraction

import pytest

from cmr_agent.adapters.modbus.source import poll_period
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.slots import slot_at, slot_time
from cmr_agent.domain.status import LinkState
from cmr_agent.domain.time import nanos
from tests.modbus.device import PERIOD, SILENT, Device, holding, settings_of, source_of, watching
from tests.support.processes import free_port

QUICK = {"reply_timeout_s": 0.1}
both_framings = pytest.mark.parametrize("rtu", [False, True])


async def test_values_carry_their_slot_and_complete_it():
    async with Device() as device, watching(device.endpoint, {"X": holding(7)}) as watch:
        for _ in range(5):
            assert await watch.poll() == {"X": 7}
        slots = [slot_at(batch.time[0], PERIOD) for batch in watch.batches]
        assert slots == sorted(set(slots))
        for slot, batch in zip(slots, watch.batches, strict=True):
            assert (batch.time[0], batch.complete_until) == (slot_time(slot, PERIOD), slot_time(slot + 1, PERIOD) - 1)
        assert watch.source.max_age[0] == nanos(2.5 * PERIOD)


@pytest.mark.parametrize(
    ("endpoint", "needed", "polled"),
    [
        ("tcp://plc", "1/25", "1/25"),
        ("tcp://plc", "1/64000", "1/100"),
        ("rtu:///dev/x", "1/25", "3/25"),
        ("tcp://plc", "3600", "10"),
    ],
)
def test_the_poll_period_fits_the_grid_within_sane_bounds(endpoint, needed, polled):
    settings = settings_of({"X": holding(0), "unused": holding(1)}, endpoint)
    assert poll_period(settings, {"X": Fraction(needed), "elsewhere": Fraction(1, 1000)}) == Fraction(polled)


async def test_missed_polls_are_counted_and_not_made_up():
    async with Device() as device, watching(device.endpoint, {"X": holding(7)}) as watch:
        await watch.poll()
        await asyncio.sleep(0.2)
        await watch.poll()
        missed = (watch.batches[1].time[0] - watch.batches[0].time[0]) // nanos(PERIOD) - 1
        assert watch.source.status.lost_samples == missed >= 8
        assert "polls were missed" in watch.source.status.warnings[0]


async def test_reads_route_around_a_hole():
    tags = {f"R{at}": holding(at) for at in (100, 102, 103)}
    async with Device() as device, watching(device.endpoint, tags) as watch:
        device.holes = {101}
        assert await watch.poll() == {"R100": 100, "R102": 102, "R103": 103}
        device.requests.clear()
        await watch.poll()
        assert sorted(device.requests) == [(1, 3, 100, 1), (1, 3, 102, 2)]
        assert watch.source.status.tag_problems == {}


async def test_a_tag_in_a_hole_is_named_alone_and_returns_when_the_hole_goes():
    tags = {f"R{at}": holding(at) for at in range(100, 104)}
    async with Device() as device, watching(device.endpoint, tags, **QUICK) as watch:
        device.holes = {101}
        await watch.until_equal({"R100": 100, "R101": "BAD", "R102": 102, "R103": 103})
        assert watch.source.status.tag_problems.keys() == {"R101"}
        assert "exception 2 (illegal data address" in watch.source.status.tag_problems["R101"]
        device.holes = set()
        await watch.until(lambda values: values.get("R101") == 101)
        await watch.poll()
        assert device.requests[-1] == (1, 3, 100, 4)


async def test_a_device_that_takes_only_short_reads_is_read_in_full():
    tags = {f"R{at}": holding(at) for at in range(300)}
    async with Device() as device, watching(device.endpoint, tags) as watch:
        device.longest_read = 20
        assert await watch.poll() == {f"R{at}": at for at in range(300)}


@both_framings
async def test_a_failing_unit_leaves_the_others_running_and_returns_unaided(rtu):
    tags = {f"U{unit}": holding(unit, unit=unit) for unit in (1, 2, 3)}
    async with Device(rtu) as device, watching(device.endpoint, tags, **QUICK) as watch:
        await watch.until_equal({"U1": 1, "U2": 2, "U3": 3})
        device.requests.clear()
        for failure, reason in ((SILENT, "no answer"), (11, "gateway target failed"), (6, "device busy")):
            device.units[2] = failure
            await watch.until(
                lambda values, reason=reason: (
                    values == {"U1": 1, "U2": "BAD", "U3": 3} and reason in watch.source.status.tag_problems["U2"]
                )
            )
        asked = [unit for unit, *_ in device.requests]
        assert asked.count(2) < asked.count(1)
        device.units.clear()
        await watch.until_equal({"U1": 1, "U2": 2, "U3": 3})
        status, completed = watch.source.status, [batch.complete_until for batch in watch.batches]
        assert completed == sorted(set(completed))
        assert status.lost_samples >= asked.count(1) - 1 and status.tag_problems == {}


async def test_one_lost_reply_leaves_the_last_value_standing():
    async with Device() as device, watching(device.endpoint, {"X": holding(7)}, reply_timeout_s=1) as watch:
        await watch.until_equal({"X": 7})
        device.units[1] = SILENT
        assert await watch.poll() == {}
        device.units.clear()
        await watch.until_equal({"X": 7})
        assert device.connections == 1


@both_framings
async def test_a_late_reply_is_never_taken_for_another_register(rtu):
    tags = {"A": holding(100), "B": holding(200)}
    async with Device(rtu) as device, watching(device.endpoint, tags, **QUICK) as watch:
        await watch.until_equal({"A": 100, "B": 200})
        held = []

        def hold_back_b_until_the_next_request(request, frame):
            if request[2] == 200 and not held:
                held.append(frame)
                return b""
            late, held[:] = b"".join(held), [b""] * len(held)
            return late + frame

        device.tamper = hold_back_b_until_the_next_request
        for _ in range(5):
            values = await watch.poll()
            assert values.get("A") in (100, None, "BAD") and values.get("B") in (200, None, "BAD")
        await watch.until_equal({"A": 100, "B": 200})
        assert held == [b""]


async def test_a_device_that_stops_answering_is_lost_and_found_again():
    async with Device() as device, watching(device.endpoint, {"X": holding(7)}, **QUICK) as watch:
        await watch.until_equal({"X": 7})
        device.units[1] = SILENT
        await watch.until(lambda values: values == {"X": "BAD"} and watch.source.status.link is LinkState.LOST)
        assert "no answer" in watch.source.status.detail
        device.units.clear()
        await watch.until_equal({"X": 7})
        assert watch.source.status.link is LinkState.CONNECTED and watch.source.status.reconnects >= 1


async def test_a_device_that_is_off_at_the_start_and_restarts_is_picked_up_each_time():
    device = Device()
    device.port = free_port()
    async with watching(f"tcp://127.0.0.1:{device.port}", {"X": holding(7)}) as watch:
        for _ in range(3):
            await watch.until_equal({"X": "BAD"})
            assert "Connection refused" in watch.source.status.detail
            async with device:
                await watch.until_equal({"X": 7})
        assert watch.source.status.reconnects == 2


MALFORMED = {
    "not modbus": (False, lambda frame: b"HTTP/1.1 400 Bad Request\r\n\r\n"),
    "oversized": (False, lambda frame: frame[:4] + b"\xff\xff" + frame[6:] + bytes(500_000)),
    "too many registers": (False, lambda frame: frame[:5] + b"\x07\x01\x03\x04" + bytes(4)),
    "too few bytes": (False, lambda frame: frame[:5] + b"\x04" + frame[6:10]),
    "another transaction": (False, lambda frame: b"\xee\xee" + frame[2:]),
    "another unit": (False, lambda frame: frame[:6] + b"\x09" + frame[7:]),
    "another function": (False, lambda frame: frame[:7] + b"\x04" + frame[8:]),
    "cut short": (False, lambda frame: frame[:-1]),
    "a flipped bit": (True, lambda frame: frame[:4] + b"\x17" + frame[5:]),
    "a flood": (True, lambda frame: bytes(range(256)) * 2000),
}


@pytest.mark.parametrize("name", MALFORMED)
async def test_a_malformed_reply_costs_a_reconnect_and_nothing_else(name):
    rtu, damage = MALFORMED[name]
    async with Device(rtu) as device, watching(device.endpoint, {"X": holding(7)}, reply_timeout_s=1) as watch:
        await watch.until_equal({"X": 7})
        device.tamper = lambda _, frame: damage(frame)
        assert await watch.poll() == {}
        assert "malformed reply" in watch.source.status.detail
        device.tamper = lambda _, frame: frame
        await watch.until_equal({"X": 7})
        assert (device.connections, watch.source.status.reconnects) == (2, 1)


async def test_glitch_bytes_around_rtu_frames_are_passed_over():
    async with Device(rtu=True) as device, watching(device.endpoint, {"X": holding(0), "Y": holding(255)}) as watch:
        device.tamper = lambda _, frame: b"\xff" + frame + b"\0"
        for _ in range(3):
            assert await watch.poll() == {"X": 0, "Y": 255}


async def test_a_unit_that_always_sends_rubbish_does_not_starve_the_others():
    tags = {f"U{unit}": holding(unit, unit=unit) for unit in (1, 2, 3)}
    async with Device() as device, watching(device.endpoint, tags) as watch:
        device.tamper = lambda request, frame: b"rubbish!" if request[0] == 2 else frame
        await watch.until_equal({"U1": 1, "U2": "BAD", "U3": 3})
        assert "malformed" in watch.source.status.tag_problems["U2"]


async def test_probing_a_dead_peer_names_the_source_and_the_cause():
    with pytest.raises(UserError, match=r"sources\.drive: cannot connect .* Connection refused"):
        await source_of(f"tcp://127.0.0.1:{free_port()}", {"X": holding(0)}).probe()
    with pytest.raises(UserError, match="No such file"):
        await source_of("rtu:///dev/no-such-port", {"X": holding(0)}).probe()
    async with Device() as device:
        device.units[1] = SILENT
        with pytest.raises(UserError, match="unit 1 gives no answer"):
            await source_of(device.endpoint, {"X": holding(0)}, **QUICK).probe()
