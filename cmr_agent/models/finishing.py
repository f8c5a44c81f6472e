"""From trained networks and held-out features to a whole model. A fit and a refit both end here."""

import numpy as np

from cmr_agent.domain.evidence import Limits, in_alarm
from cmr_agent.models.arrays import Floats
from cmr_agent.models.calibration import HeldOut, cross_compare, sample_of, with_memory
from cmr_agent.models.healthy import Healthy
from cmr_agent.models.model import Calibration, Model
from cmr_agent.models.probing import describe_effects
from cmr_agent.models.reader import Reader
from cmr_agent.models.replay import count_raised
from cmr_agent.models.report import Report, Stretch
from cmr_agent.models.thresholds import derive_limits


def finish(
    reader: Reader, healthy: Healthy, held: HeldOut, left_out: tuple[Stretch, ...] = (), at_least: Limits | None = None
) -> Model:
    """`held` starts with the windows of `healthy`, and may go on with those of an earlier bank."""
    learned, spec, runs = reader.learned, healthy.spec, healthy.runs
    modes, terms = cross_compare(learned, held)
    tails, slow_spread, scores = with_memory(learned, held, terms, healthy.hop)
    surprises = reader.peers.surprises(healthy.windows(healthy.some(256)))
    stray = (
        np.sqrt(np.square(reader.peers.departures(surprises)).mean(0)) + learned.scaling.floor[: len(spec.scored), None]
    )
    calibration = Calibration(modes, tails, slow_spread, stray, sample_of(learned, held.features, held.fold))

    budget = learned.settings.false_alarms_per_week
    rows = np.flatnonzero(held.fair[: len(healthy)])
    first = held.first[rows] | (np.diff(rows, prepend=-2) > 1)
    limits, expected = derive_limits(scores[rows], first, healthy.hop, spec, budget, at_least)
    samples = sum(map(len, runs))
    report = Report(
        start=min(run.start for run in runs),
        end=max(run.end for run in runs),
        samples=samples,
        seconds=float(samples * spec.period),
        runs=len(runs),
        left_out=left_out,
        pruned=tuple(spec.causes[row] for row in learned.pruned),
        effects=describe_effects(reader, healthy, calibration, limits.threshold),
        threshold=limits.threshold,
        on_delay_s=limits.on_delay_s,
        provisional=limits.provisional,
        budget_per_week=budget,
        expected_per_week=expected,
        held_out_alarms=_alarms(healthy, np.where(held.fair, scores, 0), limits),
    )
    return Model(learned, calibration, limits, report)


def _alarms(healthy: Healthy, scores: Floats, limits: Limits) -> int:
    runs = np.split(np.arange(healthy.recorded), np.flatnonzero(healthy.first[: healthy.recorded])[1:])
    states = (in_alarm([healthy.time_of(int(row), 0) for row in rows], scores[rows].tolist(), limits) for rows in runs)
    return sum(count_raised(np.array(each, bool)) for each in states)
