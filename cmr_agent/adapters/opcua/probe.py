"""Reads every tag as the daemon would, for a moment, to show what it would get."""

import asyncio
from contextlib import aclosing
from pathlib import Path

import numpy as np

from cmr_agent.adapters.opcua.feed import Feed
from cmr_agent.adapters.opcua.items import Item
from cmr_agent.adapters.opcua.nodes import KnownNamespaces
from cmr_agent.adapters.opcua.session import connected
from cmr_agent.adapters.opcua.stamps import load_loops
from cmr_agent.adapters.opcua.timeline import Timeline
from cmr_agent.adapters.source import Reading
from cmr_agent.config.opcua import OpcUaSettings
from cmr_agent.domain.samples import Batch, Quality
from cmr_agent.domain.time import SECOND, Clock, nanos, spoken

_WATCH = 5 * SECOND // 2  # long enough for two changes at 1 Hz


async def probe(
    settings: OpcUaSettings, items: list[Item], known: KnownNamespaces, state_dir: Path, clock: Clock
) -> list[Reading]:
    await asyncio.to_thread(load_loops)
    timeline, batches = Timeline(settings, items), []
    async with connected(settings, state_dir, clock) as session:
        feed = Feed(session, items, known)
        await feed.subscribe(range(len(items)))
        units = await feed.units(feed.nodes)
        timeline.adopt(feed.subscriptions)
        timeline.begin(start := clock())
        awaited = {handle for handle in feed.nodes if handle < len(settings.tags)}
        async with aclosing(feed.subscriptions.cycles()) as cycles:
            async for cycle in cycles:
                batches.append(timeline.batch(cycle, session.clock.offset))
                awaited -= set(np.unique(batches[-1].tag).tolist())
                if cycle.published - start > (nanos(settings.timeout_s) if awaited else _WATCH):
                    break
    samples = Batch.concatenate(batches)
    samples = samples.take(np.argsort(samples.tag, kind="stable"))
    bounds = np.searchsorted(samples.tag, np.arange(len(settings.tags) + 1))
    problems, skews = feed.by_tag(timeline.problems() | feed.refused), timeline.skews()
    readings = []
    for handle, name in enumerate(settings.tags):
        own = samples.take(np.arange(bounds[handle], bounds[handle + 1]))
        quality = Quality(own.quality[-1]) if len(own) else Quality.MISSING
        changes = own.time[own.time > start + 1]
        span = int(changes[-1] - changes[0]) if len(changes) else 0
        readings.append(
            Reading(
                tag=name,
                value=float(own.value[-1]) if quality < Quality.BAD else None,
                quality=quality,
                problem=problems.get(name, "" if len(own) else "no value arrived"),
                unit=units.get(name, ""),
                rate_hz=(len(changes) - 1) * SECOND / span if span else None,
                clock_offset_s=(session.clock.offset + skews.get(handle, 0)) / SECOND if len(own) else None,
                notes=(*_terms(feed, handle, items[handle]), *(session.warnings if handle == 0 else ())),
            )
        )
    return readings


def _terms(feed: Feed, handle: int, item: Item) -> list[str]:
    """What the server granted, where that is not what was asked."""
    if not (granted := feed.subscriptions.granted.get(handle)):
        return []
    notes = []
    if (sampling_s := granted.RevisedSamplingInterval / 1000) > item.sampling_s * 1.01:
        asked = spoken(item.sampling_s) if item.sampling_s else "every change"
        notes.append(f"the server samples every {spoken(sampling_s)} (asked: {asked})")
    if granted.RevisedQueueSize < item.queue:
        notes.append(f"the server queues {granted.RevisedQueueSize} values (asked: {item.queue})")
    return notes
