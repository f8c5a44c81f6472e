"""Starts the parts, watches their tasks, and owns reload and shutdown."""

import asyncio
import signal
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any

import structlog

from cmr_agent.adapters import systemd
from cmr_agent.adapters.storage import Storage, StorageError
from cmr_agent.agent.control import daemon_lock
from cmr_agent.agent.daemon.control_server import serve_control
from cmr_agent.agent.daemon.desk import Desk
from cmr_agent.agent.daemon.gateway import Gateway
from cmr_agent.agent.hmi.server import HmiServer
from cmr_agent.agent.metrics import render_metrics
from cmr_agent.agent.sources import prepare_sources
from cmr_agent.config.schema import Config
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import Clock
lazy from cmr_agent.adapters.opcua.publisher import publish
lazy from cmr_agent.agent.fleet import link

_FIXED_AT_START = ("gateway", "state_dir", "database", "database_password", "hmi", "publish")
_STALLED_AFTER_S = 60.0
_SAVE_STATUS_EVERY_S = 60.0
_DRAIN_S = 10.0

log = structlog.get_logger()


class Daemon:
    def __init__(self, config: Config, reread: Callable[[], Config], clock: Clock = time.time_ns) -> None:
        self.ready = asyncio.Event()
        self.stopping = asyncio.Event()
        self.reloading = asyncio.Event()
        self._config = config
        self._reread = reread
        self._clock = clock

    async def run_with_signals(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self.reloading.set)
        for stop in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(stop, self.stopping.set)
        await self.run()

    async def run(self) -> None:
        """Until `stopping` is set. A crash of any task stops the daemon, for systemd to start again."""
        config = self._config
        config.require_sources()
        with daemon_lock(config.state_dir), Storage(config, self._clock) as storage, ExitStack() as parts:
            try:
                async with asyncio.TaskGroup() as tasks:
                    self.gateway = Gateway(config, storage, self._clock, tasks)
                    self.desk = Desk(self.gateway)
                    parts.callback(self.gateway.scorer.worker.close)
                    parts.callback(self.gateway.recorder.worker.close)
                    await self._serve(tasks, parts.enter_context(closing(self._hmi())))
            except* UserError as refusals:
                raise refusals.exceptions[0] from None
        log.info("stopped")

    def _hmi(self) -> HmiServer:
        storage = self.gateway.storage
        return HmiServer(
            self._config.hmi,
            self._config.state_dir,
            self.desk,
            lambda _: storage.history,
            recent=storage.lenient_history,
            health=self._health,
            metrics=lambda: render_metrics(self.desk.status()),
            clock=self._clock,
        )

    async def _serve(self, tasks: asyncio.TaskGroup, hmi: HmiServer) -> None:
        config, gateway, listening = self._config, self.gateway, asyncio.Event()
        # Models first: a stage that seemed to have none would clear its standing alarms.
        await gateway.models.refresh()
        await asyncio.to_thread(prepare_sources, config)
        gateway.configure(config)
        gateway.storage.start()
        work = self._work(listening) | {"hmi": hmi.serve()}
        running = {name: tasks.create_task(coroutine, name=name) for name, coroutine in work.items()}
        await listening.wait()
        log.info("running", gateway=config.gateway, stages=len(config.stages), hmi=hmi.url)
        systemd.notify("READY=1")
        self.ready.set()
        await self.stopping.wait()
        systemd.notify("STOPPING=1")
        await self._drain(running)

    def _work(self, listening: asyncio.Event) -> dict[str, Coroutine[Any, Any, None]]:
        config, gateway, desk = self._config, self.gateway, self.desk
        work = {
            "seal": gateway.seal(),
            "review": gateway.review(),
            "score": gateway.scorer.run(),
            "record": gateway.recorder.run(),
            "models": gateway.models.run(),
            "appetite": gateway.appetite.run(),
            "notify": gateway.courier.run(),
            "refit": desk.refits.run(),
            "control": serve_control(config.state_dir, desk.status, desk.handle, listening),
            "reload": self._reload_when_asked(),
            "report": self._report(),
        }
        if config.database:
            work["fleet"] = link.serve(gateway.storage, desk.status, desk.handle)
        if config.publish:
            work["publish"] = publish(config.publish, config.state_dir, desk.status)
        return work

    async def _drain(self, running: dict[str, asyncio.Task[None]]) -> None:
        """Sources first, then scoring, so that all that was sealed is scored and stored."""
        gateway, scoring = self.gateway, running.pop("score")
        gateway.seal_now()
        for task in running.values():
            task.cancel()
        await gateway.links.stop()
        with suppress(TimeoutError):
            await asyncio.wait_for(gateway.scorer.idle.wait(), _DRAIN_S)
        scoring.cancel()
        await asyncio.wait([scoring, *running.values()])
        await gateway.recorder.commit(with_samples=True)
        await self._save_status(running=False)

    async def _reload_when_asked(self) -> None:
        while await self.reloading.wait():
            self.reloading.clear()
            systemd.notify_reloading()
            try:
                config = await asyncio.to_thread(self._reread)
                await asyncio.to_thread(prepare_sources, config)
                self.desk.reload_warning = self._adopt(config)
                await self.gateway.models.refresh()
                log.info("configuration reloaded", stages=len(self.gateway.config.stages))
            except UserError as error:
                self.desk.reload_warning = f"The changed configuration was refused, and the old one stays. {error}"
            if self.desk.reload_warning:
                log.error(self.desk.reload_warning)
            systemd.notify("READY=1")

    def _adopt(self, config: Config) -> str:
        """Returns a warning, if some of it has to wait for a restart."""
        kept = {key: getattr(self._config, key) for key in _FIXED_AT_START}
        waiting = [key for key, value in kept.items() if getattr(config, key) != value]
        config = config.model_copy(update=kept)
        self.gateway.configure(config)
        self.desk.refits.reconfigure(config)
        return f"Restart the daemon to apply the change to {', '.join(waiting)}." if waiting else ""

    def _health(self, patience_s: float = _STALLED_AFTER_S) -> tuple[bool, str]:
        if part := self.gateway.stall(patience_s):
            return False, f"Stalled in {part}"
        states = Counter(self.gateway.pipeline.state(name)[0] for name in self.gateway.pipeline.stages)
        return True, ", ".join(f"{count} {state}" for state, count in sorted(states.items()))

    async def _report(self) -> None:
        """Feeds systemd's watchdog, but only while the pipeline makes progress."""
        watchdog_s, saved_at = systemd.watchdog_interval_s() or _STALLED_AFTER_S, -_SAVE_STATUS_EVERY_S
        while True:
            healthy, summary = self._health(watchdog_s / 2)
            systemd.notify(f"STATUS={summary}", *(["WATCHDOG=1"] if healthy else []))
            self.gateway.learn_units()
            if time.monotonic() - saved_at >= _SAVE_STATUS_EVERY_S:
                saved_at = time.monotonic()
                await self._save_status(running=True)
            await asyncio.sleep(min(watchdog_s / 4, 2))

    async def _save_status(self, *, running: bool) -> None:
        status = replace(self.gateway.status(), running=running)
        with suppress(StorageError):  # shown by the storage status
            await self.gateway.recorder.worker.run(lambda: self.gateway.storage.journal.save_status(status))
