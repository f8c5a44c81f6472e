"""A small linear machine, on which a few training steps are enough."""

from fractions import Fraction

import numpy as np

from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.time import SECOND
from cmr_agent.domain.windows import Run
from cmr_agent.models.detector import load
from cmr_agent.models.fit import fit

SPEC = StageSpec("rig", ("pump", "valve", "spare"), ("flow", "pressure", "drain"), Fraction(1), 16, 8)
PUMP, VALVE, SPARE, FLOW, PRESSURE, DRAIN = range(6)


def run_of(values, start_s=0):
    return Run(np.asarray(values, np.float32), start_s * SECOND, (start_s + len(values[0]) - 1) * SECOND)


def rig(samples=3000, seed=0, speeds=(40, 80)):
    """The spare pump never runs and the drain is always dry."""
    rng = np.random.default_rng(seed)
    pump = np.repeat(rng.uniform(*speeds, samples // 7 + 1), 7)[:samples]
    valve = np.repeat(rng.integers(2, size=samples // 11 + 1), 11)[:samples]
    flow = 0.1 * pump + 2 * valve + rng.normal(0, 0.1, samples)
    pressure = 3 * pump - 20 * valve + rng.normal(0, 2, samples)
    return run_of([pump, valve, np.zeros(samples), flow, pressure, np.zeros(samples)])


def fitted(runs=None, spec=SPEC, **settings):
    return fit(runs or [rig()], spec, DetectorSettings(**{"steps": 5, "d_model": 16, "layers": 1} | settings))


def detector_for(runs=None, spec=SPEC, **settings):
    return load(fitted(runs, spec, **settings))
