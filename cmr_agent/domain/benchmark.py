"""A labelled data set on which detectors are compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.detector_settings import Preset
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run

HEALTHY = 0

# What counts as one example: a sample, with the newest score; a whole trial, with its highest; or a window.
Unit = Literal["row", "segment", "window"]


@dataclass(frozen=True)
class Trial:
    """An unbroken test recording."""

    run: Run
    faults: NDArray[np.int32]  # per sample: HEALTHY, or the number of a fault

    @classmethod
    def throughout(cls, run: Run, fault: int) -> Self:
        return cls(run, np.broadcast_to(np.int32(fault), len(run)))


@dataclass(frozen=True)
class Split:
    healthy: Sequence[Run]
    trials: Sequence[Trial]


@dataclass(frozen=True)
class Benchmark:
    name: str
    spec: StageSpec
    splits: Sequence[Split]
    unit: Unit
    subsets: Mapping[str, Sequence[int]]  # faults that are also reported apart, such as the hard ones
    pooled: bool = False  # faults count by their number of examples, not equally
    preset: Preset | None = None  # the paper's settings for this data
    notes: Sequence[str] = ()
