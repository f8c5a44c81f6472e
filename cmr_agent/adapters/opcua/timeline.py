"""Turns a subscription's cycles into batches, and keeps the promise that `complete_until` makes."""

from dataclasses import replace

import numpy as np
from asyncua import ua

from cmr_agent.adapters.opcua.blocks import Blocks
from cmr_agent.adapters.opcua.decode import LAST_NUMBER, MATRIX, SCALAR
from cmr_agent.adapters.opcua.errors import status_text
from cmr_agent.adapters.opcua.items import Item
from cmr_agent.adapters.opcua.stamps import STATE, align, place
from cmr_agent.adapters.opcua.subscriptions import Cycle, Subscriptions
from cmr_agent.adapters.opcua.transport import BadReply
from cmr_agent.config.opcua import OpcUaSettings
from cmr_agent.domain.samples import Batch, Quality
from cmr_agent.domain.slots import slot_time
from cmr_agent.domain.time import SECOND, Nanos, nanos

_LEAST_SLACK = SECOND // 10
_LEAST_DRIFT_LIMIT = SECOND // 2
_GONE = (ua.StatusCodes.BadNodeIdUnknown, ua.StatusCodes.BadNodeIdInvalid)


class Timeline:
    """Lasts as long as its source. Each new subscription calls `begin`, and its loss `end`."""

    def __init__(self, settings: OpcUaSettings, items: list[Item]) -> None:
        self.vouched: Nanos = 0
        self.samples = 0
        self.lost = 0
        self._settings = settings
        self._items = items
        self._tags = len(settings.tags)
        self._has_elements = any(item.tag.element is not None for item in items)
        self._state = np.zeros(len(items), STATE)
        self._state["period"] = [slot_time(1, item.period) for item in items]
        self._state["in_blocks"] = [item.in_blocks for item in items]
        self._state["lead"] = [float(item.period * SECOND) if item.tag.stamp == "first" else 0 for item in items]
        self._allowance = self._slack = self._floor = self._published = 0
        self._outage: tuple[Nanos, Nanos] | None = None
        self._blocks = self._new_blocks()

    def begin(self, connected: Nanos) -> None:
        self._floor = max(connected, self.vouched)
        self._outage = (self.vouched, self._floor) if self.vouched else None
        self._blocks = self._new_blocks()
        self._state["seen"] = False

    def expect_first_values(self, handles: list[int]) -> None:
        """Their timestamps may be of any age, and say nothing of a clock."""
        self._state["seen"][handles] = False

    def adopt(self, subscriptions: Subscriptions) -> None:
        """Takes note of what the server has granted."""
        granted = subscriptions.granted
        self._state["queue"][list(granted)] = [
            min(max(each.RevisedQueueSize, 1), 2**31 - 1) for each in granted.values()
        ]
        # A value can wait a whole sampling interval before the server notices it.
        sampling_s = max((each.RevisedSamplingInterval / 1000 for each in granted.values()), default=0)
        self._allowance = nanos(self._settings.lateness_s + min(max(sampling_s, 0), self._settings.timeout_s / 4))
        self._slack = max(nanos(2 * subscriptions.interval_s), _LEAST_SLACK)

    def batch(self, cycle: Cycle, offset: Nanos) -> Batch:
        records = cycle.values.records
        if len(records) and records["handle"].max() >= len(self._items):
            raise BadReply("a value for an item that we did not ask for")
        if self._has_elements:
            for row in cycle.values.arrays:
                cycle.values.pick(row, self._items[records["handle"][row]].tag.element)
        floor, self._published = self._floor, cycle.published
        stamps = align(records, self._state, offset, floor, cycle.published, self._slack)
        tags, times, values, qualities, lost = place(records, stamps, self._state, floor, cycle.previous)
        batch = Batch(tags, times, values, qualities)
        complete = cycle.complete - self._allowance
        if self._blocks:
            rows = self._state["in_blocks"][records["handle"]].nonzero()[0]
            samples = self._blocks.take(cycle.values, rows, stamps, floor)
            batch = Batch.concatenate([batch, samples]) if len(batch) else samples
            complete = min(complete, self._blocks.delivered_until(cycle.published))
            lost, self._blocks.lost = lost + self._blocks.lost, 0
        self.samples += len(batch)
        self.lost += lost
        # Nothing is vouched for from before the connect: a stage must not take that time as seen.
        if complete > floor:
            self.vouched = self._floor = complete
        return replace(batch, complete_until=self.vouched)

    def end(self) -> Batch:
        """Ends every single value at the last time that is vouched for. Blocks end by their age."""
        state = self._state
        tags = np.flatnonzero(~state["in_blocks"] & state["seen"])
        state["time"][tags] = np.maximum(state["time"][tags], self.vouched) + 1
        state["seen"] = False
        return replace(Batch.missing(tags.tolist(), 0, self.vouched), time=state["time"][tags])

    def take_outage(self) -> tuple[Nanos, Nanos] | None:
        """The stretch between the last subscription and this one, once. Its samples count as lost."""
        outage, self._outage = self._outage, None
        if outage:
            self.lost += int(((outage[1] - outage[0]) // self._state["period"][: self._tags]).sum())
        return outage

    def gone(self) -> list[int]:
        """The items whose node has been deleted, as when a controller is given a new program."""
        state = self._state
        return [int(each) for each in np.flatnonzero(state["seen"] & np.isin(state["status"] & 0xFFFF0000, _GONE))]

    def skews(self) -> dict[int, Nanos]:
        """The tags that are stamped by another clock than the server's."""
        skew = self._state["skew"][: self._tags]
        return {int(handle): int(skew[handle]) for handle in np.flatnonzero(skew)}

    def typical_skew(self) -> Nanos:
        known = self._state["skew"][self._state["changed"]]
        return int(np.sort(known)[len(known) // 2]) if len(known) else 0

    def problems(self) -> dict[int, str]:
        """The items that give no good value now, and why."""
        state = self._state
        problems = self._blocks.problems(self._published)
        problems |= dict.fromkeys(np.flatnonzero(~state["seen"]).tolist(), "the server has sent no value yet")
        suspect = np.flatnonzero(state["seen"] & (state["in_blocks"] | (state["quality"] != Quality.GOOD)))
        columns = [state[key][suspect].tolist() for key in ("status", "kind", "length", "quality")]
        for handle, status, kind, length, quality in zip(suspect.tolist(), *columns, strict=True):
            if problem := _value_problem(self._items[handle], status, kind, length, quality < Quality.BAD):
                problems[handle] = problem
        return problems

    def _new_blocks(self) -> Blocks:
        drift_limit = max(nanos(2 * self._settings.lateness_s), _LEAST_DRIFT_LIMIT)
        return Blocks(self._items, drift_limit, patience=nanos(self._settings.timeout_s / 2))


def _value_problem(item: Item, status: int, kind: int, length: int, finite: bool) -> str:
    if status >> 31:
        return status_text(status)
    if kind == 0:
        return "its value is empty"
    if kind > LAST_NUMBER:
        name = "matrix" if kind == MATRIX else ua.VariantType(kind).name if kind <= 25 else "structure"
        return f"it holds a {name}, not a number or a boolean"
    if item.tag.rate_hz and length == SCALAR:
        return "it holds one value, not a block of samples; remove rate_hz"
    if item.tag.element is not None and length not in (SCALAR, 1):
        return f"it holds an array of {length}, so it has no element {item.tag.element}; the first is 0"
    if not item.tag.rate_hz and length not in (SCALAR, 1):
        return f"it holds an array of {length}; set rate_hz for blocks of samples, or element for one of its values"
    if not finite:
        return "its value is not a finite number"
    return status_text(status) if status >> 30 else ""
