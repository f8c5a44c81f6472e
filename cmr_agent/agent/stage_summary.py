"""What can be said of a stage with or without a daemon: its layout, and how much more data it needs."""

from contextlib import suppress

from cmr_agent.adapters.storage import Storage, StorageError
from cmr_agent.domain.detector_settings import samples_needed
from cmr_agent.domain.stage import StageSpec, StageState
from cmr_agent.domain.status import StageStatus
from cmr_agent.domain.time import spoken


def bare_status(spec: StageSpec, state: StageState, detail: str) -> StageStatus:
    return StageStatus(
        state, detail, spec.causes, spec.effects, float(spec.period), spec.window, spec.stride, spec.context
    )


def stored_seconds(storage: Storage, stage: str) -> float:
    with suppress(StorageError):
        if extent := storage.history.extent(stage):
            return extent.seconds
    return 0.0


def seconds_needed(spec: StageSpec, stored_s: float) -> float:
    return max(float(samples_needed(spec) * spec.period) - stored_s, 0.0)


def collecting_detail(stage: str, needed_s: float) -> str:
    if needed_s:
        return f"Needs {spoken(needed_s)} more healthy data before it can be calibrated"
    return f"Has enough data: run `cmr-agent calibrate --stage {stage}`"
