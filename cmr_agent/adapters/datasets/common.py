"""What the loaders share."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.benchmark import HEALTHY, Split
from cmr_agent.domain.slots import slot_time
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run

# A sensor that is out of its old range this often in normal running has drifted, and gives no fault away.
_DRIFTED = 0.05


def run_at(slot: int, values: NDArray[np.floating], period: Fraction) -> Run:
    return Run(values.astype(np.float32), slot_time(slot, period), slot_time(slot + values.shape[1] - 1, period))


def stealthy_faults(split: Split, spec: StageSpec) -> Sequence[int]:
    """Those that keep every effect within the range of the healthy data for as long as they last."""
    healthy = np.hstack([run.values[spec.effect_rows] for run in split.healthy])
    tested = np.hstack([trial.run.values[spec.effect_rows] for trial in split.trials])
    faults = np.concatenate([trial.faults for trial in split.trials])
    outside = (tested < healthy.min(axis=1, keepdims=True)) | (tested > healthy.max(axis=1, keepdims=True))
    normal = outside[:, faults == HEALTHY]
    telling = outside[normal.sum(axis=1) <= _DRIFTED * normal.shape[1]]
    if not len(telling):
        return []
    return sorted(set(faults.tolist()) - set(faults[telling.any(axis=0)].tolist()) - {HEALTHY})
