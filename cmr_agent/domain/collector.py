"""Routes the batches of all sources to the grids of all stages, and decides when slots are sealed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.grid import Grid, frames_of
from cmr_agent.domain.samples import Batch, Frame, Quality
from cmr_agent.domain.slots import jitter, slot_at
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.time import SECOND, Nanos

_LONGEST_HANDOVER = 2 * SECOND  # values are held for this long while a reload replaces their source
_FURTHEST_AHEAD = 3600 * SECOND


@dataclass(eq=False)
class Inlet:
    """What is known of one source."""

    tags: Sequence[str]
    max_age: NDArray[np.int64]
    timeout: Nanos  # how long a stage waits for it before sealing gaps
    attached_at: Nanos
    complete_until: Nanos = 0
    handing_over: bool = False
    latest: Batch = field(init=False)  # each tag's newest sample
    # A tag may feed several stages, so each layer sends it to one more: (stage index or -1, row).
    layers: list[tuple[NDArray[np.int16], NDArray[np.int32]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.latest = Batch.missing(range(len(self.tags)), 0)

    def silent(self, now: Nanos) -> bool:
        return now - max(self.complete_until, self.attached_at) > self.timeout

    def sealable(self, now: Nanos) -> Nanos:
        return max(self.complete_until, now - self.timeout)

    def lost_tags(self) -> list[str]:
        """The tags that some stage needs and that have no value."""
        used = self.layers[0][0] >= 0 if self.layers else False
        return [self.tags[index] for index in np.flatnonzero((self.latest.quality >= Quality.BAD) & used).tolist()]


@dataclass(eq=False)
class _Lane:
    spec: StageSpec
    grid: Grid
    started: bool = False
    sources: tuple[str, ...] = ()
    inlets: tuple[Inlet, ...] = ()
    inlet_of_row: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))


class Collector:
    def __init__(self) -> None:
        self.inlets: dict[str, Inlet] = {}
        self._lanes: dict[str, _Lane] = {}
        self._order: list[_Lane] = []

    def configure(self, specs: Sequence[StageSpec], inlets: Mapping[str, Inlet]) -> None:
        """Stages whose spec is unchanged keep their place on the grid."""
        for name, inlet in inlets.items():
            before = self.inlets.get(name)
            if before is not None and before is not inlet:
                inlet.complete_until, inlet.handing_over = before.complete_until, True
        self.inlets = dict(inlets)
        places = {tag: (name, index) for name, inlet in inlets.items() for index, tag in enumerate(inlet.tags)}
        for inlet in inlets.values():
            inlet.layers = []
        kept, self._lanes = self._lanes, {}
        for number, spec in enumerate(specs):
            lane = kept.get(spec.name)
            if lane is None or lane.spec != spec:
                lane = _Lane(spec, Grid(spec.tags, spec.period, np.zeros(len(spec.tags), np.int64)))
            self._lanes[spec.name] = lane
            self._connect(lane, number, [places[tag] for tag in spec.tags])
        self._order = list(self._lanes.values())

    def _connect(self, lane: _Lane, number: int, places: list[tuple[str, int]]) -> None:
        lane.sources = tuple(dict.fromkeys(name for name, _ in places))
        lane.inlets = tuple(self.inlets[name] for name in lane.sources)
        lane.inlet_of_row = np.array([lane.sources.index(name) for name, _ in places])
        for row, (name, index) in enumerate(places):
            inlet = self.inlets[name]
            lane.grid.max_age[row] = inlet.max_age[index]
            free = next((layer for layer in inlet.layers if layer[0][index] < 0), None)
            if free is None:
                free = np.full(len(inlet.tags), -1, np.int16), np.zeros(len(inlet.tags), np.int32)
                inlet.layers.append(free)
            free[0][index], free[1][index] = number, row
            if not lane.started and inlet.latest.time[index]:
                lane.grid.add(replace(inlet.latest.take(np.array([index])), tag=np.array([row], np.int32)))

    def sources_of(self, stage: str) -> tuple[str, ...]:
        return self._lanes[stage].sources

    def late_values(self, stage: str) -> int:
        return self._lanes[stage].grid.late_values

    def take(self, source: str, batch: Batch, now: Nanos) -> None:
        inlet = self.inlets[source]
        if inlet.handing_over and batch.complete_until:
            inlet.handing_over = False
            if now - inlet.complete_until > _LONGEST_HANDOVER:
                self._distribute(inlet, Batch.missing(range(len(inlet.tags)), inlet.complete_until + 1))
        if len(batch):
            # A stamp far ahead would wait in a grid for ever.
            plausible = batch.time.max() <= now + _FURTHEST_AHEAD
            self._distribute(inlet, batch if plausible else batch.take(batch.time <= now + _FURTHEST_AHEAD))
        inlet.complete_until = max(inlet.complete_until, batch.complete_until)

    def backfill(self, source: str, batch: Batch) -> Iterator[tuple[str, Frame]]:
        """Frames that hold this source's tags alone. They are for storing, and never scored."""
        for lane, part in self._split(self.inlets[source], batch):
            for frame in frames_of(part, lane.spec.tags, lane.spec.period, lane.grid.max_age):
                yield lane.spec.name, frame

    def seal(self, now: Nanos) -> Iterator[tuple[str, Frame]]:
        sealable = {inlet: min(inlet.sealable(now), now) for inlet in self.inlets.values()}
        for lane in self._order:
            until = min(map(sealable.__getitem__, lane.inlets))
            if not lane.started:
                if not all(inlet.complete_until or inlet.silent(now) for inlet in lane.inlets):
                    continue
                lane.started = True
                lane.grid.start_at(slot_at(until - jitter(lane.spec.period), lane.spec.period) + 1)
            if lane.grid.due <= until:
                vouched = np.array([inlet.complete_until for inlet in lane.inlets])
                by_row = None if vouched.min() >= until else vouched[lane.inlet_of_row]
                for frame in lane.grid.seal(until, by_row):
                    yield lane.spec.name, frame

    def _distribute(self, inlet: Inlet, batch: Batch) -> None:
        newest = np.full(len(inlet.tags), -1)
        newest[batch.tag] = np.arange(len(batch))
        tags = np.flatnonzero(newest >= 0)
        news, latest = batch.take(newest[tags]), inlet.latest
        latest.time[tags], latest.value[tags], latest.quality[tags] = news.time, news.value, news.quality
        for lane, part in self._split(inlet, batch):
            lane.grid.add(part)

    def _split(self, inlet: Inlet, batch: Batch) -> Iterator[tuple[_Lane, Batch]]:
        for stage_of, row_of in inlet.layers if len(batch) else ():
            stages, routed = stage_of[batch.tag], replace(batch, tag=row_of[batch.tag])
            if (stages[1:] < stages[:-1]).any():
                order = np.argsort(stages, kind="stable")
                stages, routed = stages[order], routed.take(order)
            starts = [0, *(np.flatnonzero(stages[1:] != stages[:-1]) + 1).tolist()]
            for stage, low, high in zip(stages[starts].tolist(), starts, [*starts[1:], len(stages)], strict=True):
                if stage >= 0:
                    yield self._order[stage], routed.take(slice(low, high))
