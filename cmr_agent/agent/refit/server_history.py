"""A stage's frames, read from the history that its OPC UA server keeps."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace

import numpy as np

from cmr_agent.config.opcua import OpcUaSettings
from cmr_agent.config.schema import Config
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.grid import frames_of
from cmr_agent.domain.samples import Batch, Frame
from cmr_agent.domain.time import NEVER, Nanos
lazy from cmr_agent.adapters.opcua.history import read_history


def server_frames(config: Config, stage: str, start: Nanos, end: Nanos) -> Iterator[Frame]:
    spec = config.spec(stage)
    name, settings = _server_of(config, stage)
    rows = np.array([spec.tags.index(tag) if tag in spec.tags else -1 for tag in settings.tags], np.int32)
    periods, max_age = dict.fromkeys(spec.tags, spec.period), np.full(len(spec.tags), NEVER)
    batches = read_history(name, settings, periods, config.state_dir, start, end, effects=spec.effects)
    next_slot = 0
    with asyncio.Runner() as runner:
        try:
            while (batch := runner.run(_next(batches))) is not None:
                for frame in frames_of(replace(batch, tag=rows[batch.tag]), spec.tags, spec.period, max_age):
                    if len(fresh := frame.between(next_slot, frame.end_slot)):  # slices share their edges
                        next_slot = fresh.end_slot
                        yield fresh
        finally:
            runner.run(batches.aclose())


async def _next(batches: AsyncIterator[Batch]) -> Batch | None:
    return await anext(batches, None)


def _server_of(config: Config, stage: str) -> tuple[str, OpcUaSettings]:
    tags = config.spec(stage).tags
    for name, settings in config.sources.items():
        if isinstance(settings, OpcUaSettings) and all(tag in settings.tags for tag in tags):
            return name, settings
    raise UserError(
        f"--history needs every tag of stage {stage} to be on one OPC UA source. "
        "Otherwise export the tags from the historian, and pass the file with --from."
    )
