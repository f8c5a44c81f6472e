"""Short names for the array types of this package."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Singles = NDArray[np.float32]
Indices = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Weights = dict[str, NDArray[Any]]

# Called with the fraction done and the name of the current step.
Progress = Callable[[float, str], None]


def part_of(progress: Progress | None, start: float, end: float, name: str | None = None) -> Progress:
    """Progress of a step that takes up the given part of the whole."""

    def report(done: float, step: str) -> None:
        if progress:
            progress(start + (end - start) * done, name or step)

    return report
