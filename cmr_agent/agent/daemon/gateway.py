"""The watching itself: batches in, scores and alarms recorded, and a picture of where things stand."""

import asyncio
import time
from dataclasses import replace

import structlog

from cmr_agent.adapters.model_store import ModelStore
from cmr_agent.adapters.storage import Storage
from cmr_agent.agent.daemon.appetite import Appetite
from cmr_agent.agent.daemon.courier import Courier, build_notifiers
from cmr_agent.agent.daemon.links import Links
from cmr_agent.agent.daemon.models import ModelKeeper
from cmr_agent.agent.daemon.recorder import Recorder
from cmr_agent.agent.daemon.scorer import Scorer
from cmr_agent.agent.daemon.snapshot import stage_status
from cmr_agent.agent.ids import new_id
from cmr_agent.agent.monitor import Assessment
from cmr_agent.agent.pipeline import Job, Pipeline
from cmr_agent.config.schema import Config
from cmr_agent.domain.alarm_book import AlarmBook, Point
from cmr_agent.domain.alarms import AlarmKind, Priority
from cmr_agent.domain.records import Origin
from cmr_agent.domain.samples import Batch
from cmr_agent.domain.status import GatewayStatus
from cmr_agent.domain.time import SECOND, Clock, Nanos

_SEAL_EVERY_S = 0.05
_REVIEW_EVERY_S = 0.25
_CLOCK_STEP = SECOND
_STORAGE_PATIENCE = 5 * SECOND  # a database restart is no alarm

log = structlog.get_logger()


class Gateway:
    def __init__(self, config: Config, storage: Storage, clock: Clock, tasks: asyncio.TaskGroup) -> None:
        self.config = config
        self.clock = clock
        self.storage = storage
        self.book = AlarmBook(config.gateway, new_id, storage.journal.open_alarms(), storage.journal.outages())
        self.pipeline = Pipeline(config, self.book)
        self.store = ModelStore(config.state_dir)
        self.models = ModelKeeper(self.store, self.pipeline)
        self.courier = Courier(storage, clock, {})
        self.recorder = Recorder(storage, self.book, self.courier.targets)
        self.scorer = Scorer(self.pipeline, self._scored)
        self.appetite = Appetite(storage, self.pipeline)
        self.links = Links(tasks, clock, self._take)
        self._started_at = self._stored_at = clock()
        self._clock_offset = self._offset()
        self._sealed_at = time.monotonic()

    def configure(self, config: Config) -> None:
        """All that can be refused is built first, so a refusal changes nothing."""
        config.require_sources()
        planned, notifiers, now = self.links.plan(config), build_notifiers(config), self.clock()
        before, self.config, self.courier.notifiers = dict(self.pipeline.stages), config, notifiers
        self.storage.reconfigure(config)
        self.pipeline.configure(config, now)
        self.links.apply(config, planned)
        same = {name for name, stage in self.pipeline.stages.items() if before.get(name) is stage}
        self.book.close(
            lambda alarm: (alarm.stage not in {None, *same}) or (alarm.source not in {None, *config.sources}),
            "Its stage or source was changed or taken out of the configuration",
            None,
            now,
        )
        self.recorder.add()

    async def seal(self) -> None:
        while True:
            self.seal_now()
            await asyncio.sleep(_SEAL_EVERY_S)

    def seal_now(self) -> None:
        self._notice_clock_step()
        for name, frame in self.links.collector.seal(self.clock()):
            self.recorder.add_samples(name, frame)
            for job in self.pipeline.accept(name, frame):
                self.scorer.put(job)
        self._sealed_at = time.monotonic()

    async def review(self) -> None:
        """Applies the alarm rules that do not wait for a window."""
        while True:
            self._notice_clock_step()
            now = self.clock()
            silences = self.links.silences(now)
            for name, stage in self.pipeline.stages.items():
                sources = self.links.collector.sources_of(name) if silences else ()
                stage.source_problem = next((silences[source] for source in sources if source in silences), "")
            self.links.raise_alarms(self.book, now)
            self.pipeline.tick(now)
            self._review_storage(now)
            self.recorder.add()
            await asyncio.sleep(_REVIEW_EVERY_S)

    def stall(self, patience_s: float) -> str | None:
        """The part of the pipeline that has made no progress for this long, if there is one."""
        if time.monotonic() - self._sealed_at > patience_s:
            return "sealing"
        workers = self.scorer.worker, self.recorder.worker
        return next((worker.name for worker in workers if worker.busy_for_s > patience_s), None)

    def status(self) -> GatewayStatus:
        sources = {name: link.source.status for name, link in self.links.links.items()}
        stages, detectors = {}, []
        for name, stage in self.pipeline.stages.items():
            note = self.models.notes.get(name, "")
            needed_s = None if stage.monitor or note else self.appetite.seconds_needed(stage)
            stages[name] = stage_status(name, self.pipeline, self.links, needed_s, note)
            detectors += [stage.monitor.detector] if stage.monitor else []
        storage = self.storage.status()
        return GatewayStatus(
            gateway=self.config.gateway,
            time=self.clock(),
            started_at=self._started_at,
            running=True,
            stages=stages,
            sources=sources,
            alarms=self.book.alarms,
            outages=self.book.outages,
            storage=replace(storage, dropped_samples=storage.dropped_samples + self.recorder.dropped_samples),
            device=" and ".join(sorted({detector.device for detector in detectors})) or "cpu",
            queued_windows=self.scorer.queued_windows,
            pending_notifications=self.courier.pending,
            warnings=(
                *{detector.fallback for detector in detectors if detector.fallback},
                *(f"Notifications to {name} are failing, and are retried." for name in sorted(self.courier.failing)),
            ),
        )

    def _take(self, source: str, batch: Batch) -> None:
        if self._notice_clock_step():
            return
        if not batch.backfill:
            self.links.collector.take(source, batch, self.clock())
            return
        for name, frame in self.links.collector.backfill(source, batch):
            self.recorder.add_samples(name, frame, Origin.BACKFILL)

    def _scored(self, job: Job, assessment: Assessment) -> None:
        if record := self.pipeline.conclude(job, assessment, self.clock()):
            self.recorder.add([record])

    def learn_units(self) -> None:
        """A unit in the configuration wins over the server's."""
        stated = {tag: unit for link in self.links.links.values() for tag, unit in link.source.status.units.items()}
        for stage in self.pipeline.stages.values() if stated else ():
            for tag in stated.keys() & stage.watch.spec.tags:
                stage.units[tag] = stage.units.get(tag) or stated[tag]

    def _review_storage(self, now: Nanos) -> None:
        status, point = self.storage.status(), Point(AlarmKind.STORAGE)
        if status.ok:
            self._stored_at = now
            if now - self._started_at > _STORAGE_PATIENCE:  # at the start, all is well only because nothing was tried
                self.book.clear(point, now)
        elif now - self._stored_at > _STORAGE_PATIENCE:
            self.book.follow(point, Priority.LOW, status.detail, now)

    def _offset(self) -> Nanos | None:
        """The wall clock less the monotonic one, or None if the thread was held up between the readings."""
        before, wall = time.monotonic_ns(), self.clock()
        return wall - before if time.monotonic_ns() - before < _CLOCK_STEP // 10 else None

    def _notice_clock_step(self) -> bool:
        """After a step, sources and grids start again on the new time: nothing is held or invented across it."""
        offset, before = self._offset(), self._clock_offset
        self._clock_offset = before if offset is None else offset
        if offset is None or before is None or abs(offset - before) < _CLOCK_STEP:
            return False
        log.warning("the wall clock stepped", by_s=round((offset - before) / SECOND, 3))
        self._started_at += offset - before
        self._stored_at += offset - before
        self.links.apply(self.config, self.links.plan(self.config, afresh=True), afresh=True)
        for stage in self.pipeline.stages.values():
            stage.watch.interrupt()
            stage.idle_since = None
        return True
