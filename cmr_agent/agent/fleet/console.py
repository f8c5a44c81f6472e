"""Every gateway of a shared database, as the HMI sees and commands them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import structlog

from cmr_agent.adapters.storage import Database, StorageError
from cmr_agent.adapters.storage.exchange import CommandState, Exchange, Order
from cmr_agent.agent.console import Traces
from cmr_agent.agent.fleet import silence
from cmr_agent.agent.ids import new_id
from cmr_agent.agent.operating import operate
from cmr_agent.config.schema import Config
from cmr_agent.domain.alarm_book import AlarmBook, Point
from cmr_agent.domain.alarms import Alarm, AlarmKind, JournalEntry, Priority
from cmr_agent.domain.commands import Acknowledge, Command, Judge, Shelve, Unshelve
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.status import GatewayStatus, StorageStatus
from cmr_agent.domain.time import Clock, Nanos, nanos

# The console's own row in the list of gateways, shown while it has an alarm. No gateway can have this name.
ITSELF = "(fleet)"
POLL_S = 1.0
_ANSWER_POLL_S = 0.1
_DATABASE_LOST = Point(AlarmKind.STORAGE)
_DATABASE_PATIENCE_S = 5.0

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class _Member:
    status: GatewayStatus  # its time is when it was heard, by this machine's clock
    beat: Nanos
    heard_at: float  # monotonic


class FleetConsole:
    """`told` gets the journal entries of the console's own alarms, on some thread, for notifications."""

    def __init__(
        self,
        config: Config,
        database: Database,
        told: Callable[[Sequence[JournalEntry]], None] = lambda _: None,
        clock: Clock = time.time_ns,
        answer_within_s: float = 10,
    ) -> None:
        self.fault: str | None = None
        self._config, self._exchange, self._told, self._clock = config, Exchange(database), told, clock
        self._answer_within_s = answer_within_s
        self._members: dict[str, _Member] = {}
        self._silences: dict[str, Alarm] = {}
        self._own = AlarmBook(ITSELF, new_id)
        self._started_at = clock()
        self._connected_since: float | None = None
        self._failing_since: float | None = None
        self._refreshing = asyncio.Lock()

    def gateways(self) -> list[GatewayStatus]:
        statuses = []
        for name, member in self._members.items():
            status = member.status
            if self._is_silent(member) or not status.running:
                status = silence.blinded(status)
            alarm = self._silences.get(name)
            statuses.append(replace(status, alarms=(*status.alarms, alarm)) if alarm else status)
        if self._own.alarms:
            storage = StorageStatus(ok=self.fault is None, detail=self.fault or "")
            own = GatewayStatus(ITSELF, self._clock(), self._started_at, True, {}, {}, self._own.alarms, (), storage)
            statuses.append(own)
        return statuses

    async def submit(self, gateway: str, command: Command, user: str) -> str:
        if gateway != ITSELF and gateway not in self._members:
            raise UserError(f"There is no gateway {gateway} in this database.")
        alarms = self._own.alarms if gateway == ITSELF else filter(None, [self._silences.get(gateway)])
        if isinstance(command, Acknowledge | Shelve | Unshelve | Judge):
            named = command.event_id if isinstance(command, Acknowledge) else command.alarm_id
            act = partial(operate, command, user, self._clock(), config=self._config)
            if gateway == ITSELF:
                return act(self._own)
            if any(named in (alarm.id, alarm.event_id) for alarm in alarms):
                outcome, entries = await asyncio.to_thread(silence.change, self._exchange, gateway, act)
                await asyncio.to_thread(self._told, entries)
                await self.refresh()
                return outcome
        if gateway == ITSELF:
            raise UserError("The fleet console has no stages of its own. Name a gateway.")
        return await self._relay(gateway, command, user)

    async def traces(self, gateway: str, stage: str, start: Nanos, end: Nanos) -> Traces | None:
        """The models are on the gateways."""
        return None

    async def run(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(POLL_S)

    async def refresh(self) -> None:
        async with self._refreshing:
            try:
                await asyncio.to_thread(self._listen)
                self.fault = self._failing_since = None
            except StorageError as error:
                if self.fault is None:
                    log.warning("storage fault", reason=str(error))
                self.fault, self._connected_since = str(error), None
                self._failing_since = self._failing_since or time.monotonic()
            lost = self._failing_since and time.monotonic() - self._failing_since >= self._patience_s()
            problem = f"No gateway can be seen. {self.fault}" if lost else None
            self._own.follow(_DATABASE_LOST, Priority.HIGH, problem, self._clock())
            self._own.expire(self._clock())
            if entries := self._own.drain():
                await asyncio.to_thread(self._told, entries)

    def _patience_s(self) -> float:
        return min(_DATABASE_PATIENCE_S, self._config.hmi.stale_after_s)

    def _is_silent(self, member: _Member) -> bool:
        return time.monotonic() - member.heard_at > self._config.hmi.stale_after_s

    def _listen(self) -> None:
        heard, known = self._exchange.heard(), self._members
        now, monotonic = self._clock(), time.monotonic()
        changed = [name for name, each in heard.items() if name not in known or known[name].beat != each.beat]
        members = dict(known)
        for name, status in self._exchange.statuses(changed).items():
            beat, silent_s = heard[name]
            status = replace(status or _unreadable(name), gateway=name, time=now - nanos(silent_s))
            members[name] = _Member(status, beat, monotonic - silent_s)
        self._members = {name: members[name] for name in sorted(heard) if name in members}
        self._connected_since = self._connected_since or monotonic
        self._review_silences(monotonic - self._connected_since, {name: each.silent_s for name, each in heard.items()})

    def _review_silences(self, connected_s: float, silent_s: dict[str, float]) -> None:
        now, limit_s = self._clock(), self._config.hmi.stale_after_s
        alarms = {alarm.gateway: alarm for alarm in self._exchange.silence_alarms()}
        entries: list[JournalEntry] = []
        for name in self._members.keys() | alarms.keys():
            alarm, member = alarms.get(name), self._members.get(name)
            active = bool(alarm and alarm.active)
            # When the database has been away, the gateways get their full time to find it again.
            silent = member is not None and silent_s[name] > limit_s and (active or connected_s > limit_s)
            if member is None or silent != active or (alarm and alarm.shelf and alarm.shelf.until <= now):
                entries += silence.change(self._exchange, name, partial(_review, member, silent, now))[1]
        if entries:
            self._told(entries)
            alarms = {alarm.gateway: alarm for alarm in self._exchange.silence_alarms()}
        self._silences = alarms

    async def _relay(self, gateway: str, command: Command, user: str) -> str:
        member, exchange, id = self._members[gateway], self._exchange, new_id()
        if self._is_silent(member) or not member.status.running:
            raise UserError(f"{self.fault or silence.reason(member.status) + '.'} The command was not sent.")
        await asyncio.to_thread(exchange.send, gateway, id, command, user)
        order = await self._answer(gateway, id)
        if order is None:
            if await asyncio.to_thread(exchange.move, gateway, id, [CommandState.QUEUED], CommandState.WITHDRAWN):
                raise UserError(f"{gateway} did not take the command in {self._answer_within_s:g} s. Nothing was done.")
            order = await self._answer(gateway, id)
        if order is None:
            raise UserError(f"{gateway} took the command but has not answered. Look whether it took effect.")
        if order.state is not CommandState.DONE:
            raise UserError(order.answer)
        await self.refresh()
        return order.answer or ""

    async def _answer(self, gateway: str, id: str) -> Order | None:
        deadline = time.monotonic() + self._answer_within_s
        while time.monotonic() < deadline:
            await asyncio.sleep(_ANSWER_POLL_S)
            with suppress(StorageError):
                order = await asyncio.to_thread(self._exchange.order, gateway, id)
                if order.state in (CommandState.DONE, CommandState.REFUSED):
                    return order
        return None


def _review(member: _Member | None, silent: bool, now: Nanos, book: AlarmBook) -> None:
    if member is None:
        book.close(lambda _: True, "The gateway was taken out of the fleet", None, now)
    else:
        book.follow(silence.SILENT, Priority.HIGH, silence.reason(member.status) if silent else None, now)
        book.expire(now)


def _unreadable(name: str) -> GatewayStatus:
    warning = f"{name} runs a newer cmr-agent, whose status this one cannot read. Upgrade the console."
    return GatewayStatus(name, 0, 0, False, {}, {}, (), warnings=(warning,))
