"""One stage's stored history, as calibration and refits read it."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property

from cmr_agent.adapters.storage import EntryFilter, History
from cmr_agent.agent.refit.sampling import sample_frames
from cmr_agent.config.schema import Config
from cmr_agent.domain.alarms import Action
from cmr_agent.domain.eligibility import Past, Span, merged, monitored, outage_spans
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.slots import slot_at
from cmr_agent.domain.time import NEVER, nanos
from cmr_agent.domain.windows import Run

_LEAST_MARGIN_WINDOWS = 2
_SLOTS_WORTH_A_QUERY = 20_000


def clipped(frames: Iterable[Frame], spans: list[Span]) -> Iterator[Frame]:
    """The parts of frames that lie in the spans, which are in order."""
    for frame in frames:
        for index in range(bisect_left(spans, frame.start, key=lambda span: span[1]), len(spans)):
            start, end = spans[index]
            if start > frame.end:
                break
            if len(part := frame.between(slot_at(start - 1, frame.period) + 1, slot_at(end, frame.period) + 1)):
                yield part


class Archive:
    def __init__(self, history: History, config: Config, stage: str) -> None:
        self._history, self._config, self._stage = history, config, stage
        self.spec = config.spec(stage)
        self._margin = nanos(max(config.refit.margin_s, _LEAST_MARGIN_WINDOWS * self.spec.window_s))

    @cached_property
    def past(self) -> Past:
        history, stage = self._history, self._stage
        changes = (EntryFilter(stage=stage, action=action) for action in (Action.OUT_OF_SERVICE, Action.IN_SERVICE))
        outages = outage_spans(entry for change in changes for entry in history.all_entries(change))
        return Past(history.marks(stage), history.alarms(stage), outages, self._margin)

    def monitored(self, start: int) -> list[Span]:
        return monitored(
            self._history.scores(self._stage, max(start - self._margin, 0), NEVER), self.spec, self._margin
        )

    def frames(self, spans: list[Span]) -> Iterator[Frame]:
        bridge = min(nanos(self.spec.period * _SLOTS_WORTH_A_QUERY), NEVER // 2)
        for start, end in merged((start, end + bridge) for start, end in spans):
            stored = self._history.frames(self._stage, self.spec.tags, self.spec.period, start, end - bridge)
            yield from clipped(stored, spans)

    def runs(self, spans: list[Span], *, any_quality: bool = False) -> list[Run]:
        """A sample of bounded size."""
        uncertain = any_quality or self._config.stage(self._stage).uncertain == "learn"
        return sample_frames(self.frames(spans), self.spec, self._config.refit.max_values, learn_uncertain=uncertain)[0]
