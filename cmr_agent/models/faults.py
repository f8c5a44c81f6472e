"""Sensor faults injected into healthy data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from cmr_agent.domain.figures import figure
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.windows import Run
from cmr_agent.models.arrays import Floats
from cmr_agent.models.model import read_model

Kind = Literal["offset", "drift", "gain", "lag", "noise", "stuck"]

_MOST_PROBES = 6


@dataclass(frozen=True)
class Fault:
    """`size` is in the tag's unit; for a gain it is a fraction and for a lag, samples. A drift ends at `size`."""

    kind: Kind
    tag: str
    size: float = 0.0

    def __str__(self) -> str:
        return f"{self.tag} stuck" if self.kind == "stuck" else f"{self.kind} of {figure(self.size)} on {self.tag}"


def distort(signal: Floats, kind: Kind, size: float, rng: np.random.Generator) -> Floats:
    """The last axis is time."""
    samples = signal.shape[-1]
    match kind:
        case "offset":
            return signal + size
        case "drift":
            return signal + np.linspace(0, size, samples, dtype=np.float32)
        case "gain":
            return signal * (1 + size)
        case "lag":
            return signal[..., np.maximum(np.arange(samples) - round(size), 0)]
        case "noise":
            return signal + size * rng.standard_normal(signal.shape, np.float32)
        case "stuck":
            return np.repeat(signal[..., :1], samples, -1)


def inject(runs: Sequence[Run], spec: StageSpec, fault: Fault, seed: int = 0) -> list[Run]:
    """Copies of the runs, each with the fault from its first sample."""
    row, rng = spec.channels.index(fault.tag), np.random.default_rng(seed)
    faulty = [replace(run, values=run.values.copy()) for run in runs]
    for run in faulty:
        run.values[row] = distort(run.values[row], fault.kind, fault.size, rng)
    return faulty


def probes(model: bytes) -> list[Fault]:
    """Faults that this model catches with some room to spare, so its successor should too."""
    stored = read_model(model)
    scale = dict(zip(stored.spec.channels, stored.learned.scaling.scale.tolist(), strict=True))
    effects = sorted(stored.report.effects, key=lambda effect: -effect.explained)[:_MOST_PROBES]
    sizes = {effect.tag: 2 * effect.offset if effect.offset else 5 * scale[effect.tag] for effect in effects}
    return [Fault("offset", tag, sign * size) for tag, size in sizes.items() for sign in (1, -1)]
