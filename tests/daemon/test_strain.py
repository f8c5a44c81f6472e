"""The daemon in this process, so that its clock can be stepped and its scorer slowed."""

import asyncio
import gc
import socket
import threading
import time
from contextlib import asynccontextmanager

import numpy as np
import psutil
from structlog.testing import capture_logs

from cmr_agent.adapters.storage import Storage
from cmr_agent.agent.daemon import scorer
from cmr_agent.agent.daemon.service import Daemon
from cmr_agent.agent.monitor import StageMonitor
from cmr_agent.domain.time import SECOND
from tests.daemon.rig import PERIOD, spec_of


@asynccontextmanager
async def running(rig, clock=time.time_ns):
    daemon = Daemon(rig.config, lambda: rig.config, clock)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(daemon.run())
        await daemon.ready.wait()
        yield daemon
        daemon.stopping.set()


async def eventually(condition):
    async with asyncio.timeout(90):
        while not condition():
            await asyncio.sleep(0.02)


def stage_of(daemon):
    return daemon.gateway.status().stages["A"]


async def score_more(daemon):
    goal = stage_of(daemon).windows_scored + 3
    await eventually(lambda: stage_of(daemon).windows_scored >= goal)


async def test_a_stepped_clock_invents_and_overwrites_nothing(rig):
    rig.configure()
    rig.calibrate()
    step, offset = (3600 + 17) * SECOND, 0
    with capture_logs() as logs:
        async with running(rig, lambda: time.time_ns() + offset) as daemon:
            await score_more(daemon)
            offset = step
            await score_more(daemon)
            offset = 0
            await score_more(daemon)
            stage, alarms = stage_of(daemon), daemon.gateway.book.alarms

    assert [round(log["by_s"]) for log in logs if log["event"] == "the wall clock stepped"] == [3617, -3617]
    assert alarms == ()
    assert stage.slots <= len(rig.pumps.requests) + stage.held_values + stage.gap_slots
    with Storage(rig.config) as storage:
        frames = list(storage.history.frames("A", spec_of("A").tags, PERIOD))
        scored = sum(len(each.scores) for each in storage.history.scores("A"))
    times = np.concatenate([frame.times()[np.isfinite(frame.values[0])] for frame in frames])
    assert stage.slots - stage.gap_slots <= len(times) < stage.slots + 100
    assert 32 <= (times > time.time_ns() + step // 2).sum() <= len(times) - 64
    assert scored >= stage.windows_scored


async def test_a_slow_scorer_skips_old_windows_and_reconnects_leak_nothing(rig, monkeypatch):
    assess = StageMonitor.assess
    monkeypatch.setattr(StageMonitor, "assess", lambda *arguments: time.sleep(0.9) or assess(*arguments))
    monkeypatch.setattr(scorer, "_LONGEST_WAIT_S", 1.0)
    rig.configure()
    rig.calibrate()

    async def reconnect(times):
        for _ in range(times):
            connections, requests = rig.pumps.connections, len(rig.pumps.requests)
            rig.pumps.hang_up()
            await eventually(
                lambda c=connections, r=requests: rig.pumps.connections > c and len(rig.pumps.requests) > r
            )
        await score_more(daemon)
        gc.collect()
        return np.array([len(asyncio.all_tasks()), len(psutil.Process().net_connections())])

    async with running(rig) as daemon:
        await eventually(lambda: stage_of(daemon).windows_skipped >= 3 and stage_of(daemon).lag_s > 0)
        assert daemon.gateway.status().queued_windows <= 8
        early, late = await reconnect(5), await reconnect(100)
        assert (late <= early + 2).all()


async def test_the_watchdog_goes_hungry_while_scoring_is_stuck(rig, monkeypatch):
    assess, flowing = StageMonitor.assess, threading.Event()
    monkeypatch.setattr(StageMonitor, "assess", lambda *arguments: flowing.wait(120) and assess(*arguments))
    address = f"cmr-agent-test-{rig.port}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{address}")
    monkeypatch.setenv("WATCHDOG_USEC", "2000000")
    rig.configure()
    rig.calibrate()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as manager:
        manager.bind(f"\0{address}")

        async def message_with(words):
            async with asyncio.timeout(90):
                while words not in (message := (await asyncio.get_running_loop().sock_recv(manager, 999)).decode()):
                    pass
            return message

        async with running(rig):
            assert "WATCHDOG" not in await message_with("Stalled in scoring")
            assert "WATCHDOG" not in await message_with("STATUS")
            flowing.set()
            assert "WATCHDOG=1" in await message_with("1 monitoring")


async def test_a_scoring_failure_is_shown_and_stops_nothing_else(rig, monkeypatch):
    assess = StageMonitor.assess

    def failing_on_a(monitor, *arguments):
        if monitor.detector.spec.name == "A":
            raise RuntimeError("out of memory")
        return assess(monitor, *arguments)

    monkeypatch.setattr(StageMonitor, "assess", failing_on_a)
    rig.configure("AB")
    rig.calibrate("AB")
    async with running(rig) as daemon:
        await eventually(lambda: "out of memory" in stage_of(daemon).detail)
        await eventually(lambda: daemon.gateway.status().stages["B"].windows_scored >= 3)
        assert not stage_of(daemon).state.scoring
