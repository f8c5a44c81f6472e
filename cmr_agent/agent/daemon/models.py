"""Keeps each stage scoring with its active model version, whichever process activated it."""

import asyncio
import time
from dataclasses import dataclass

import numpy as np
import structlog

from cmr_agent.adapters.model_store import ModelStore
from cmr_agent.agent.calibration import load_active
from cmr_agent.agent.pipeline import Pipeline, Stage
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.scores import Detector
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Windows

_POLL_S = 1.0
_RETRY_S = 30.0

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class _Found:
    version: int | None = None
    detector: Detector | None = None
    problem: str = ""
    note: str = ""  # why no version is active, when that is intended


class ModelKeeper:
    def __init__(self, store: ModelStore, pipeline: Pipeline) -> None:
        self.notes: dict[str, str] = {}
        self._store = store
        self._pipeline = pipeline
        self._tried: dict[str, tuple[Stage, int | None, float]] = {}
        self._refreshing = asyncio.Lock()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            await self.refresh()

    async def refresh(self) -> None:
        async with self._refreshing:
            stages = dict(self._pipeline.stages)
            found = await asyncio.to_thread(lambda: {name: self._look(stage) for name, stage in stages.items()})
            for name, news in found.items():
                if news and self._pipeline.stages.get(name) is stages[name]:
                    self._switch(name, news)

    def _switch(self, name: str, found: _Found) -> None:
        self.notes[name] = found.note
        if found.detector and found.version:
            self._pipeline.set_model(name, found.version, found.detector)
            log.info("model loaded", stage=name, version=found.version)
            return
        if found.problem and found.problem != self._pipeline.stages[name].model_problem:
            log.error(found.problem, stage=name)
        self._pipeline.drop_model(name, found.problem)

    def _look(self, stage: Stage) -> _Found | None:
        """None if nothing has changed."""
        spec, monitor = stage.watch.spec, stage.monitor
        try:
            state = self._store.state(spec.name)
            if state.active is None:
                return _Found(note=state.why_inactive or "")
            if monitor and monitor.version == state.active:
                return None
            tried, version, at = self._tried.get(spec.name, (None, None, 0.0))
            if tried is stage and version == state.active and stage.model_problem and time.monotonic() - at < _RETRY_S:
                return None
            self._tried[spec.name] = stage, state.active, time.monotonic()
            loaded = load_active(self._store, spec)
        except (UserError, OSError) as error:
            return _Found(problem=str(error))
        if loaded is None:
            return None
        _warm_up(loaded[1], spec)
        return _Found(*loaded)


def _warm_up(detector: Detector, spec: StageSpec) -> None:
    """Compiles or loads the kernels now, so that the first real window does not wait for them."""
    blank, times = np.zeros((1, len(spec.channels), spec.window), np.float32), np.zeros(1, np.int64)
    detector.score(Windows(blank, times, times, after_gap=True))
