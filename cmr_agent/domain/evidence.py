"""From a stream of scores to "in alarm": threshold, deadband, and on and off delays."""

from collections.abc import Iterable
from dataclasses import dataclass

from cmr_agent.domain.time import Nanos, nanos


@dataclass(frozen=True, slots=True)
class Limits:
    threshold: float
    deadband: float  # an alarm clears below threshold - deadband
    immediate: float  # one window at or over this alarms without the on-delay
    on_delay_s: float
    off_delay_s: float
    provisional: bool = False  # the healthy data was too short to show the false-alarm budget


@dataclass(frozen=True, slots=True)
class Evidence:
    active: bool = False
    # When the score crossed towards the other state, if it has stayed there since.
    pending_since: Nanos | None = None

    def after_gap(self) -> Evidence:
        return Evidence(self.active)


def weigh(evidence: Evidence, time: Nanos, score: float, limits: Limits, doubtful: bool = False) -> Evidence:
    """A doubtful window counts towards the on-delay, but cannot cut it short."""
    if evidence.active:
        crossed, delay = score < limits.threshold - limits.deadband, limits.off_delay_s
    else:
        at_once = score >= limits.immediate and not doubtful
        crossed, delay = score > limits.threshold, 0 if at_once else limits.on_delay_s
    if not crossed:
        return evidence if evidence.pending_since is None else Evidence(evidence.active)
    since = time if evidence.pending_since is None else evidence.pending_since
    return Evidence(not evidence.active) if time - since >= nanos(delay) else Evidence(evidence.active, since)


def in_alarm(times: Iterable[Nanos], scores: Iterable[float], limits: Limits) -> list[bool]:
    """The alarm flag of each window in one unbroken run that starts unalarmed."""
    evidence, flags = Evidence(), []
    for time, score in zip(times, scores, strict=True):
        evidence = weigh(evidence, time, score, limits)
        flags.append(evidence.active)
    return flags
