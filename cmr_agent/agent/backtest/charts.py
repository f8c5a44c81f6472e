"""The report's chart data, in the form that the HMI's charts draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cmr_agent.adapters.files.events import Event
from cmr_agent.adapters.files.recording import Recording
from cmr_agent.agent.backtest.result import Episode
from cmr_agent.agent.hmi.timeline import Span, timeline
from cmr_agent.agent.traces import expected_traces
from cmr_agent.domain.records import StageScores
from cmr_agent.domain.scores import Detector
from cmr_agent.domain.time import Nanos, nanos

MOST_ALARM_CHARTS = 60

_WINDOWS_AROUND = 5
_LEADING_SHARE = 0.15
_MOST_CAUSES = 3


@dataclass(frozen=True)
class Charts:
    recording: Recording
    detector: Detector
    scores: StageScores
    units: Mapping[str, str]
    episodes: Sequence[Episode]
    events: Sequence[Event]

    def overview(self) -> dict[str, Any]:
        spec, times = self.detector.spec, self.scores.scores.time
        start = int(times[0]) - nanos(spec.window * spec.period)
        chart = self._timeline(start, int(times[-1]), spec.causes, spec.effects, points=1000)
        # The score and the heat map need no values, which would be most of the page's size.
        for tag in chart["tags"]:
            tag |= {"time": [], "observed": [], "expected": [], "band": []}
        return chart

    def draw_alarms(self) -> None:
        """The highest-scoring alarms get a chart of their beginning."""
        for episode in sorted(self.episodes, key=lambda each: -each.peak)[:MOST_ALARM_CHARTS]:
            episode.chart = self._around(episode)

    def _around(self, episode: Episode) -> dict[str, Any]:
        spec, times = self.detector.spec, self.scores.scores.time
        findings = episode.explanation.findings if episode.explanation else ()
        leading = [*findings[:1], *(each for each in findings[1:3] if each.share >= _LEADING_SHARE)]
        named = dict.fromkeys(tag for each in leading for tag in (each.tag, *each.depends_on))
        causes = [tag for tag in named if tag in spec.causes][:_MOST_CAUSES] or spec.causes[:1]
        effects = [each.tag for each in leading if each.tag in spec.effects] or spec.effects[:1]
        window = nanos(spec.window * spec.period)
        start = max(episode.start - _WINDOWS_AROUND * window, int(times[0]) - window)
        end = min(episode.start + _WINDOWS_AROUND * window, int(times[-1]))
        frames = list(self.recording.frames(spec.tags, spec.period, start, end + 1))
        traces = expected_traces(self.detector, frames)
        return self._timeline(start, end, causes, effects, frames=frames, traces=traces, points=300)

    def _timeline(
        self, start: Nanos, end: Nanos, causes: Sequence[str], effects: Sequence[str], **more: Any
    ) -> dict[str, Any]:
        spec = self.detector.spec
        spans = [Span(each.start, each.end, "event", each.label) for each in self.events]
        spans += [Span(each.start, each.end, "alarm") for each in self.episodes]
        return timeline(
            start,
            end,
            causes=causes,
            effects=effects,
            step_s=float(spec.stride * spec.period),
            scores=[self.scores],
            units=self.units,
            spans=[each for each in spans if each.start <= end and each.end >= start],
            **more,
        )
