"""What a detector gives, and the shape of one."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.evidence import Limits
from cmr_agent.domain.explanation import Finding
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Windows


@dataclass(frozen=True, slots=True)
class Scores:
    """A row per window. The tables have a column per scored tag: causes, then effects."""

    time: NDArray[np.int64]
    score: NDArray[np.float32]  # finite; higher is worse
    unfamiliar: NDArray[np.bool_]
    shares: NDArray[np.float32]  # each row sums to 1; a missing effect has 0
    # Means over the window in the tag's own unit, NaN where there is none. `band` is a half-width.
    observed: NDArray[np.float32]
    expected: NDArray[np.float32]
    band: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.time)


@dataclass(frozen=True, slots=True)
class Expectation:
    """Sample by sample, shaped (window, scored tag, sample), in the tags' own units."""

    expected: NDArray[np.float32]
    band: NDArray[np.float32]


class Detector(Protocol):
    """A fitted model version. It never changes, so threads may share it."""

    @property
    def spec(self) -> StageSpec: ...

    @property
    def limits(self) -> Limits: ...

    @property
    def device(self) -> str: ...

    @property
    def fallback(self) -> str | None:
        """Why scoring has moved from the GPU to the CPU, if it has."""

    def score(self, windows: Windows, memory: Any = None) -> tuple[Scores, Any]:
        """`memory` is what the call for the preceding windows returned, or None after a gap.

        Scores do not depend on how the windows are split over calls.
        """

    def expect(self, windows: Windows) -> Expectation: ...

    def explain(self, window: Windows, shares: NDArray[np.float32]) -> tuple[Finding, ...]:
        """The leading tags of one window, largest share first."""
