"""What a detector takes: unbroken runs to learn from and windows to score."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.time import Nanos


@dataclass(frozen=True, slots=True)
class Run:
    """An unbroken stretch at least one window long, with no NaN. A machine cycle is a run of one window."""

    values: NDArray[np.float32]  # (channel, sample)
    start: Nanos
    end: Nanos  # the time of the last sample

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def time_of(self, sample: int) -> Nanos:
        return self.start + (self.end - self.start) * int(sample) // max(len(self) - 1, 1)


@dataclass(frozen=True, slots=True)
class Windows:
    """Successive windows, one stride apart. Only effects may hold NaN, and never all of them."""

    values: NDArray[np.float32]  # (window, channel, sample); may be a read-only strided view
    start: NDArray[np.int64]
    end: NDArray[np.int64]  # the time of each window's last sample
    after_gap: bool  # the first window does not follow on from the last one seen
    # Windows that hold a value from a missed poll, which can shift a step by a slot and look like a sudden fault.
    doubtful: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, part: slice) -> Windows:
        after_gap = self.after_gap and part.indices(len(self))[0] == 0
        doubtful = None if self.doubtful is None else self.doubtful[part]
        return Windows(self.values[part], self.start[part], self.end[part], after_gap, doubtful)
