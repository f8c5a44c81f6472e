"""Why a window scored as it did, in data and in one sentence."""

from dataclasses import dataclass
from enum import StrEnum

from cmr_agent.domain.time import Nanos


class Pattern(StrEnum):
    ABOVE = "above"
    BELOW = "below"
    NOISIER = "noisier"
    QUIETER = "quieter"
    OUT_OF_STEP = "out_of_step"
    UNSEEN_STATE = "unseen_state"


@dataclass(frozen=True, slots=True)
class Finding:
    """One tag's part in a score, in its own unit. Traces span the window in at most 512 finite points."""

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
            return f"{tag} is at {finding.observed:.4g}, a state not seen in healthy running"


def _distance(finding: Finding, unit: str) -> str:
    difference = abs(finding.observed - finding.expected)
    # A percentage misleads around zero, and hides a small change on a large base.
    if finding.expected > finding.band and 0.01 <= difference / finding.expected <= 1:
        return f"{difference / finding.expected:.0%}"
    return f"{difference:.3g} {unit}".strip()


def _listed(names: tuple[str, ...]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
