"""The heavy part of a refit, which runs in the executor: measure drift, make a candidate, put it through the gate."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from cmr_agent.agent.refit.sampling import length, periods_of, pieces_of, rejoined
from cmr_agent.config.stages import StageSettings
from cmr_agent.domain.detector_settings import samples_needed
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run
lazy from cmr_agent.agent.refit import gate
lazy from cmr_agent.models.detector import load
lazy from cmr_agent.models.drift import drift
lazy from cmr_agent.models.faults import probes
lazy from cmr_agent.models.fit import fit
lazy from cmr_agent.models.refit import refit

_BLOCKS, _HELD_OUT_EVERY = 20, 4
_DRIFT_GONE = 0.6


@dataclass(frozen=True)
class Trial:
    spec: StageSpec
    settings: StageSettings
    approved: bytes
    active: bytes
    base: bytes | None  # the model to refit, or None to train new weights
    recent: Sequence[Run] = ()  # to measure drift on
    eligible: Sequence[Run] = ()
    reference: Sequence[Run] = ()  # the approved model's own data, which new weights must learn too
    accepted: Sequence[Run] = ()  # a mode that is new on purpose
    real_alarms: dict[str, list[Run]] = field(default_factory=dict)


@dataclass(frozen=True)
class DriftReading:
    level: float
    tag: str
    text: str

    @property
    def reported(self) -> bool:
        return self.level >= 1

    @property
    def gone(self) -> bool:
        """Between this and `reported` the alarm stays as it is, so that it cannot come and go by the day."""
        return self.level < _DRIFT_GONE


@dataclass(frozen=True)
class Finding:
    drift: DriftReading | None = None
    model: bytes | None = None  # a candidate that passed
    learned: tuple[tuple[int, int], ...] = ()
    refusal: str = ""
    checks: list[dict[str, Any]] = field(default_factory=list)


def enough_to_split(spec: StageSpec) -> int:
    """The samples that leave enough to fit on, once some are held out."""
    return samples_needed(spec) * 3 // 2


def split(runs: Sequence[Run], spec: StageSpec) -> tuple[list[Run], list[Run]]:
    """Data to learn from and data to hold out, in blocks spread over the period."""
    total = length(runs)
    block = max(total // _BLOCKS, 2 * spec.window)
    learned: list[Run] = []
    held_out: list[Run] = []
    seen = held = 0
    for piece in (piece for run in runs for piece in pieces_of(run, block)):
        seen += len(piece)
        if held + len(piece) <= seen / _HELD_OUT_EVERY:
            held += len(piece)
            held_out.append(piece)
        else:
            learned.append(piece)
    return rejoined(learned, spec), rejoined(held_out, spec)


def run_trial(trial: Trial) -> Finding:
    drift = _drift(trial, trial.recent)
    if drift and drift.reported:
        return Finding(drift, refusal=drift.text)
    if not (trial.eligible or trial.accepted):
        return Finding(drift)
    if (earlier := _drift(trial, trial.eligible)) and earlier.reported:
        return Finding(drift, refusal=f"in the eligible data, {earlier.text}")
    try:
        return _judge_candidate(trial, drift)
    except UserError as error:
        return Finding(drift, refusal=str(error).rstrip("."))


def _drift(trial: Trial, runs: Sequence[Run]) -> DriftReading | None:
    if length(runs) < samples_needed(trial.spec):
        return None
    measured = drift(trial.approved, runs)
    return DriftReading(measured.level, measured.tag, measured.text())


def _judge_candidate(trial: Trial, drift: DriftReading | None) -> Finding:
    spec, settings = trial.spec, trial.settings
    reference, eligible, accepted = (split(runs, spec) for runs in (trial.reference, trial.eligible, trial.accepted))
    learned = rejoined(reference[0] + eligible[0] + accepted[0], spec)
    familiar = reference[1] + eligible[1]
    model = refit(trial.base, learned) if trial.base else fit(learned, spec, settings.detector)
    candidate, approved = load(model), load(trial.approved)
    earlier = [approved, load(trial.active)] if trial.real_alarms else []
    checks = [
        gate.keeps_budget(candidate, familiar + accepted[1], settings),
        gate.detects_injected(candidate, approved, familiar, probes(trial.approved)),
        gate.detects_real(candidate, earlier, trial.real_alarms, settings),
    ]
    refusal = "; ".join(check.text for check in checks if not check.passed)
    return Finding(drift, None if refusal else model, periods_of(learned), refusal, list(map(asdict, checks)))
