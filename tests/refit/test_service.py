import asyncio
from contextlib import asynccontextmanager, suppress

import psutil
import pytest

from cmr_agent.adapters.model_store import Request
from cmr_agent.adapters.plant.faults import Fault, FaultKind
from cmr_agent.agent.refit.service import RefitService
from cmr_agent.config.compute import ComputeSettings
from cmr_agent.domain.commands import ActivateModel, DeclareBaseline, MarkPeriod, RefitNow
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.records import ModelAction, ModelEvent, PeriodLabel
from cmr_agent.domain.time import DAY, HOUR
from tests.support.processes import free_port


class Daemon:
    """Notes what the service asks of the daemon."""

    def __init__(self, gateway, config):
        self.gateway, self.events, self.drift, self.closed, self.ahead = gateway, [], [], [], 0
        self.service = RefitService(
            config,
            gateway.store,
            gateway.storage,
            commit=self.commit,
            set_drift=self.set_drift,
            close_alarms=self.close_alarms,
            clock=lambda: gateway.now + self.ahead,
            poll_s=0.02,
        )

    async def commit(self, records):
        self.gateway.storage.journal.commit(records)
        self.events += [record for record in records if isinstance(record, ModelEvent)]

    async def set_drift(self, stage, message, tag):
        self.drift.append((message, tag))

    async def close_alarms(self, stage, user, reason):
        self.closed.append((stage, user, reason))

    async def until(self, condition):
        async with asyncio.timeout(240):
            while not condition():
                await asyncio.sleep(0.02)

    async def idle_after(self, count):
        await self.until(lambda: len(self.events) >= count and not self.service.status().running)
        await asyncio.sleep(0.2)
        assert len(self.events) == count


@asynccontextmanager
async def running(gateway, **changes):
    daemon = Daemon(gateway, gateway.config.model_copy(update=changes))
    task = asyncio.create_task(daemon.service.run())
    try:
        yield daemon
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def test_a_scheduled_refit_runs_once_in_a_worker_and_shows_the_next(gateway):
    gateway.advance(7200)
    schedule = {"cron": "0 * * * *", "timezone": "Europe/Helsinki"}
    async with running(gateway, refit=gateway.config.refit.model_copy(update=schedule)) as daemon:
        await daemon.idle_after(1)
        status = daemon.service.status()
    assert daemon.events[0].action is ModelAction.ACTIVATED and gateway.store.active("P3") == 2
    assert status.next_run == "2026-01-01T09:00:00+02:00 Europe/Helsinki"
    assert status.outcomes == {"activated": 1}
    async with running(gateway, refit=gateway.config.refit.model_copy(update=schedule)) as restarted:
        await restarted.until(lambda: restarted.service.status().next_run == status.next_run)


async def test_drift_is_raised_with_its_tag_and_cleared_when_a_person_approves_a_model(gateway, without_workers):
    stage = gateway.pipeline.stages["P3"]
    stage.settings = stage.settings.model_copy(update={"threshold": 1e6})
    gateway.follow_store()
    gateway.plant.faults.append(Fault(FaultKind.SENSOR_OFFSET, "FIT301", size=0.05))
    gateway.advance(7200)
    async with running(gateway) as daemon:
        await daemon.service.handle(RefitNow("P3"), "eng")
        await daemon.idle_after(1)
        assert daemon.drift[-1][1] == "FIT301" and "FIT301" in daemon.drift[-1][0]
        assert (daemon.events[0].action, daemon.events[0].user) == (ModelAction.REFUSED, "eng")
        daemon.ahead = HOUR
        await daemon.service.handle(ActivateModel("P3", 1), "eng")
        assert daemon.drift[-1] == (None, None)


async def test_a_baseline_closes_alarms_and_is_fitted_when_collected_even_across_a_restart(gateway, without_workers):
    async with running(gateway) as daemon:
        await daemon.service.handle(DeclareBaseline("P3", "new pump"), "eng")
        assert daemon.closed == [("P3", "eng", "New baseline: new pump")] and gateway.store.active("P3") is None
    gateway.advance(7300)
    async with running(gateway) as daemon:
        await daemon.until(lambda: daemon.service.status().awaiting_approval == {"P3": 2})
    assert gateway.store.active("P3") is None


async def test_an_unreachable_cluster_is_recorded_and_tried_again_later(gateway):
    gateway.advance(7200)
    compute = ComputeSettings(cluster=f"tcp://127.0.0.1:{free_port()}", connect_timeout_s=0.2)
    async with running(gateway, compute=compute) as daemon:
        daemon.ahead = DAY
        await daemon.idle_after(1)
        daemon.ahead += HOUR
        await daemon.idle_after(2)
        assert compute.cluster in daemon.service.warnings()[0]
    assert all(event.action is ModelAction.SKIPPED and compute.cluster in event.reason for event in daemon.events)
    assert gateway.store.active("P3") == 1


async def test_stopping_ends_the_worker_and_keeps_the_request(gateway):
    def workers():
        return [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]

    gateway.advance(7200)
    async with running(gateway) as daemon:
        await daemon.service.handle(RefitNow("P3", retrain=True), "eng")
        await daemon.until(workers)
    await daemon.until(lambda: not workers())
    assert gateway.store.state("P3").requests == {"retrain": Request(gateway.now, "eng")} and not daemon.events


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (RefitNow("P4"), "no stage 'P4'"),
        (ActivateModel("P3", 7), "no model version 7"),
        (DeclareBaseline("P3", " "), "reason"),
        (MarkPeriod("P3", 20, 10, PeriodLabel.FAULTY, "why"), "ends after it starts"),
        (MarkPeriod("P3", 10, 2**70, PeriodLabel.FAULTY, "why"), "ends after it starts"),
        (MarkPeriod("P3", 10, 20480 * DAY, PeriodLabel.HEALTHY, "why"), "future"),
        (MarkPeriod("P3", 10, 20, PeriodLabel.BASELINE, "why"), "declared"),
    ],
)
async def test_a_bad_command_is_refused_and_changes_nothing(gateway, command, words):
    before = gateway.store.state("P3")
    with pytest.raises(UserError, match=words):
        await Daemon(gateway, gateway.config).service.handle(command, "eng")
    assert gateway.store.state("P3") == before and not gateway.storage.journal.marks()
