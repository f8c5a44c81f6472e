"""A gateway's side of the fleet: it publishes its status, and takes the commands that consoles leave for it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import structlog

from cmr_agent.adapters.storage import Storage, StorageError
from cmr_agent.adapters.storage.exchange import CommandState, Exchange, Order
from cmr_agent.agent.daemon.worker import Worker
from cmr_agent.agent.ids import new_id
from cmr_agent.domain.commands import Command
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.status import GatewayStatus

POLL_S = 1.0
PUBLISH_S = 2.0
_FAREWELL_S = 2.0
_RIVAL_SHOWN_S = 60.0
_HANDLED, _MOST_HANDLED = "fleet.handled", 100
_INTERRUPTED = "The gateway was interrupted while it handled this. Look whether it took effect before you repeat it."
_UNKNOWN = "This gateway's cmr-agent is too old for that command. Upgrade it."

Submit = Callable[[Command, str], Awaitable[str]]

log = structlog.get_logger()


async def serve(storage: Storage, status: Callable[[], GatewayStatus], submit: Submit) -> None:
    """Until cancelled. A database that is down is waited for; the storage status shows it."""
    with closing(Worker("fleet")) as worker:
        link = _Link(storage, status, submit, worker)
        try:
            while True:
                with suppress(StorageError):
                    await link.exchange_once()
                await asyncio.sleep(POLL_S)
        finally:
            with suppress(StorageError, TimeoutError):
                await asyncio.wait_for(link.publish(running=False), _FAREWELL_S)


class _Link:
    def __init__(self, storage: Storage, status: Callable[[], GatewayStatus], submit: Submit, worker: Worker) -> None:
        self._gateway, self._journal = storage.gateway, storage.journal
        self._exchange = Exchange(storage.database)
        self._status, self._submit, self._worker = status, submit, worker
        self._now = asyncio.get_running_loop().time
        self._instance = new_id()
        self._published_at: float | None = None
        self._rival_until = 0.0

    async def exchange_once(self) -> None:
        if self._published_at is None or self._now() - self._published_at >= PUBLISH_S - POLL_S / 2:
            await self.publish()
        for order in await self._call(self._exchange.unanswered, self._gateway):
            await self._handle(order)

    async def publish(self, running: bool = True) -> None:
        status = replace(self._status(), running=running)
        if self._now() < self._rival_until:
            status = replace(status, warnings=(*status.warnings, self._rival_warning()))
        before = await self._call(self._exchange.publish, status, self._instance)
        if self._published_at is not None and before not in (None, self._instance):
            if self._now() >= self._rival_until:
                log.error(self._rival_warning())
            self._rival_until = self._now() + _RIVAL_SHOWN_S
        self._published_at = self._now()

    async def _handle(self, order: Order) -> None:
        """At most once: the outcome is noted locally, so a lost answer is sent again and the command is not."""
        move = partial(self._call, self._exchange.move, self._gateway, order.id)
        handled = await self._call(self._journal.get, _HANDLED) or {}
        if order.id not in handled and order.state is CommandState.QUEUED:
            if not await move([CommandState.QUEUED], CommandState.TAKEN):
                return
            handled[order.id] = await self._outcome(order)
            with suppress(StorageError):
                await self._call(self._journal.put, _HANDLED, dict(list(handled.items())[-_MOST_HANDLED:]))
            await self.publish()  # the sender must see the effect together with the answer
        state, text = handled.get(order.id, (CommandState.REFUSED, _INTERRUPTED))
        await move([CommandState.QUEUED, CommandState.TAKEN], CommandState(state), text)

    async def _outcome(self, order: Order) -> tuple[CommandState, str]:
        if order.command is None:
            return CommandState.REFUSED, _UNKNOWN
        try:
            return CommandState.DONE, await self._submit(order.command, order.user)
        except UserError as refusal:
            return CommandState.REFUSED, str(refusal)

    async def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return await self._worker.run(partial(function, *arguments))

    def _rival_warning(self) -> str:
        return f"Two gateways use the name {self._gateway}, and their records mix. Give each its own `gateway`."
