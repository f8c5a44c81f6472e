"""Why a window scored as it did, in data and in one sentence."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.figures import figure
from cmr_agent.domain.time import Nanos

_PROMINENT = 0.25  # of the score


class Pattern(StrEnum):
    ABOVE = "above"
    BELOW = "below"
    NOISIER = "noisier"
    QUIETER = "quieter"
    OUT_OF_STEP = "out_of_step"
    UNSEEN_STATE = "unseen_state"


@dataclass(frozen=True, slots=True)
class Finding:
    """One tag's part in a score, in its own unit. Traces span the window in at most 512 finite points.

    The single values are means over the window, or since a shift that began within it.
    """

    tag: str
    share: float
    pattern: Pattern
    observed: float
    expected: float
    band: float
    depends_on: tuple[str, ...]
    observed_trace: tuple[float, ...] = ()
    expected_trace: tuple[float, ...] = ()
    band_trace: tuple[float, ...] = ()


@dataclass(frozen=True, slots=True)
class Explanation:
    onset: Nanos
    start: Nanos
    end: Nanos
    findings: tuple[Finding, ...]

    @property
    def prominent_tags(self) -> list[str]:
        return [finding.tag for finding in self.findings if finding.share >= _PROMINENT]


def onset(finding: Finding, start: Nanos, end: Nanos) -> Nanos:
    """Where in its window a tag's departure most likely began."""
    if len(finding.observed_trace) < 2:
        return start
    departure = np.subtract(finding.observed_trace, finding.expected_trace) / np.maximum(finding.band_trace, 1e-30)
    if finding.pattern not in (Pattern.ABOVE, Pattern.BELOW):
        departure = np.abs(departure) - np.quantile(np.abs(departure), 0.25)
    return start + (end - start) * shift_start(departure) // (len(departure) - 1)


def shift_start(departure: NDArray[np.floating[Any]]) -> int:
    """The sample from which on the departure is largest for its length."""
    remaining = np.arange(len(departure), 0, -1)
    return int((np.abs(np.cumsum(departure[::-1])[::-1]) / np.sqrt(remaining)).argmax())


def sentence(finding: Finding, unit: str = "") -> str:
    """Such as "FIT301 is 12% below what P301 and MV301 should give". Viewers add the onset in their own zone."""
    tag, drivers = finding.tag, _listed(finding.depends_on[:3])
    reference = f"what {drivers} should give" if drivers else "its expected value"
    match finding.pattern:
        case Pattern.ABOVE | Pattern.BELOW:
            return f"{tag} is {_distance(finding, unit)} {finding.pattern} {reference}"
        case Pattern.NOISIER:
            return f"{tag} moves more than it should"
        case Pattern.QUIETER:
            return f"{tag} moves less than it should"
        case Pattern.OUT_OF_STEP:
            return f"{tag} is not following {drivers or 'its usual course'}"
        case Pattern.UNSEEN_STATE:
            return f"{tag} is at {figure(finding.observed, 4)}, a state not seen in healthy running"


def _distance(finding: Finding, unit: str) -> str:
    difference = abs(finding.observed - finding.expected)
    # A percentage misleads around zero, and hides a small change on a large base.
    if finding.expected > finding.band and 0.01 <= difference / finding.expected <= 1:
        return f"{difference / finding.expected:.0%}"
    return f"{figure(difference)} {unit}".strip()


def _listed(names: tuple[str, ...]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
