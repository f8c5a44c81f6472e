"""The one handler of commands, and the gateway's face to the HMI, the CLI and the fleet."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cmr_agent.agent.console import Traces
from cmr_agent.agent.daemon.gateway import Gateway
from cmr_agent.agent.operating import operate
from cmr_agent.agent.refit.service import RefitService
from cmr_agent.agent.traces import expected_traces
from cmr_agent.domain.alarm_book import Point
from cmr_agent.domain.alarm_machine import Announced
from cmr_agent.domain.alarms import Alarm, AlarmKind, Priority
from cmr_agent.domain.commands import Command, EngineerCommand, Judge
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.records import Record
from cmr_agent.domain.status import GatewayStatus
from cmr_agent.domain.time import Nanos, nanos

_STATUS_STANDS_S = 0.2
_MOST_TRACED_WINDOWS = 48


class Desk:
    def __init__(self, gateway: Gateway) -> None:
        self.refits = RefitService(
            gateway.config,
            gateway.store,
            gateway.storage,
            commit=self._commit,
            set_drift=self._set_drift,
            close_alarms=self._close_alarms,
            clock=gateway.clock,
        )
        self.reload_warning = ""
        self._gateway = gateway
        self._status: tuple[float, GatewayStatus] | None = None

    def status(self) -> GatewayStatus:
        if self._status is None or time.monotonic() - self._status[0] > _STATUS_STANDS_S:
            status = self._gateway.status()
            warnings = tuple(filter(None, [self.reload_warning, *status.warnings, *self.refits.warnings()]))
            self._status = time.monotonic(), replace(status, refits=self.refits.status(), warnings=warnings)
        return self._status[1]

    def gateways(self) -> list[GatewayStatus]:
        return [self.status()]

    async def submit(self, gateway: str, command: Command, user: str) -> str:
        if gateway != self._gateway.config.gateway:
            raise UserError(f"This is the gateway {self._gateway.config.gateway}, not {gateway}.")
        return await self.handle(command, user)

    async def handle(self, command: Command, user: str) -> str:
        gateway = self._gateway
        if isinstance(command, EngineerCommand):
            outcome = await self.refits.handle(command, user)
            await gateway.models.refresh()
        else:
            closed = await self._closed_alarm(command.alarm_id) if isinstance(command, Judge) else None
            outcome = operate(command, user, gateway.clock(), gateway.book, gateway.config, closed)
        self._status = None
        if await gateway.recorder.commit():
            return outcome
        return f"{outcome} This is not on disk yet, and is lost if the daemon stops first: see the storage fault."

    async def traces(self, gateway: str, stage: str, start: Nanos, end: Nanos) -> Traces | None:
        found = self._gateway.pipeline.stages.get(stage)
        if found is None or found.monitor is None or gateway != self._gateway.config.gateway:
            return None
        spec, detector = found.watch.spec, found.monitor.detector
        window = nanos(spec.window_s)
        if end - start > _MOST_TRACED_WINDOWS * window:
            return None
        read = partial(self._gateway.storage.history.frames, stage, spec.tags, spec.period)
        return await asyncio.to_thread(lambda: expected_traces(detector, read(start - window, end + window)))

    async def _closed_alarm(self, alarm_id: str) -> Alarm | None:
        gateway = self._gateway
        if gateway.book.find(alarm_id):
            return None
        await gateway.recorder.commit()  # so that what is read has the alarm's last revision
        alarm = await asyncio.to_thread(gateway.storage.lenient_history.alarm, alarm_id)
        if alarm is None:
            raise UserError(f"There is no alarm {alarm_id} on this gateway.")
        return alarm

    async def _commit(self, records: Sequence[Record]) -> None:
        self._gateway.recorder.add(records)
        await self._gateway.recorder.commit()

    async def _set_drift(self, stage: str, message: str | None, leading_tag: str | None) -> None:
        gateway, point = self._gateway, Point(AlarmKind.DRIFT, stage)
        standing = gateway.book.active(point)
        if message is None or stage not in gateway.pipeline.stages:
            gateway.book.clear(point, gateway.clock())
        elif standing is None or leading_tag not in (None, *standing.announced_tags):
            news, suppressed = Announced(message, leading_tag), gateway.pipeline.suppression(stage)
            gateway.book.announce(point, Priority.LOW, news, gateway.clock(), suppressed)
        await gateway.recorder.commit()

    async def _close_alarms(self, stage: str, user: str, reason: str) -> None:
        gateway = self._gateway
        gateway.pipeline.drop_model(stage)  # or a window already under way could raise the old alarm again
        gateway.book.close(lambda alarm: alarm.stage == stage, reason, user, gateway.clock())
        await gateway.recorder.commit()
