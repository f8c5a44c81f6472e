"""Delivers notifications from the durable outbox. A delivery is struck off only once it has succeeded."""

import asyncio
from contextlib import suppress
from itertools import groupby
from operator import attrgetter

import structlog

from cmr_agent.adapters.notifier import Notifier
from cmr_agent.adapters.storage import Storage, StorageError
from cmr_agent.adapters.storage.outbox import Delivery
from cmr_agent.config.schema import Config
from cmr_agent.domain.alarms import JournalEntry
from cmr_agent.domain.time import Clock, nanos

_POLL_S = 0.5
_LONGEST_PAUSE_S = 300
_MOST_AT_ONCE = 500

log = structlog.get_logger()


def build_notifiers(config: Config) -> dict[str, Notifier]:
    return {name: Notifier(name, settings) for name, settings in config.notify.items()}


class Courier:
    def __init__(self, storage: Storage, clock: Clock, notifiers: dict[str, Notifier]) -> None:
        self.notifiers = notifiers
        self.pending = 0
        self.failing: set[str] = set()
        self._outbox = storage.journal.outbox
        self._clock = clock
        self._kept: set[str] | None = None
        self._sending: dict[str, asyncio.Task[None]] = {}

    def targets(self, entry: JournalEntry) -> list[str]:
        return [name for name, notifier in self.notifiers.items() if notifier.settings.wants(entry)]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as senders:
            while True:
                self._sending = {name: task for name, task in self._sending.items() if not task.done()}
                idle = self.notifiers.keys() - self._sending
                due = await asyncio.to_thread(self._due) if self.notifiers or self._kept != set() else []
                # Each target has its own thread, so a dead mail server does not hold up the webhook.
                for name, deliveries in groupby(sorted(due, key=attrgetter("target")), attrgetter("target")):
                    if name in idle and (notifier := self.notifiers.get(name)):
                        self._sending[name] = senders.create_task(self._send(name, notifier, list(deliveries)))
                await asyncio.sleep(_POLL_S)

    def _due(self) -> list[Delivery]:
        try:
            if self._kept != (names := set(self.notifiers)):
                self._outbox.keep_targets(names)
                self._kept, self.failing = names, self.failing & names
            self.pending = self._outbox.pending()
            return self._outbox.due(self._clock(), _MOST_AT_ONCE)
        except StorageError:  # shown by the storage status
            return []

    async def _send(self, name: str, notifier: Notifier, deliveries: list[Delivery]) -> None:
        with suppress(StorageError):
            for position, delivery in enumerate(deliveries):
                if not await asyncio.to_thread(notifier.send, delivery.entry):
                    await self._pause(name, deliveries[position:])
                    return
                await asyncio.to_thread(self._outbox.delivered, delivery.id)
                self.failing -= {name}

    async def _pause(self, name: str, deliveries: list[Delivery]) -> None:
        pause = min(2 ** min(deliveries[0].attempts, 16), _LONGEST_PAUSE_S)
        log.warning("notification failed", target=name, retry_in_s=pause)
        self.failing |= {name}
        until = self._clock() + nanos(pause)
        for delivery in deliveries:
            await asyncio.to_thread(self._outbox.postpone, delivery.id, until)
        await asyncio.sleep(pause)  # so that a later message cannot overtake these
