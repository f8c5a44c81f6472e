"""Which periods of a stage's history may be learned from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.alarms import Action, Alarm, AlarmKind, JournalEntry, Verdict
from cmr_agent.domain.records import Mark, PeriodLabel, StageScores
from cmr_agent.domain.stage import StageSpec, StageState
from cmr_agent.domain.time import NEVER, Nanos, nanos
from cmr_agent.domain.windowing import CYCLE_LEEWAY

type Span = tuple[Nanos, Nanos]  # both ends are included

ALWAYS: Span = (-NEVER, NEVER)


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap or touch joined."""
    joined: list[Span] = []
    for start, end in sorted(span for span in spans if span[0] <= span[1]):
        if joined and start <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(joined[-1][1], end))
        else:
            joined.append((start, end))
    return joined


def outside(spans: Iterable[Span]) -> list[Span]:
    inside = merged(spans)
    starts, ends = [-NEVER, *(end + 1 for _, end in inside)], [*(start - 1 for start, _ in inside), NEVER]
    return merged(zip(starts, ends, strict=True))


def without(spans: Iterable[Span], removed: Iterable[Span]) -> list[Span]:
    return outside([*outside(spans), *removed])


def within(spans: Iterable[Span], bounds: Iterable[Span]) -> list[Span]:
    return without(spans, outside(bounds))


def monitored(records: Iterable[StageScores], spec: StageSpec, margin: Nanos) -> list[Span]:
    """The time that was scored in the state `monitoring`, less any within `margin` of a window in alarm."""
    step = nanos(spec.period)
    reach = nanos(spec.period * spec.window * (CYCLE_LEEWAY if spec.trigger else 1))
    good: list[Span] = []
    bad: list[Span] = []
    previous = -NEVER
    for record in records:
        times = record.scores.time
        if not len(times):
            continue
        # Half a slot either way absorbs rounding. A cycle also needs the slots in which its trigger turned.
        starts, ends = times - reach + step // 2 - 1, times + step // 2 + 1
        if spec.trigger:
            starts, ends = np.maximum(starts, np.append(previous, times[:-1]) - step), ends + step
        previous = int(times[-1])
        usual = np.array([state is StageState.MONITORING for state in record.states])
        _extend(good, starts[usual], ends[usual])
        starts, ends, unusual = starts - margin * record.alarm, ends + margin * record.alarm, record.alarm | ~usual
        _extend(bad, starts[unusual], ends[unusual])
    return without(good, bad)


def _extend(spans: list[Span], starts: NDArray[np.int64], ends: NDArray[np.int64]) -> None:
    """A fast stage has millions of windows in a week, so those that overlap are joined as arrays."""
    if len(starts):
        firsts = np.append(0, np.flatnonzero(starts[1:] > ends[:-1]) + 1)
        lows, highs = np.minimum.reduceat(starts, firsts), np.maximum.reduceat(ends, firsts)
        spans[-1:] = merged([*spans[-1:], *zip(lows.tolist(), highs.tolist(), strict=True)])


def alarm_span(alarm: Alarm) -> Span:
    """From the onset of the fault, as far as it is known, to the return to normal."""
    onset = min(alarm.explanation.onset, alarm.explanation.start) if alarm.explanation else alarm.raised_at
    return min(onset, alarm.raised_at), NEVER if alarm.active else alarm.returned_at or alarm.announced_at


def outage_spans(entries: Iterable[JournalEntry]) -> list[Span]:
    """When the stage, or one of its sensors, was out of service."""
    spans: list[Span] = []
    latest: dict[str | None, int] = {}
    for entry in sorted(entries, key=lambda entry: entry.time):
        if outage := entry.outage:
            if (index := latest.pop(outage.tag, None)) is not None:
                spans[index] = (spans[index][0], min(spans[index][1], entry.time))
            if entry.action is Action.OUT_OF_SERVICE:
                latest[outage.tag] = len(spans)
                spans.append((entry.time, outage.hold.until))
    return merged(spans)


@dataclass(frozen=True)
class Past:
    """What alarms and people have said about a stage's history."""

    marks: Sequence[Mark] = ()
    alarms: Sequence[Alarm] = ()
    outages: Sequence[Span] = ()
    margin: Nanos = 0

    @property
    def baseline(self) -> Nanos:
        return max((mark.start for mark in self.marks if mark.label is PeriodLabel.BASELINE), default=-NEVER)

    def marked(self, *labels: PeriodLabel, since: Nanos = -NEVER) -> list[Span]:
        """Periods given one of these labels from `since` on. Where marks overlap, the later one counts."""
        spans: list[Span] = []
        for mark in sorted(self.marks, key=lambda mark: mark.time):
            span = (-NEVER, mark.start - 1) if mark.label is PeriodLabel.BASELINE else (mark.start, mark.end)
            spans = merged([*spans, span]) if mark.label in labels and mark.time >= since else without(spans, [span])
        return spans

    def vouched(self, *labels: PeriodLabel, since: Nanos = -NEVER) -> list[Span]:
        """Marked periods less alarms judged real, which no mark overrides."""
        return without(self.marked(*labels, since=since), map(self._with_margin, self.real_alarms()))

    def real_alarms(self) -> list[Alarm]:
        return [alarm for alarm in self._alarms(AlarmKind.ANOMALY) if alarm.verdict is Verdict.REAL]

    def suspect(self, *, drift: bool = True) -> list[Span]:
        """All that is not learned from unless an engineer vouches for it."""
        alarms = self._alarms(AlarmKind.ANOMALY) + (self._alarms(AlarmKind.DRIFT) if drift else [])
        marked = self.marked(PeriodLabel.FAULTY, PeriodLabel.BASELINE)
        return merged([*map(self._with_margin, alarms), *self.outages, *marked])

    def for_calibration(self, bounds: Span) -> list[Span]:
        vouched = self.vouched(PeriodLabel.HEALTHY, PeriodLabel.ACCEPTED_MODE)
        return within([*outside(self.suspect()), *vouched], [bounds])

    def for_refit(self, watched: Iterable[Span], bounds: Span, marked_since: Nanos) -> list[Span]:
        """`bounds` ends where the quarantine begins. A period marked healthy need not wait, nor have been watched."""
        clear = without(within(watched, [bounds]), self.suspect())
        return merged([*clear, *self.vouched(PeriodLabel.HEALTHY, since=marked_since)])

    def _alarms(self, kind: AlarmKind) -> list[Alarm]:
        baseline = self.baseline
        return [alarm for alarm in self.alarms if alarm.kind is kind and alarm.raised_at > baseline]

    def _with_margin(self, alarm: Alarm) -> Span:
        start, end = alarm_span(alarm)
        return start - self.margin, min(end + self.margin, NEVER)
