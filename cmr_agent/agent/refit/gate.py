"""What a candidate must show before it replaces the active model. Runs in the executor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import pdtr

from cmr_agent.agent.monitor import stage_limits
from cmr_agent.agent.refit.sampling import length, part_of
from cmr_agent.config.stages import StageSettings
from cmr_agent.domain.evidence import in_alarm
from cmr_agent.domain.scores import Detector
from cmr_agent.domain.time import spoken
from cmr_agent.domain.windows import Run
from cmr_agent.models.faults import Fault, inject
from cmr_agent.models.replay import WEEK_S, count_raised, replay

_BAD_LUCK = 0.05  # how often a candidate that is just within its budget is refused
_MOST_TIME_IN_ALARM = 0.05
_PROBE_RUNS, _PROBE_STRIDES = 12, 12
_CAUGHT = 0.75  # the share of a fault's windows over the threshold at which a model has caught it
_KEPT = 0.7  # how much of the approved model's share a candidate must keep


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    text: str


def keeps_budget(candidate: Detector, held_out: Sequence[Run], settings: StageSettings) -> Check:
    flags = _alarm_flags(candidate, held_out, settings)
    alarms, share = sum(map(count_raised, flags)), float(np.concatenate(flags).mean())
    seconds, budget = float(length(held_out) * candidate.spec.period), settings.detector.false_alarms_per_week
    plausible = alarms == 0 or 1 - pdtr(alarms - 1, budget * seconds / WEEK_S) >= _BAD_LUCK
    text = f"{alarms} false alarms in {spoken(seconds)} of held-out data, for a budget of {budget:g} a week"
    text += f", and {share:.1%} of that time in alarm" if alarms else ""
    return Check("false_alarms", bool(plausible) and share <= _MOST_TIME_IN_ALARM, text)


def detects_injected(candidate: Detector, approved: Detector, held_out: Sequence[Run], faults: list[Fault]) -> Check:
    """The measure is the approved model and not the active one, or small losses would add up."""
    spec = candidate.spec
    spread = held_out[:: -(-len(held_out) // _PROBE_RUNS)]
    strides = _PROBE_STRIDES * _PROBE_RUNS // len(spread)
    runs = [part_of(run, 0, min(len(run), spec.window + strides * spec.stride)) for run in spread]
    caught, missed = 0, []
    for fault in faults:
        faulty = inject(runs, spec, fault)
        if (before := _share_over(approved, faulty)) >= _CAUGHT:
            caught += 1
            if _share_over(candidate, faulty) < _KEPT * before:
                missed.append(str(fault))
    if not caught:
        return Check("injected_faults", False, "the approved model catches no injected fault, so nothing can be shown")
    text = f"it detects {caught - len(missed)} of the {caught} injected faults that the approved model does"
    return Check("injected_faults", not missed, text + (f", missing: {', '.join(missed[:3])}" if missed else ""))


def detects_real(
    candidate: Detector, earlier: Sequence[Detector], alarms: Mapping[str, Sequence[Run]], settings: StageSettings
) -> Check:
    def raises(detector: Detector, runs: Sequence[Run]) -> bool:
        return any(flags.any() for flags in _alarm_flags(detector, runs, settings))

    known = [alarm for alarm, runs in alarms.items() if any(raises(detector, runs) for detector in earlier)]
    missed = [alarm for alarm in known if not raises(candidate, alarms[alarm])]
    text = f"it raises {len(known) - len(missed)} of {len(known)} alarms marked real"
    return Check("real_alarms", not missed, text + (f", missing: {', '.join(missed[:3])}" if missed else ""))


def _alarm_flags(detector: Detector, runs: Sequence[Run], settings: StageSettings) -> list[NDArray[np.bool_]]:
    """By the live rules, for each unbroken stretch. The time between a machine's cycles is no break."""
    limits = stage_limits(detector.limits, settings)
    if not detector.spec.trigger:
        return [replay(detector, [run], limits).alarm for run in runs]
    cycles = replay(detector, runs)
    return [np.array(in_alarm(cycles.time.tolist(), cycles.score.tolist(), limits))]


def _share_over(detector: Detector, runs: Sequence[Run]) -> float:
    return float((replay(detector, runs).score > detector.limits.threshold).mean())
