"""What one stage can see right now, and so which state it is in. It is never "monitoring" while blind."""

from collections import deque
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from cmr_agent.domain.records import StageScores
from cmr_agent.domain.samples import Frame, Quality
from cmr_agent.domain.stage import StageSpec, StageState
from cmr_agent.domain.time import NEVER, Nanos, nanos, spoken
from cmr_agent.domain.windowing import CYCLE_LEEWAY, Windower, sighted, stopped
from cmr_agent.domain.windows import Windows

_RECENT_SCORES = 60
_MOST_NAMED = 5
_POLLED_SLOWLY = 0.4  # a tag that is held in this share of slots is meant to be


def named(tags: Collection[str]) -> str:
    more = f" and {len(tags) - _MOST_NAMED} more" if len(tags) > _MOST_NAMED else ""
    return ", ".join(list(tags)[:_MOST_NAMED]) + more


class StageWatch:
    def __init__(self, spec: StageSpec) -> None:
        self.spec = spec
        self.slots = self.gap_slots = self.complete_slots = 0
        self.windows_scored = self.windows_skipped = 0
        self.missing: tuple[str, ...] = ()
        self.uncertain: tuple[str, ...] = ()
        self.recent_scores: deque[float] = deque(maxlen=_RECENT_SCORES)
        self.last: StageScores | None = None
        self.cut_at: Nanos = 0  # the end of the newest window
        self._windower = Windower(spec)
        self._held = np.zeros(len(spec.tags), np.int64)
        self._missed_at: Nanos = -NEVER
        self._next_slot: int | None = None
        self._blind = self._stopped = False
        self._unbroken_since: Nanos = 0
        self._busy_at: Nanos | None = None  # when a cycle last ran
        self._now: Nanos = 0

    def push(self, frame: Frame, out_of_service: Collection[str] = ()) -> list[Windows]:
        spec = self.spec
        absent = 0 if self._next_slot is None else max(frame.first_slot - self._next_slot, 0)
        self._next_slot, self._now = frame.end_slot, frame.end
        worst = frame.quality.max()
        complete = len(frame) if worst < Quality.BAD else int((frame.quality < Quality.BAD).all(axis=0).sum())
        self.slots += absent + len(frame)
        self.gap_slots += absent + len(frame) - complete
        self.missing = self.uncertain = ()
        if worst > Quality.GOOD:
            self._held += np.count_nonzero(frame.quality == Quality.HELD, axis=1)
            self.uncertain = tuple(frame.tags[row] for row in np.flatnonzero(frame.quality[:, -1] == Quality.UNCERTAIN))
            self.missing = tuple(frame.tags[row] for row in np.flatnonzero(np.isnan(frame.values[:, -1])))
        if out_of_service:
            hidden = np.array([tag in out_of_service for tag in frame.tags])
            frame = replace(frame, values=np.where(hidden[:, None], np.nan, frame.values))

        off = stopped(spec, frame)
        seen = sighted(spec, frame) if worst > Quality.HELD or out_of_service else ~np.zeros_like(off)
        self._blind, self._stopped = not seen[-1], bool(off[-1])
        self.complete_slots += max(complete - int(off.sum()), 0)
        discarded = self._windower.discarded
        cut = self._with_doubts(self._windower.push(frame), frame, bool(worst > Quality.GOOD))
        self.windows_skipped += self._windower.discarded - discarded
        if cut:
            self.cut_at = int(cut[-1].end[-1])
        if cut or self._windower.in_cycle or self._busy_at is None:
            self._busy_at = frame.end
        self._note_breaks(frame, np.flatnonzero(off | ~seen), absent > 0)
        if self._windower.discarded > discarded and not cut:
            self._unbroken_since = frame.end
        return cut

    def _with_doubts(self, cut: list[Windows], frame: Frame, flawed: bool) -> list[Windows]:
        if not (cut or flawed):
            return cut
        missed = np.array([self._missed_at])
        if flawed:
            usually_fresh = self._held < _POLLED_SLOWLY * max(self.slots, self.spec.window)
            missed = np.append(missed, frame.times()[(frame.quality[usually_fresh] == Quality.HELD).any(axis=0)])
            self._missed_at = int(missed[-1])
        return [
            replace(each, doubtful=missed[missed.searchsorted(each.end, "right") - 1] >= each.start) for each in cut
        ]

    @property
    def held_values(self) -> int:
        return int(self._held.sum())

    def scored(self, record: StageScores) -> None:
        self.last = record
        self.windows_scored += len(record.scores)
        self.recent_scores.extend(record.scores.score[-_RECENT_SCORES:].tolist())

    def forget_scores(self) -> None:
        self.last = None
        self.recent_scores.clear()

    def interrupt(self) -> None:
        """The next frame does not follow on, and nothing lies between: the clock stepped."""
        self._windower, self._next_slot, self._busy_at = Windower(self.spec), None, None
        self._unbroken_since = self.cut_at = 0
        self._missed_at = -NEVER
        self.last = None

    def state(self, has_model: bool) -> tuple[StageState, str]:
        if self._stopped and self.spec.running:
            return StageState.STOPPED, f"{self.spec.running.tag} says that the machine is off"
        if self._blind or (self.missing and not has_model):
            return StageState.NO_DATA, f"No value for {named(self.missing)}" if self.missing else "No effect in service"
        if not has_model:
            return StageState.COLLECTING, "No model yet"
        if self.spec.trigger and self._busy_at is not None and self._now - self._busy_at > self._longest_idle:
            return StageState.STOPPED, f"{self.spec.trigger.tag} has begun no cycle for {self._since(self._busy_at)}"
        if self.last is None or self.last.scores.time[-1] < self._unbroken_since:
            return StageState.WARMING_UP, self._awaited()
        if self.cut_at - self.last.scores.time[-1] > self._longest_lag:
            return StageState.NO_DATA, f"Scoring is {self._since(int(self.last.scores.time[-1]))} behind"
        return self._scoring_state(self.last)

    def _scoring_state(self, last: StageScores) -> tuple[StageState, str]:
        state = last.states[-1]
        if self.missing or state is StageState.DEGRADED:
            unscored = self.missing or [last.tags[row] for row in np.flatnonzero(np.isnan(last.scores.observed[-1]))]
            return StageState.DEGRADED, f"Scoring without {named(unscored) or 'an effect'}"
        if state is StageState.UNFAMILIAR:
            return state, "The causes are outside what was learned; scoring goes on"
        return state, f"Uncertain values from {named(self.uncertain)}" if self.uncertain else ""

    @property
    def _longest_idle(self) -> Nanos:
        return nanos(max(CYCLE_LEEWAY * self.spec.window_s, 60))

    @property
    def _longest_lag(self) -> Nanos:
        cycle = CYCLE_LEEWAY * self.spec.window_s + self._longest_idle / 1e9 if self.spec.trigger else 0
        return nanos(max(2 * self.spec.window_s, 2 * cycle, 15))

    def _awaited(self) -> str:
        if trigger := self.spec.trigger:
            low, high = -(-self.spec.window // CYCLE_LEEWAY), self.spec.window * CYCLE_LEEWAY
            return f"Waiting for a whole cycle of {trigger.tag}, {low} to {high} samples long"
        left = max(self.spec.window - self._windower.buffered, 0) * self.spec.period
        return f"Filling a window: {spoken(float(left))} to go"

    def _since(self, time: Nanos) -> str:
        return spoken((self._now - time) / 1e9)

    def _note_breaks(self, frame: Frame, broken: np.ndarray, after_absence: bool) -> None:
        if len(broken):
            self._unbroken_since = frame.between(frame.first_slot, frame.first_slot + int(broken[-1]) + 1).end
        elif after_absence:
            self._unbroken_since = frame.start
