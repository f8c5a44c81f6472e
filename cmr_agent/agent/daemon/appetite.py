"""How much more data a stage with no model needs before it can be calibrated."""

import asyncio

from cmr_agent.adapters.storage import Storage
from cmr_agent.agent.pipeline import Pipeline, Stage
from cmr_agent.agent.stage_summary import seconds_needed, stored_seconds

_RECOUNT_S = 60  # an import may have added to what is stored


class Appetite:
    def __init__(self, storage: Storage, pipeline: Pipeline) -> None:
        self._storage = storage
        self._pipeline = pipeline
        self._counted: dict[Stage, tuple[float, int]] = {}  # seconds stored, and the stage's slot count then

    def seconds_needed(self, stage: Stage) -> float:
        watch = stage.watch
        stored_s, slots_then = self._counted.get(stage, (0.0, 0))
        return seconds_needed(watch.spec, stored_s + float((watch.complete_slots - slots_then) * watch.spec.period))

    async def run(self) -> None:
        while True:
            counted = {}
            for name, stage in list(self._pipeline.stages.items()):
                if stage.monitor is None:
                    slots = stage.watch.complete_slots
                    counted[stage] = await asyncio.to_thread(stored_seconds, self._storage, name), slots
            self._counted = counted
            await asyncio.sleep(_RECOUNT_S)
