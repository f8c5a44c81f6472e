"""What looks at the replayed samples beside the detector: a plain limit check and a count of their quality."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from cmr_agent.agent.backtest.result import Episode, TagQuality, Tally
from cmr_agent.domain.samples import Frame, Quality
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.time import SECOND, nanos
from cmr_agent.domain.windowing import stopped
from cmr_agent.domain.windows import Run
from cmr_agent.models.report import Report


def healthy_ranges(runs: Sequence[Run], report: Report) -> NDArray[np.float32]:
    """Each channel's lowest and highest value in the data that the model learned from, shaped (2, channel)."""
    ends = []
    for run in runs:
        kept = np.ones(len(run), np.bool_)
        for stretch in report.left_out:
            if stretch.start <= run.end and stretch.end >= run.start:
                times = np.linspace(run.start, run.end, len(run))
                kept &= (times < stretch.start) | (times > stretch.end)
        if kept.any():
            ends += [run.values[:, kept].min(axis=1), run.values[:, kept].max(axis=1)]
    return np.array([np.min(ends, axis=0), np.max(ends, axis=0)])


class LimitCheck:
    """Alarms while an effect is outside its healthy range. Excursions within a window of each other are one alarm."""

    def __init__(self, spec: StageSpec, ranges: NDArray[np.float32]) -> None:
        self._spec = spec
        self._low, self._high = ranges[:, spec.effect_rows, None]
        self._episodes: list[Episode] = []
        self._watched = 0

    def see(self, frame: Frame) -> None:
        spec = self._spec
        effects, running = frame.values[spec.effect_rows].astype(np.float32), ~stopped(spec, frame)
        outside = ((effects < self._low) | (effects > self._high)) & running
        self._watched += int((running & np.isfinite(effects).any(axis=0)).sum())
        if not len(slots := np.flatnonzero(outside.any(axis=0))):
            return
        times = frame.times()
        for group in np.split(slots, np.flatnonzero(np.diff(slots) > spec.window) + 1):
            start, end = int(times[group[0]]), int(times[group[-1]])
            if self._episodes and start - self._episodes[-1].end <= nanos(spec.window * spec.period):
                self._episodes[-1].end = end
            else:
                self._episodes.append(Episode(start, end, spec.effects[outside[:, group[0]].argmax()]))

    def tally(self) -> Tally:
        period = float(self._spec.period)
        seconds = sum((each.end - each.start) / SECOND + period for each in self._episodes)
        return Tally(self._episodes, seconds, self._watched * period)


class QualityCount:
    def __init__(self, spec: StageSpec) -> None:
        self._spec = spec
        self._counts = {kind: np.zeros(len(spec.tags), np.int64) for kind in Quality if kind < Quality.BAD}
        self._low, self._high = np.full((2, len(spec.tags)), np.nan)
        self._next_slot: int | None = None
        self.slots = self.stopped = self.gaps = self.gap_slots = 0

    def resume(self) -> None:
        """The next frame follows the calibration period, which is no gap."""
        self._next_slot = None

    def see(self, frame: Frame) -> None:
        if self._next_slot is not None and frame.first_slot > self._next_slot:
            self.gaps += 1
            self.gap_slots += frame.first_slot - self._next_slot
        self._next_slot = frame.end_slot
        self.slots += len(frame)
        self.stopped += int(stopped(self._spec, frame).sum())
        for kind, counts in self._counts.items():
            counts += np.count_nonzero(frame.quality == kind, axis=1)
        self._low = np.fmin(self._low, np.fmin.reduce(frame.values, axis=1))
        self._high = np.fmax(self._high, np.fmax.reduce(frame.values, axis=1))

    def tags(self, ranges: NDArray[np.float32], units: Mapping[str, str]) -> list[TagQuality]:
        spec, shares = self._spec, {kind: counts / self.slots for kind, counts in self._counts.items()}
        return [
            TagQuality(
                tag=tag,
                role="cause" if tag in spec.causes else "effect" if tag in spec.effects else "context",
                unit=units.get(tag, ""),
                present=float(sum(share[row] for share in shares.values())),
                held=float(shares[Quality.HELD][row]),
                uncertain=float(shares[Quality.UNCERTAIN][row]),
                healthy_range=(float(ranges[0, row]), float(ranges[1, row])),
                replayed_range=(float(self._low[row]), float(self._high[row])),
            )
            for row, tag in enumerate(spec.channels)
        ]
