"""Scores windows off the event loop, behind a bounded queue.

When scoring cannot keep up, the oldest windows are skipped and counted, so that what is scored is recent.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import structlog

from cmr_agent.agent.daemon.worker import Worker
from cmr_agent.agent.monitor import Assessment
from cmr_agent.agent.pipeline import Job, Pipeline, Stage

_LONGEST_WAIT_S = 10.0
_MOST_BYTES = 256 << 20

log = structlog.get_logger()


class Scorer:
    def __init__(self, pipeline: Pipeline, done: Callable[[Job, Assessment], None]) -> None:
        self.worker = Worker("scoring")
        self._pipeline = pipeline
        self._done = done
        self._queue: deque[tuple[float, Job]] = deque()  # each with the time at which it is stale
        self._bytes = 0
        self._skipped: set[Stage] = set()
        self._waiting = asyncio.Event()
        self.idle = asyncio.Event()
        self.idle.set()

    @property
    def queued_windows(self) -> int:
        return sum(len(job.windows) for _, job in self._queue)

    def put(self, job: Job) -> None:
        now = time.monotonic()
        while self._queue and (self._bytes > _MOST_BYTES or now > self._queue[0][0]):
            skipped = self._pop()
            skipped.stage.watch.windows_skipped += len(skipped.windows)
            self._skipped.add(skipped.stage)
        # Stages that started together end their windows together, and have a whole stride to be worked through.
        spec = job.stage.watch.spec
        self._queue.append((now + max(_LONGEST_WAIT_S, float(spec.stride * spec.period)), job))
        self._bytes += job.windows.values.nbytes
        self._waiting.set()
        self.idle.clear()

    async def run(self) -> None:
        while await self._waiting.wait():
            await self._score_queue()
            self._waiting.clear()
            self.idle.set()

    async def _score_queue(self) -> None:
        while self._queue:
            job = self._pop()
            if job.stage in self._skipped:
                self._skipped.remove(job.stage)
                job = replace(job, windows=replace(job.windows, after_gap=True))
            try:
                assessment = await self.worker.run(job.run)
            except Exception as error:
                self._failed(job, error)
            else:
                self._done(job, assessment)

    def _pop(self) -> Job:
        _, job = self._queue.popleft()
        self._bytes -= job.windows.values.nbytes
        return job

    def _failed(self, job: Job, error: Exception) -> None:
        """One stage's failure does not stop the others. Its model is loaded again after a pause."""
        name = job.stage.watch.spec.name
        log.exception("scoring failed", stage=name)
        job.stage.watch.windows_skipped += len(job.windows)
        if job.stage.monitor is job.monitor and self._pipeline.stages.get(name) is job.stage:
            self._pipeline.drop_model(name, f"Scoring with model {job.monitor.version} failed: {error}")
