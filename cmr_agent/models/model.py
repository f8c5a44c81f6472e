"""A model version as stored: one immutable unit that can be read without torch."""

from dataclasses import dataclass

from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.domain.evidence import Limits
from cmr_agent.domain.stage import StageSpec
from cmr_agent.models.arrays import Singles, Weights
from cmr_agent.models.packing import unpack
from cmr_agent.models.report import Report
from cmr_agent.models.scaling import Scaling


@dataclass(frozen=True)
class Learned:
    """What training gives, and a refit leaves alone."""

    spec: StageSpec
    settings: DetectorSettings
    scaling: Scaling
    inputs: tuple[int, ...]  # the rows that the networks read as causes
    forecasters: tuple[Weights, ...]
    published: Weights | None


@dataclass(frozen=True)
class Calibration:
    bank: dict[str, Singles]
    centre: dict[str, Singles]
    precision: dict[str, Singles]
    tails: dict[str, Singles]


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
