"""Reads a server's stored history as batches: after an outage, or as the healthy period for a model."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from asyncua import ua
from numpy.typing import NDArray

from cmr_agent.adapters.opcua import nodes, services
from cmr_agent.adapters.opcua.decode import NO_TIME, Values, load_decoder
from cmr_agent.adapters.opcua.errors import status_text
from cmr_agent.adapters.opcua.items import Item, plan_items
from cmr_agent.adapters.opcua.session import Session, connected
from cmr_agent.adapters.opcua.transport import BadReply
from cmr_agent.config.opcua import OpcUaSettings
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.samples import Batch, Quality
from cmr_agent.domain.time import NEVER, SECOND, Nanos, nanos, to_datetime

_SAMPLES_PER_SLICE = 200_000
_MOST_PER_SLICE = 20 * _SAMPLES_PER_SLICE
_SILENT_PERIODS = 10
_LEAST_SILENCE = 10 * SECOND
_RESOLUTION = 1000  # of the times in a request


class History:
    """The stored values of some items. One whose history cannot be read is MISSING, and is listed in `failed`."""

    def __init__(
        self,
        session: Session,
        items: Sequence[Item],
        wanted: Mapping[int, ua.NodeId],
        skews: Mapping[int, Nanos],
        moving: Collection[int],
    ) -> None:
        """Where all the `moving` items are silent the server was not recording, and nothing is held."""
        self.failed: dict[int, int] = {}  # status codes by handle
        self._session = session
        self._items = items
        self._nodes = dict(wanted)
        self._offset = session.clock.offset
        self._skews = skews
        self._moving = list(moving)
        self._period = nanos(min((items[handle].period for handle in moving), default=Fraction(1)))
        self._silence = max(_SILENT_PERIODS * self._period, _LEAST_SILENCE) if moving else NEVER
        self._standing = Batch.missing(list(wanted), 0)
        self._moved: Nanos = 0
        self._silent = False

    async def batches(self, start: Nanos, end: Nanos) -> AsyncGenerator[Batch]:
        """Slices in order, each starting with every item's value in force. None, if the server keeps none."""
        before = await self._read(list(self._nodes), None, start)
        if len(self.failed) == len(self._nodes):
            return
        self._standing = _latest(Batch.concatenate([self._standing, before]))
        self._moved = int(self._standing.time[np.isin(self._standing.tag, self._moving)].max(initial=0))
        self._silent = start - self._moved > self._silence
        rate = sum(1 / float(self._items[handle].period) for handle in self._nodes)
        while start < end:
            in_force = Batch.missing(list(self._nodes), start) if self._silent else _at(self._standing, start)
            until = min(start + max(nanos(_SAMPLES_PER_SLICE / rate), SECOND), end)
            failed_before = set(self.failed)
            stored = await self._read([handle for handle in self._nodes if handle not in self.failed], start, until)
            ended = Batch.missing(list(self.failed.keys() - failed_before), start + 1)
            samples = self._with_silences(Batch.concatenate([ended, stored]), start, until)
            yield replace(Batch.concatenate([in_force, samples]), complete_until=until, backfill=True)
            start = until

    def _with_silences(self, stored: Batch, start: Nanos, until: Nanos) -> Batch:
        """Ends every value where a silence begins, and takes them up again where it ends."""
        stored = stored.take(np.argsort(stored.time, kind="stable"))
        moves = np.concatenate([[self._moved], stored.time[np.isin(stored.tag, self._moving)], [until]])
        parts, done = [], 0
        for at in np.flatnonzero(np.diff(moves) > self._silence).tolist():
            if not self._silent:
                begins = max(int(moves[at]) + self._period, start + 1)
                passed = stored.take(np.arange(done, done := int(np.searchsorted(stored.time, begins))))
                self._standing = _latest(Batch.concatenate([self._standing, passed]))
                parts += [passed, Batch.missing(list(self._nodes), begins)]
            ends = int(moves[at + 1])
            self._silent = at == len(moves) - 2
            unseen = stored.take(np.arange(done, done := int(np.searchsorted(stored.time, ends, "right"))))
            self._standing = _latest(Batch.concatenate([self._standing, unseen]))
            if not self._silent:
                parts.append(_at(self._standing, ends))
        rest = stored.take(np.arange(done, len(stored)))
        self._standing, self._moved = _latest(Batch.concatenate([self._standing, rest])), int(moves[-2])
        return Batch.concatenate([*parts, rest])

    async def _read(self, handles: list[int], start: Nanos | None, end: Nanos) -> Batch:
        """The values after `start` up to `end`; with no start, the last one up to `end`."""
        by_skew: dict[Nanos, list[int]] = {}
        for handle in handles:
            by_skew.setdefault(round(self._skews.get(handle, 0) / SECOND) * SECOND, []).append(handle)
        parts = [Batch.missing([], 0)]
        for skew, group in by_skew.items():
            margin = SECOND if any(handle in self._skews for handle in group) else _RESOLUTION
            shift = self._offset + skew
            details = ua.ReadRawModifiedDetails(
                IsReadModified=False,
                StartTime=ua.get_win_epoch() if start is None else to_datetime(start + shift - margin),
                EndTime=to_datetime(end + shift + (_RESOLUTION if start is None else margin)),
                NumValuesPerNode=1 if start is None else 0,
                ReturnBounds=False,
            )

            async def call(part: Sequence[int], details: ua.ReadRawModifiedDetails = details) -> list[Batch]:
                return await self._read_part(details, part)

            parts += await services.in_parts(self._session, services.HISTORY_LIMIT, group, call)
        found = Batch.concatenate(parts)
        if start is None:
            return found.take(np.flatnonzero(found.time <= end + SECOND))
        return found.take(np.flatnonzero((found.time > start) & (found.time <= end)))

    async def _read_part(self, details: ua.ReadRawModifiedDetails, handles: Sequence[int]) -> list[Batch]:
        pages: dict[int, list[Values]] = {handle: [] for handle in handles}
        unfinished = dict.fromkeys(handles, b"")
        release, budget, crowded = False, _MOST_PER_SLICE, False
        while unfinished:
            results = await self._request(details, unfinished, release)
            if release:
                break
            asked, unfinished = list(unfinished), {}
            for handle, (status, continuation, values) in zip(asked, results, strict=True):
                if status.value == ua.StatusCodes.BadNoContinuationPoints and len(handles) > 1:
                    crowded = True
                elif status.is_bad() and status.value != ua.StatusCodes.BadNoData:
                    self.failed[handle] = int(status.value)
                pages[handle].append(values)
                budget -= len(values.records) + 100
                if continuation:
                    unfinished[handle] = continuation
            if budget < 0:
                raise BadReply(f"over {_MOST_PER_SLICE} stored values where the periods call for {_SAMPLES_PER_SLICE}")
            release = crowded or details.NumValuesPerNode == 1
        if crowded:
            raise ua.uaerrors.BadNoContinuationPoints
        return [self._samples(handle, [] if handle in self.failed else pages[handle]) for handle in handles]

    async def _request(
        self, details: ua.ReadRawModifiedDetails, continuations: dict[int, bytes], release: bool
    ) -> list[tuple[ua.StatusCode, bytes, Values]]:
        wanted = [
            ua.HistoryReadValueId(
                NodeId=self._nodes[handle],
                IndexRange=services.value_id(self._nodes[handle], element=self._items[handle].tag.element).IndexRange,
                ContinuationPoint=continuation or None,
            )
            for handle, continuation in continuations.items()
        ]
        parameters = ua.HistoryReadParameters(details, ua.TimestampsToReturn.Source, release, wanted)
        try:
            return (await self._session.call(ua.HistoryReadRequest(Parameters=parameters))).histories()
        except ua.UaStatusCodeError as error:
            if error.code in services.TOO_MUCH and len(wanted) > 1:
                raise
            return [(ua.StatusCode(error.code), b"", Values.join([]))] * len(wanted)

    def _samples(self, handle: int, pages: list[Values]) -> Batch:
        values = Values.join(pages)
        for row in values.arrays:
            values.pick(row, self._items[handle].tag.element)
        records = values.records
        stamps = np.where(records["source"] == NO_TIME, records["server"], records["source"])
        order = np.argsort(stamps, kind="stable")
        quality = qualities(records["status"], records["value"])
        return Batch(
            np.full(len(records), handle, np.int32),
            stamps - self._offset - self._skews.get(handle, 0),
            np.where(quality < Quality.BAD, records["value"], np.nan),
            quality,
        ).take(order[stamps[order] != NO_TIME])


def qualities(status: NDArray[np.uint32], values: NDArray[np.float64]) -> NDArray[np.uint8]:
    by_severity = np.array([Quality.GOOD, Quality.UNCERTAIN, Quality.BAD, Quality.BAD], np.uint8)
    return np.where(np.isfinite(values), by_severity[status >> 30], np.uint8(Quality.BAD))


def _latest(batch: Batch) -> Batch:
    """Each tag's last sample."""
    return batch.take(len(batch) - 1 - np.unique(batch.tag[::-1], return_index=True)[1])


def _at(batch: Batch, time: Nanos) -> Batch:
    return replace(batch, time=np.full(len(batch), time, np.int64))


async def read_history(
    name: str,
    settings: OpcUaSettings,
    periods: Mapping[str, Fraction],
    state_dir: Path,
    start: Nanos,
    end: Nanos,
    effects: Collection[str] = (),
) -> AsyncGenerator[Batch]:
    """The history of this source's tags that are in `periods`, indexed as in `settings.tags`.

    A stretch in which none of the `effects` has a value stored is a gap.
    """
    items, names = plan_items(settings, periods), list(settings.tags)
    texts = {handle: items[handle].tag.node for handle, tag in enumerate(names) if tag in periods}
    await asyncio.to_thread(load_decoder)
    async with connected(settings, state_dir) as session:
        uris = await nodes.namespaces(session)
        known = nodes.KnownNamespaces(state_dir, name, settings.endpoint)
        found = known.check(await nodes.resolve(session, texts.values(), uris), uris)
        wanted = {}
        for handle, text in texts.items():
            node = "blocks of samples are read live only" if items[handle].in_blocks else found[text]
            if isinstance(node, str):
                raise UserError(f"Cannot read the history of {names[handle]}: {node}.")
            wanted[handle] = node
        history = History(session, items, wanted, {}, [handle for handle in wanted if names[handle] in effects])
        async for batch in history.batches(start, min(end, session.clock.now())):
            if history.failed:
                break
            yield batch
        for handle, code in history.failed.items():
            raise UserError(
                f"{settings.endpoint} gives no history for {names[handle]}: {status_text(code)}. "
                "Enable history for it on the server, or calibrate on recorded or imported data."
            )
