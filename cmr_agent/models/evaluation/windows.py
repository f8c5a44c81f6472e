"""Windows for the baselines, which score each one on its own."""

from collections.abc import Iterator, Sequence

import numpy as np

from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run
from cmr_agent.models.arrays import Singles
from cmr_agent.models.healthy import windows_per_chunk
from cmr_agent.models.replay import windows_of


def all_windows(runs: Sequence[Run], spec: StageSpec) -> list[Singles]:
    """Views, each shaped (channel, sample)."""
    return [window for run in runs for window in windows_of(run, spec).values]


def batches(runs: Sequence[Run], spec: StageSpec) -> Iterator[Singles]:
    windows, size = all_windows(runs, spec), windows_per_chunk(spec)
    return (np.stack(windows[first : first + size]) for first in range(0, len(windows), size))
