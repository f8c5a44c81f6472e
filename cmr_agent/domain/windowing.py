"""Cuts frames into windows: sliding ones, or one per machine cycle. No window spans a gap."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cmr_agent.domain.samples import Frame, Quality
from cmr_agent.domain.slots import slot_time, slot_times
from cmr_agent.domain.stage import StageSpec, Trigger
from cmr_agent.domain.windows import Run, Windows

CYCLE_LEEWAY = 8  # a cycle may be this many times longer or shorter than the window
_LARGEST = 1e30  # leaves room for arithmetic in float32


def stretches(mask: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """The start and end of each unbroken run of True."""
    if mask.all():
        return [(0, len(mask))] if len(mask) else []
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def stopped(spec: StageSpec, frame: Frame) -> NDArray[np.bool_]:
    """Slots in which the run condition is known to be false."""
    if spec.running is None:
        return np.zeros(len(frame), np.bool_)
    off: NDArray[np.bool_] = frame.values[frame.tags.index(spec.running.tag)] <= spec.running.above
    return off


def sighted(spec: StageSpec, frame: Frame) -> NDArray[np.bool_]:
    """Slots with a value for at least one effect and for every other tag."""
    known = np.isfinite(frame.values)
    known[spec.effect_rows] = known[spec.effect_rows].any(axis=0)
    return np.asarray(known.all(axis=0))


def without_uncertain(frame: Frame) -> Frame:
    return replace(frame, values=np.where(frame.quality == Quality.UNCERTAIN, np.nan, frame.values))


def healthy_runs(frames: Iterable[Frame], spec: StageSpec, *, learn_uncertain: bool = False) -> list[Run]:
    """The stretches that can be learned from: running, with a good value for every tag.

    Frames have the rows of `spec.tags` and come in time order.
    """
    complete = (_complete_slots(frame if learn_uncertain else without_uncertain(frame), spec) for frame in frames)
    if spec.trigger:
        cutter = Windower(spec)
        cycles = (windows for frame in complete for windows in cutter.push(frame))
        return [Run(cycle.values[0], int(cycle.start[0]), int(cycle.end[0])) for cycle in cycles]
    parts = [
        frame.between(frame.first_slot + low, frame.first_slot + high)
        for frame in complete
        for low, high in stretches(sighted(spec, frame) & ~stopped(spec, frame))
    ]
    return [Run(_channels(spec, run), run.start, run.end) for run in Frame.join(parts) if len(run) >= spec.window]


def _complete_slots(frame: Frame, spec: StageSpec) -> Frame:
    """Blanks all effects wherever one is missing."""
    partial = np.isnan(frame.values[spec.effect_rows]).any(axis=0)
    if not partial.any():
        return frame
    values = frame.values.copy()
    values[spec.effect_rows, partial] = np.nan
    return replace(frame, values=values)


def _channels(spec: StageSpec, frame: Frame) -> NDArray[np.float32]:
    return np.clip(frame.values[: len(spec.channels)], -_LARGEST, _LARGEST).astype(np.float32)


class Windower:
    """Takes one stage's frames in time order. The windows do not depend on how the slots are split into frames."""

    def __init__(self, spec: StageSpec) -> None:
        self._spec = spec
        self._next_slot: int | None = None
        self._pieces: list[NDArray[np.float32]] = []
        self._first_slot = 0  # of the pieces
        self._after_gap = True
        self._last_trigger = np.nan
        self.buffered = 0
        self.in_cycle = False
        self.discarded = 0  # windows with no whole effect, and cycles that were broken or of an unlikely length

    def push(self, frame: Frame) -> list[Windows]:
        if not len(frame):
            return []
        if frame.first_slot != self._next_slot:
            self._break()
            self._last_trigger = np.nan
        self._next_slot = frame.end_slot
        usable = sighted(self._spec, frame) & ~stopped(self._spec, frame)
        values = _channels(self._spec, frame)
        if trigger := self._spec.trigger:
            return list(self._cycles(frame, values, usable, trigger))
        cut: list[Windows] = []
        for low, high in stretches(usable):
            if low > 0:
                self._break()
            self._keep(values[:, low:high], frame.first_slot + low)
            cut += self._slide()
        if not usable[-1]:
            self._break()
        return cut

    def _keep(self, piece: NDArray[np.float32], first_slot: int) -> None:
        if not self.buffered:
            self._first_slot = first_slot
        self._pieces.append(piece)
        self.buffered += piece.shape[1]

    def _clear(self) -> None:
        self._pieces, self.buffered, self.in_cycle = [], 0, False

    def _break(self) -> None:
        self.discarded += self.in_cycle
        self._after_gap = True
        self._clear()

    def _slide(self) -> Iterator[Windows]:
        spec = self._spec
        if self.buffered < spec.window:
            return
        values = np.concatenate(self._pieces, axis=1)
        view = sliding_window_view(values, spec.window, axis=1)[:, :: spec.stride].transpose(1, 0, 2)
        count, first = len(view), self._first_slot
        if count == 1:
            start = np.array([slot_time(first, spec.period)])
            end = np.array([slot_time(first + spec.window - 1, spec.period)])
        else:
            times = slot_times(first, self.buffered, spec.period)
            start, end = times[:: spec.stride][:count].copy(), times[spec.window - 1 :: spec.stride].copy()
        self._clear()
        self._keep(values[:, count * spec.stride :].copy(), first + count * spec.stride)
        yield from self._scorable(view, start, end, np.isnan(values[spec.effect_rows]).any())

    def _cycles(
        self, frame: Frame, values: NDArray[np.float32], usable: NDArray[np.bool_], trigger: Trigger
    ) -> Iterator[Windows]:
        level = frame.values[frame.tags.index(trigger.tag)]
        before = np.concatenate([[self._last_trigger], level[:-1]])
        self._last_trigger = level[-1]
        # Comparisons with NaN are false, so a cycle counts only if its start and end were seen.
        if trigger.cycle == "change_to_change":
            starts = np.abs(level - before) > 0
        else:
            starts = (level > trigger.above) & (before <= trigger.above)
        ends = (level <= trigger.above) & (before > trigger.above) if trigger.cycle == "while_high" else starts
        edges = [0, *(np.flatnonzero((starts | ends)[1:]) + 1).tolist(), len(frame)]
        for low, high in pairwise(edges):
            if ends[low] and self.in_cycle:
                yield from self._whole_cycle()
            self.in_cycle |= bool(starts[low])
            if self.in_cycle:
                self._keep(values[:, low:high], frame.first_slot + low)
                if not usable[low:high].all() or self.buffered > CYCLE_LEEWAY * self._spec.window:
                    self._break()

    def _whole_cycle(self) -> Iterator[Windows]:
        spec, length = self._spec, self.buffered
        if length * CYCLE_LEEWAY < spec.window:
            self._break()
            return
        values = np.concatenate(self._pieces, axis=1)
        values[np.isnan(values).any(axis=1)] = np.nan  # or resampling could step over a hole
        # Nearest samples keep actuator states whole and the noise as it is.
        picked = values[None, :, np.linspace(0, length - 1, spec.window).round().astype(np.intp)]
        start, end = (np.array([slot_time(self._first_slot + slot, spec.period)]) for slot in (0, length - 1))
        self._clear()
        yield from self._scorable(picked, start, end, True)

    def _scorable(
        self, values: NDArray[np.float32], start: NDArray[np.int64], end: NDArray[np.int64], holed: bool | np.bool_
    ) -> Iterator[Windows]:
        """Leaves out windows in which every effect has a hole."""
        whole = np.ones(len(values), np.bool_)
        if holed:
            whole = np.isfinite(values[:, self._spec.effect_rows].max(axis=2)).any(axis=1)
        self.discarded += len(whole) - int(whole.sum())
        for low, high in stretches(whole):
            yield Windows(values[low:high], start[low:high], end[low:high], self._after_gap or low > 0)
        self._after_gap = not whole[-1]
