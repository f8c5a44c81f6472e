"""The simulated plant, run in process."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from cmr_agent.adapters.plant import physics
from cmr_agent.adapters.plant.faults import Fault, FaultKind
from cmr_agent.adapters.plant.layout import INSTRUMENTS, TAGS, stage_specs
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.slots import slot_at, slot_time
from cmr_agent.domain.time import SECOND, Nanos

DAY_S = 86400
NEW_YEAR: Nanos = 1_767_225_600 * SECOND  # 2026-01-01 UTC
_SETTLING_S = 900
_DAILY_SWING, _SEASONAL_SWING = 4.0, 10.0  # °C either way


class Plant:
    """One sample is one plant second, whatever `period` stamps them with.

    The same seed gives the same samples however the run is cut into calls, and a copy or a pickle carries on alike.
    `daily` and `seasonal` move the ambient temperature, on which the membrane and the chlorine demand depend.
    The plant starts at midnight in spring, when the season changes fastest.
    """

    def __init__(
        self,
        seed: int = 0,
        faults: Iterable[Fault] = (),
        *,
        daily: bool = False,
        seasonal: bool = False,
        ambient_context: bool | None = None,
        period: Fraction = Fraction(1),
        start: Nanos = NEW_YEAR,
        window: int = 64,
        stride: int = 32,
    ) -> None:
        self.faults = list(faults)  # may be added to while it runs
        self.specs = stage_specs(period, window, stride, seasonal if ambient_context is None else ambient_context)
        self._seed, self._daily, self._seasonal = seed, daily, seasonal
        self._period, self._first_slot = period, slot_at(start, period)
        self._state = physics.initial_state()
        self._random = np.random.default_rng(seed)
        self._recordings: dict[Fault, Plant] = {}
        self._frozen: dict[Fault, float] = {}
        self.elapsed_s = -_SETTLING_S
        self._step(np.arange(-_SETTLING_S, 0))

    def time_at(self, plant_second: float) -> Nanos:
        return slot_time(self._first_slot + round(plant_second), self._period)

    def advance(self, seconds: int) -> dict[str, Frame]:
        """The next samples, as a frame per stage."""
        first_slot = self._first_slot + self.elapsed_s
        values = self.sample(seconds)
        frames = {}
        for name, spec in self.specs.items():
            rows = values[[TAGS.index(tag) for tag in spec.tags]]
            frames[name] = Frame(spec.tags, self._period, first_slot, rows, np.zeros(rows.shape, np.uint8))
        return frames

    def run(self, seconds: int, chunk_s: int = DAY_S) -> Iterator[dict[str, Frame]]:
        """`advance`, a chunk at a time, for runs too long to hold in memory."""
        for done in range(0, seconds, chunk_s):
            yield self.advance(min(chunk_s, seconds - done))

    def sample(self, seconds: int) -> NDArray[np.float64]:
        """The next samples of all TAGS, shaped (tag, second)."""
        times = np.arange(self.elapsed_s, self.elapsed_s + seconds)
        values = self._step(times)
        for fault in self.faults:
            if (fault.kind, fault.tag) not in physics.DAMAGE and (active := fault.active(times)).any():
                row = values[TAGS.index(fault.tag)]
                row[active] = self._misread(fault, row[active], times[active])
        # Instruments report single precision, so a value is the same over either protocol.
        return values.astype(np.float32).astype(np.float64)

    def _step(self, times: NDArray[np.int64]) -> NDArray[np.float64]:
        ambient = np.full(len(times), physics.USUAL_AMBIENT)
        if self._daily:
            ambient -= _DAILY_SWING * np.cos(2 * np.pi * (times / DAY_S - 3 / 24))
        if self._seasonal:
            ambient += _SEASONAL_SWING * np.sin(2 * np.pi * times / (365 * DAY_S))
        damage = np.zeros((len(times), len(physics.DAMAGE)))
        for fault in self.faults:
            if (fault.kind, fault.tag) in physics.DAMAGE:
                column = damage[:, physics.DAMAGE.index((fault.kind, fault.tag))]
                np.minimum(column + fault.severity(times), 1, out=column)
        values = np.empty((len(TAGS), len(times)))
        physics.simulate(self._state, self._state.view(np.float64), ambient, damage, self._random, values)
        self.elapsed_s += len(times)
        return values

    def _misread(self, fault: Fault, true: NDArray[np.float64], times: NDArray[np.int64]) -> NDArray[np.float64]:
        if fault.kind == FaultKind.SENSOR_OFFSET:
            return true + fault.severity(times) * INSTRUMENTS[fault.tag].span
        if fault.kind == FaultKind.FROZEN_SENSOR:
            return np.full(len(true), self._frozen.setdefault(fault, true[0]))
        if fault not in self._recordings:
            self._recordings[fault] = Plant(self._seed + 2**32, daily=self._daily)
        recorded: NDArray[np.float64] = self._recordings[fault].sample(len(true))[TAGS.index(fault.tag)]
        return recorded
