"""Commits records to the local journal, in order and off the event loop."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import structlog

from cmr_agent.adapters.storage import Storage
from cmr_agent.agent.daemon.worker import Worker
from cmr_agent.domain.alarm_book import AlarmBook
from cmr_agent.domain.alarms import JournalEntry
from cmr_agent.domain.records import Origin, Record, StageSamples
from cmr_agent.domain.samples import Frame, Quality

_SAMPLES_WAIT_S = 1.0
_MOST_SAMPLE_BYTES = 256 << 20  # waiting on a slow disk; later samples are dropped and counted

log = structlog.get_logger()


class Recorder:
    def __init__(self, storage: Storage, book: AlarmBook, targets: Callable[[JournalEntry], Iterable[str]]) -> None:
        self.worker = Worker("recording")
        self.dropped_samples = 0
        self._storage = storage
        self._book = book
        self._targets = targets
        self._records: list[Record] = []
        self._frames: dict[tuple[str, tuple[str, ...], object, Origin], list[Frame]] = {}
        self._sample_bytes = 0
        self._urgent = asyncio.Event()

    def add_samples(self, stage: str, frame: Frame, origin: Origin = Origin.LIVE) -> None:
        if frame.quality.min() == Quality.MISSING:
            return
        if self._sample_bytes > _MOST_SAMPLE_BYTES:
            self.dropped_samples += frame.values.size
            return
        self._sample_bytes += frame.values.nbytes
        self._frames.setdefault((stage, frame.tags, frame.period, origin), []).append(frame)

    def add(self, records: Iterable[Record] = ()) -> None:
        """Takes these, and whatever the alarm book has written down, for the next commit."""
        entries = self._book.drain()
        for entry in entries:
            report = log.warning if entry.announces else log.info
            alarm = entry.alarm and {"alarm": entry.alarm.id, "kind": str(entry.alarm.kind)}
            report(entry.text, action=str(entry.action), stage=entry.stage, user=entry.user, **(alarm or {}))
        self._records += [*records, *entries]
        if self._records:
            self._urgent.set()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        samples_due = loop.time()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(samples_due):
                    await self._urgent.wait()
            with_samples = loop.time() >= samples_due
            if with_samples:
                samples_due = loop.time() + _SAMPLES_WAIT_S
            await self.commit(with_samples=with_samples)

    async def commit(self, *, with_samples: bool = False) -> bool:
        """Whether everything added so far is durable."""
        self.add()
        self._urgent.clear()
        records, self._records = self._records, []
        if with_samples:
            frames, self._frames, self._sample_bytes = self._frames, {}, 0
            for (stage, _, _, origin), parts in frames.items():
                records += [StageSamples(stage, frame, origin) for frame in Frame.join(parts)]
        outages = (
            self._book.outages if any(isinstance(each, JournalEntry) and each.outage for each in records) else None
        )
        commit = partial(self._storage.journal.commit, records, outages=outages, notify=self._targets)
        return await self.worker.run(commit)
