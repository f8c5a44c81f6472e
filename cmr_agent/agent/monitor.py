"""Scores one stage's windows and applies the live alarm rules to them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cmr_agent.config.stages import StageSettings
from cmr_agent.domain.alarm_machine import Announced
from cmr_agent.domain.alarms import Alarm
from cmr_agent.domain.episode import Episode, Turn
from cmr_agent.domain.evidence import Limits
from cmr_agent.domain.explanation import Explanation, onset, sentence
from cmr_agent.domain.records import StageScores
from cmr_agent.domain.scores import Detector, Scores
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.time import Nanos, nanos
from cmr_agent.domain.windows import Windows

_SETTLING_WINDOWS = 2
_STATES = (StageState.MONITORING, StageState.UNFAMILIAR, StageState.DEGRADED)


def stage_limits(calibrated: Limits, settings: StageSettings) -> Limits:
    """The calibrated limits, with any that the configuration sets by hand."""
    names = ("threshold", "deadband", "on_delay_s", "off_delay_s")
    limits = replace(calibrated, **{name: value for name in names if (value := getattr(settings, name)) is not None})
    if settings.threshold is None:
        return limits
    ratio = settings.threshold / calibrated.threshold
    deadband = calibrated.deadband * ratio if settings.deadband is None else settings.deadband
    return replace(limits, immediate=calibrated.immediate * ratio, deadband=deadband, provisional=False)


@dataclass(frozen=True, slots=True)
class Assessment:
    record: StageScores
    # In time order. None is a return to normal.
    news: list[tuple[Nanos, Announced | None]]


class StageMonitor:
    """Used by one thread at a time.

    `standing` is the stage's active anomaly alarm, if it has one. With `alarms_outlast_gaps` off,
    as for `score`, each stretch between gaps starts unalarmed.
    """

    def __init__(
        self,
        detector: Detector,
        version: int,
        settings: StageSettings,
        units: Mapping[str, str] | None = None,
        standing: Alarm | None = None,
        *,
        alarms_outlast_gaps: bool = True,
        explain: bool = True,
    ) -> None:
        self.detector = detector
        self.version = version
        self.limits = stage_limits(detector.limits, settings)
        self._units = {} if units is None else units
        self._alarms_outlast_gaps = alarms_outlast_gaps
        self._explain = explain
        self._settling = nanos(_SETTLING_WINDOWS * detector.spec.window_s)
        self._episode = Episode(self.limits, self._settling, standing.announced_tags if standing else None)
        self._told = standing.explanation if standing else None
        self._memory: Any = None
        self._fresh = True

    def assess(self, windows: Windows, out_of_service: frozenset[str] = frozenset()) -> Assessment:
        spec = self.detector.spec
        restarts = windows.after_gap or self._fresh
        if restarts:
            if not self._alarms_outlast_gaps:
                self._episode = Episode(self.limits, self._settling)
            self._episode.restart(int(windows.end[0]))
        # A model learns each cycle on its own, so it remembers nothing between them.
        scores, self._memory = self.detector.score(windows, None if restarts or spec.trigger else self._memory)
        self._fresh = False

        holed = np.isnan(windows.values[:, spec.effect_rows].max(axis=2))
        degraded = holed.any(axis=1)
        leaders = scores.shares.argmax(axis=1)
        doubtful = np.zeros(len(windows), np.bool_) if windows.doubtful is None else windows.doubtful
        rows = zip(*(each.tolist() for each in (scores.time, scores.score, leaders, degraded, doubtful)), strict=True)
        flags, news, tags = [], list[tuple[Nanos, Announced | None]](), spec.scored
        for row, (time, score, leader, has_holes, in_doubt) in enumerate(rows):
            lost = {spec.effects[each] for each in np.flatnonzero(holed[row])} - out_of_service if has_holes else set()
            blind = not lost.isdisjoint(self._episode.announced_tags)
            turn = self._episode.see(time, score, tags[leader], float(scores.shares[row, leader]), blind, in_doubt)
            flags.append(self._episode.active)
            if turn and self._explain:
                news.append((time, None if turn is Turn.ENDED else self._announcement(windows, scores, row, turn)))

        states = tuple(_STATES[code] for code in np.where(degraded, 2, scores.unfamiliar).tolist())
        record = StageScores(spec.name, self.version, tags, self.limits.threshold, scores, np.array(flags), states)
        return Assessment(record, news)

    def _announcement(self, windows: Windows, scores: Scores, row: int, turn: Turn) -> Announced:
        findings = self.detector.explain(windows[row : row + 1], scores.shares[row])
        start, end = int(windows.start[row]), int(windows.end[row])
        lead = findings[0]
        began = onset(lead, start, end)
        if turn is Turn.BEGAN:
            began = min(began, self._episode.raised_since or end)
        elif self._told and lead.tag in self._told.prominent_tags:
            began = self._told.onset
        self._told = explanation = Explanation(began, start, end, findings)
        self._episode.name(explanation.prominent_tags)
        return Announced(sentence(lead, self._units.get(lead.tag, "")), lead.tag, float(scores.score[row]), explanation)
