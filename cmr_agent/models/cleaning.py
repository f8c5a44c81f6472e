"""Finds the stretches of a "healthy" period that look faulty or shut down, and leaves them out."""

from collections.abc import Iterator, Sequence

import numpy as np

from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run
from cmr_agent.models.arrays import Flags, Indices
from cmr_agent.models.calibration import HeldOut, cross_compare, fit_tails
from cmr_agent.models.features import Layout
from cmr_agent.models.healthy import Healthy
from cmr_agent.models.model import Learned
from cmr_agent.models.report import Stretch
from cmr_agent.models.scorer import fused, shares

_MOST_LEFT_OUT = 0.25
_DOUBTED = 0.12  # the share of windows that do not get to say what is normal at first
_FAULTY, _SUSPECT, _WILD = 7.0, 3.5, 30.0  # scores
_FAULTY_RECORDING = 4.0  # where a whole recording departs, and leaving it out costs little
_RARE_STATE = 0.02
_MOST_STOPS = 3


def shutdowns(runs: Sequence[Run], spec: StageSpec) -> list[Stretch]:
    """Long stretches in which every actuator is off or no tag moves. If they recur, idling is a mode to learn."""
    causes = np.concatenate([run.values[: len(spec.causes)] for run in runs], 1)
    span = np.ptp(causes, axis=1)
    if not span.any():
        return []
    found = []
    for run in runs:
        off = (np.abs(run.values[: len(spec.causes)][span > 0]) <= 0.02 * span[span > 0, None]).all(0)
        still = (np.diff(run.values[: len(spec.scored)], prepend=np.nan) == 0).all(0)
        found += [
            Stretch(run.time_of(first), run.time_of(end - 1), "shut down", spec.causes[span.argmax()])
            for first, end in _spans(off | still)
            if end - first >= min(3 * spec.window, len(run))
        ]
    return found if len(merged(found, runs)) <= _MOST_STOPS else []


def faulty_stretches(learned: Learned, healthy: Healthy, held: HeldOut) -> list[Stretch]:
    """A mode that recurs is learned from the other folds and passes; a fault cannot be foretold from the causes."""
    spec, layout = learned.spec, Layout(learned.spec)
    error = held.features.values[:, layout.error]
    error = np.exp(error - np.median(error, 0)).sum(1)
    # Rotated copies vary more than the recordings, and would make their faults look ordinary.
    recorded = np.arange(len(error)) < healthy.recorded
    trusted = recorded & (error <= np.quantile(error[recorded], 1 - _DOUBTED))
    for _ in range(2):
        _, terms = cross_compare(learned, held, trusted)
        tails = fit_tails(terms, trusted)
        scores = fused(terms, tails)
        trusted = recorded & (scores <= max(_FAULTY, float(np.quantile(scores[recorded], 1 - _MOST_LEFT_OUT))))
    blame = shares(terms, tails, layout, np.zeros((len(scores), len(spec.scored)), bool))
    scores[in_rare_state(healthy)] = 0
    found = []
    for run in np.split(np.arange(healthy.recorded), np.flatnonzero(held.first[: healthy.recorded])[1:]):
        for first, end in _spans(scores[run] > _SUSPECT):
            rows = run[first:end]
            # A passing oddity is the tail that the threshold has to allow for.
            lasting = (scores[rows] > _FAULTY).sum() >= min(1.5 * spec.window / healthy.hop, len(run))
            if lasting or scores[run].min() > _FAULTY_RECORDING or scores[rows].max() > _WILD:
                times = healthy.time_of(rows[0], 0), healthy.time_of(rows[-1], spec.window - 1)
                found.append(Stretch(*times, "looks faulty", spec.scored[(scores[rows] @ blame[rows]).argmax()]))
    return found


def in_rare_state(healthy: Healthy) -> Flags:
    """Windows in which an on-off actuator is in a state that it seldom takes: unpractised, but not faulty."""
    rare = np.zeros(healthy.values.shape[1], bool)
    for values in healthy.values[: len(healthy.spec.causes)]:
        states, counts = np.unique(values, return_counts=True)
        if len(states) <= 3:
            rare |= np.isin(values, states[counts < _RARE_STATE * len(values)])
    before = np.concatenate([[0], rare.cumsum()])
    inside: Flags = before[healthy.starts + healthy.spec.window] > before[healthy.starts]
    return inside


def without(runs: Sequence[Run], stretches: Sequence[Stretch], spec: StageSpec) -> list[Run] | None:
    """What is left of the runs, or None if the stretches are too many to be the exception."""
    left = []
    for run in runs:
        keep, step = np.ones(len(run), bool), (run.end - run.start) / (len(run) - 1) or 1
        for each in stretches:
            if each.start <= run.end and each.end >= run.start:
                keep[max(round((each.start - run.start) / step), 0) : round((each.end - run.start) / step) + 1] = False
        left += [
            Run(run.values[:, first:end], run.time_of(first), run.time_of(end - 1))
            for first, end in _spans(keep)
            if end - first >= spec.window
        ]
    return left if sum(map(len, left)) >= (1 - _MOST_LEFT_OUT) * sum(map(len, runs)) else None


def merged(stretches: Sequence[Stretch], runs: Sequence[Run]) -> list[Stretch]:
    """In time order, with those joined that have no data between them."""
    starts, ends = (
        {run.start: place for place, run in enumerate(runs)},
        {run.end: place for place, run in enumerate(runs)},
    )
    joined: list[Stretch] = []
    for each in sorted(stretches, key=lambda stretch: stretch.start):
        last = joined[-1] if joined else None
        touches = last and (each.start <= last.end or starts.get(each.start) == ends.get(last.end, -2) + 1)
        if last and touches and last.reason == each.reason:
            joined[-1] = Stretch(last.start, max(last.end, each.end), last.reason, last.tag)
        else:
            joined.append(each)
    return joined


def _spans(flags: Flags) -> Iterator[tuple[int, int]]:
    edges: Indices = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True)
