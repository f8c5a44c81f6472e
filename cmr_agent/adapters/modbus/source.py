"""A Modbus connection as a source of batches, one for each poll."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping
from fractions import Fraction
from time import monotonic

import numpy as np
import structlog
from numpy.typing import NDArray

from cmr_agent.adapters.modbus.decoding import Decoder
from cmr_agent.adapters.modbus.frozen import FrozenCheck
from cmr_agent.adapters.modbus.link import Link, LinkError
from cmr_agent.adapters.modbus.unit import Backoff, Unit
from cmr_agent.adapters.source import Reading
from cmr_agent.config.modbus import BIT_TABLES, Endpoint, ModbusSettings
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.samples import Batch, Quality
from cmr_agent.domain.slots import slot_at, slot_time
from cmr_agent.domain.status import LinkState, SourceStatus
from cmr_agent.domain.time import SECOND, Clock, nanos

log = structlog.get_logger()

_POLLS_A_VALUE_STANDS = Fraction(5, 2)
_FASTEST_TCP, _FASTEST_RTU = Fraction(1, 100), Fraction(1, 10)
_SLOWEST_POLL = 10  # devices drop idle connections, and a dead one should show soon
_WARN_FOR_S = 60


def poll_period(settings: ModbusSettings, periods: Mapping[str, Fraction]) -> Fraction:
    """Unless it is set: the fastest period among the tags, or a multiple or whole part of it within sane bounds."""
    if settings.poll_s:
        return settings.poll_s
    needed = min((periods[tag] for tag in settings.tags if tag in periods), default=Fraction(1))
    floor = _FASTEST_TCP if Endpoint.parse(settings.endpoint).scheme == "tcp" else _FASTEST_RTU
    return needed * math.ceil(floor / needed) / math.ceil(needed / _SLOWEST_POLL)


class ModbusSource:
    def __init__(self, name: str, settings: ModbusSettings, periods: Mapping[str, Fraction], clock: Clock) -> None:
        self._name, self._settings, self._clock = name, settings, clock
        self.tags = tuple(settings.tags)
        self.period = poll_period(settings, periods)
        self._period_s = float(self.period)
        self.max_age = np.full(len(self.tags), nanos(self.period * _POLLS_A_VALUE_STANDS), np.int64)
        self._too_fast = [tag for tag in self.tags if periods.get(tag, self.period) < self.period]
        tags = list(settings.tags.values())
        rows_of_unit = defaultdict(list)
        for row, tag in enumerate(tags):
            rows_of_unit[tag.unit].append(row)
        self._units = [Unit(tags, rows, settings) for rows in rows_of_unit.values()]
        self._decoder = Decoder(tags)
        self._frozen = FrozenCheck(self.tags, tags, self._period_s)
        self._link: Link | None = None
        self._backoff = Backoff(0.25, 5.0)
        self._state, self._since, self._detail = LinkState.CONNECTING, clock(), ""
        self._fresh = np.zeros(len(tags), np.bool_)  # the tags that the latest poll read
        self._problems: dict[int, str] = {}
        self._quiet_until: dict[int, float] = {}
        self._samples = self._lost = self._connections = 0
        self._answered = False  # on the present connection
        self._overran_at = -math.inf

    @property
    def status(self) -> SourceStatus:
        return SourceStatus(
            protocol="modbus",
            endpoint=self._settings.endpoint,
            link=self._state,
            since=self._since,
            detail=self._detail,
            tag_problems={self.tags[row]: problem for row, problem in self._problems.items()},
            warnings=self._warnings(),
            samples=self._samples,
            lost_samples=self._lost,
            reconnects=max(self._connections - 1, 0),
        )

    async def batches(self) -> AsyncGenerator[Batch]:
        slot = slot_at(self._clock(), self.period)
        try:
            while True:
                previous, slot = slot, await self._next_slot(slot)
                if slot > previous + 1 and self._state is LinkState.CONNECTED:
                    self._lost += (slot - previous - 1) * len(self.tags)
                    self._overran_at = monotonic()
                yield await self._poll(slot, slot - previous)
        finally:
            self._disconnect()

    async def probe(self) -> list[Reading]:
        fresh = self._fresh = np.zeros(len(self.tags), np.bool_)
        try:
            link = self._link = await Link(self._settings).open()
            await self._read_every_unit(link, fresh)  # the first round also finds the holes
            started, fresh[:] = monotonic(), False
            await self._read_every_unit(link, fresh, only_working=True)
            took_s = monotonic() - started
        except LinkError as error:
            raise UserError(f"sources.{self._name}: {error}.") from None
        finally:
            self._disconnect()
        if all(unit.silent for unit in self._units):
            raise UserError(f"sources.{self._name}: {self._silence()}.")
        values, quality, problems = self._judge(fresh)
        rate_hz = 1 / max(self._period_s, took_s)
        return [
            Reading(
                tag,
                None if row in problems else float(values[row]),
                Quality(quality[row]),
                problems.get(row, ""),
                rate_hz=rate_hz if fresh[row] else None,
            )
            for row, tag in enumerate(self.tags)
        ]

    def under_every_order(self) -> dict[str, tuple[str, dict[str, float]]]:
        """For each register that was last read: its raw words, and its value under each byte order."""
        return {
            tag: (self._decoder.words(row), self._decoder.under_every_order(row))
            for row, tag in enumerate(self.tags)
            if self._fresh[row] and self._settings.tags[tag].table not in BIT_TABLES
        }

    async def _read_every_unit(self, link: Link, fresh: NDArray[np.bool_], only_working: bool = False) -> None:
        for unit in self._units:
            if not (only_working and unit.problem):
                await unit.poll(link, self._decoder.raw, fresh, math.inf)

    async def _next_slot(self, slot: int) -> int:
        if self._problems:
            await asyncio.sleep(0)  # a poll that asks nothing never yields to the loop
        due = slot_time(slot + 1, self.period)
        while (now := self._clock()) < due:
            await asyncio.sleep((due - now) / SECOND)
        return slot_at(now, self.period)

    async def _poll(self, slot: int, elapsed_slots: int) -> Batch:
        fresh = self._fresh = np.zeros(len(self.tags), np.bool_)
        if self._backoff.due:
            try:
                await self._read_due_units(await self._connected(), fresh)
            except LinkError as error:
                self._lose_link(str(error))
        values, quality, problems = self._judge(fresh)
        problems |= self._frozen.apply(values, quality, elapsed_slots * self._period_s)
        rows, read = np.arange(len(fresh), dtype=np.int32), int(np.count_nonzero(fresh))
        self._note(problems, read)
        if problems or read < len(fresh):
            values[quality >= Quality.BAD] = np.nan
            # A tag that merely missed this poll gets no sample, so that its last value stands.
            kept = quality != Quality.MISSING
            rows, values, quality = rows[kept], values[kept], quality[kept]
        times = np.full(len(rows), slot_time(slot, self.period), np.int64)
        return Batch(rows, times, values, quality, complete_until=slot_time(slot + 1, self.period) - 1)

    async def _connected(self) -> Link:
        if self._link is None or self._link.fault:
            self._link, self._answered = await Link(self._settings).open(), False
        return self._link

    async def _read_due_units(self, link: Link, fresh: NDArray[np.bool_]) -> None:
        """The working units first, then one failing unit at most, because each may cost a timeout."""
        deadline = monotonic() + max(self._period_s / 2, self._settings.reply_timeout_s / 2)
        working = [unit for unit in self._units if not unit.backoff.lasting]
        all_silent = all(unit.silent for unit in self._units)  # then the link's own back-off sets the pace
        due = [unit for unit in self._units if unit.backoff.lasting and (all_silent or unit.backoff.due)]
        working.sort(key=lambda unit: unit.backoff.failures)
        for unit in working + sorted(due, key=lambda unit: unit.backoff.retry_at)[:1]:
            await unit.poll(link, self._decoder.raw, fresh, deadline)
            if not unit.silent:
                self._hear_answer()
        if all(unit.silent and unit.backoff.lasting for unit in self._units):
            raise LinkError(self._silence())

    def _judge(self, fresh: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.uint8], dict[int, str]]:
        values, valid = self._decoder.decode()
        if np.count_nonzero(fresh & valid) == len(fresh):
            return values, np.zeros(len(fresh), np.uint8), {}
        problems = {row: self._decoder.why_invalid(row, values[row]) for row in np.flatnonzero(fresh & ~valid).tolist()}
        for unit in self._units:
            for block in unit.refused:
                problems |= dict.fromkeys(block.rows.tolist(), block.refusal)
            if unit.problem and (unit.backoff.lasting or not self._samples):
                problems |= dict.fromkeys(unit.rows[~fresh[unit.rows]].tolist(), unit.problem)
        if self._state is LinkState.LOST and self._backoff.lasting:
            problems |= dict.fromkeys(np.flatnonzero(~fresh).tolist(), self._detail)
        quality = np.where(fresh, np.uint8(Quality.GOOD), np.uint8(Quality.MISSING))
        quality[list(problems)] = Quality.BAD
        return values, quality, problems

    def _note(self, problems: dict[int, str], samples: int) -> None:
        if problems and self._state is LinkState.CONNECTED:
            self._log_new(problems)
        self._problems = problems
        self._samples += samples
        self._lost += len(self.tags) - samples

    def _log_new(self, problems: dict[int, str]) -> None:
        """A tag that keeps coming and going is logged only now and then."""
        now = monotonic()
        if new := [row for row in problems if row not in self._problems and self._quiet_until.get(row, 0) <= now]:
            self._quiet_until |= dict.fromkeys(new, now + _WARN_FOR_S)
            tags = [self.tags[row] for row in new[:10]]
            log.warning("tags give no value", source=self._name, tags=tags, count=len(new), reason=problems[new[0]])

    def _hear_answer(self) -> None:
        self._connections += not self._answered
        self._answered = True
        self._backoff.reset()
        self._change(LinkState.CONNECTED, "")

    def _lose_link(self, why: str) -> None:
        self._disconnect()
        self._backoff.failed()
        self._change(LinkState.LOST, why)

    def _change(self, state: LinkState, detail: str) -> None:
        if state is not self._state:
            self._state, self._since = state, self._clock()
            if detail:
                log.warning("link lost", source=self._name, reason=detail)
            else:
                log.info("connected", source=self._name, endpoint=self._settings.endpoint)
        self._detail = detail

    def _disconnect(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def _silence(self) -> str:
        units = ", ".join(str(unit.number) for unit in self._units)
        return (
            f"{self._settings.endpoint} is open, but unit {units} gives no answer within "
            f"{self._settings.reply_timeout_s:g} s. Check unit, reply_timeout_s and that the device is running"
        )

    def _warnings(self) -> tuple[str, ...]:
        every = f"every {self._period_s:g} s"
        warnings = []
        if self._too_fast:
            warnings.append(f"{self._too_fast[0]} is polled {every}, which is slower than its stage; see poll_s")
        if monotonic() - self._overran_at < _WARN_FOR_S:
            warnings.append(f"polls were missed in the last minute: the tags could not all be read {every}")
        return tuple(warnings)
