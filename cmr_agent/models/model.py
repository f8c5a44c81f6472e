"""A model version as stored: one immutable unit that can be read without torch."""

from dataclasses import dataclass

from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.domain.evidence import Limits
from cmr_agent.domain.stage import StageSpec
from cmr_agent.models.arrays import Indices, Singles, Weights
from cmr_agent.models.modes import Modes
from cmr_agent.models.packing import unpack
from cmr_agent.models.report import Report
from cmr_agent.models.scaling import Scaling


@dataclass(frozen=True)
class Learned:
    """What training gives, and a refit leaves alone. Tuples of integers are rows of a window."""

    spec: StageSpec
    settings: DetectorSettings
    scaling: Scaling
    inputs: tuple[int, ...]  # what the networks read
    pruned: tuple[int, ...]
    screened: tuple[int, ...]  # effects with too weak a linear mechanism to have theirs scored
    forecasters: tuple[Weights, ...]  # each trained without one fold
    peers: Singles
    published: Weights | None


@dataclass(frozen=True)
class Sample:
    """Held-out features of a bounded number of healthy windows, rare modes among them."""

    values: Singles
    keys: Singles
    published: dict[str, Singles]
    fold: Indices


@dataclass(frozen=True)
class Calibration:
    """What healthy windows look like to the networks. A refit renews it."""

    modes: Modes
    tails: dict[str, tuple[float, float]]  # each score's healthy centre and spread
    slow_spread: Singles | None  # of each accumulated feature; None if nothing is accumulated
    stray: Singles  # each tag's usual departure from its peers, step by step
    bank: Sample


@dataclass(frozen=True)
class Model:
    learned: Learned
    calibration: Calibration
    limits: Limits
    report: Report

    @property
    def spec(self) -> StageSpec:
        return self.learned.spec

    @property
    def settings(self) -> DetectorSettings:
        return self.learned.settings


def read_model(data: bytes) -> Model:
    return unpack(data, Model)
