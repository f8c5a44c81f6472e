from fractions import Fraction

import numpy as np
import pytest

from benchmarks.seasons import simulation
from cmr_agent.agent.refit.agenda import Job
from cmr_agent.domain.records import ModelAction
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.slots import slot_time
from cmr_agent.domain.stage import StageSpec


class Press:
    """A machine that works for 32 samples in every 40, and stands in for the plant."""

    def __init__(self, period):
        self.specs = {"P3": StageSpec("P3", ("force",), ("travel",), period, 32, 16)}
        self.period, self.elapsed_s, self.rng = period, 0, np.random.default_rng(0)

    def time_at(self, sample):
        return slot_time(int(1_700_000_000 / self.period) + sample, self.period)

    def advance(self, samples):
        first = int(1_700_000_000 / self.period) + self.elapsed_s
        force = np.where(np.arange(samples) % 40 < 8, 0, self.rng.uniform(1, 2, samples))
        self.elapsed_s += samples
        values = np.stack([force, 3 * force + self.rng.normal(0, 0.05, samples)])
        return {"P3": Frame.of(("force", "travel"), self.period, first, values)}


@pytest.mark.parametrize(
    ("period", "settings"),
    [
        (Fraction(1), {"trigger": "force"}),
        (Fraction(3600), {}),
        (Fraction(1, 64000), {}),
        (Fraction(1), {"running": "force", "detector": {"preset": "zema", "index": "hnsw"}}),
    ],
)
def test_every_kind_of_stage_can_be_refitted_and_retrained(period, settings):
    refit = {"quarantine_s": float(400 * period), "margin_s": 0}
    tables = {"settings": settings | {"period_s": str(period)}, "refit": refit, "detector": {"steps": 20}}
    with simulation(Press(period), **tables) as gateway:
        gateway.advance(8000)
        gateway.calibrate()
        gateway.advance(8000)
        for job in (Job.REFIT, Job.RETRAIN):
            outcome = gateway.run(job)
            assert outcome.event.action is ModelAction.ACTIVATED, outcome.event.reason
            assert outcome.drift.level < 1
