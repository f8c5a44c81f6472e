"""What can go wrong in the simulated plant."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from cmr_agent.adapters.plant.layout import SENSORS
from cmr_agent.config.suggest import closest
from cmr_agent.domain.errors import UserError


class FaultKind(StrEnum):
    WORN_PUMP = "worn_pump"  # size: the share of its flow that is lost
    STICKING_VALVE = "sticking_valve"  # size: the share of its travel by which it stops short
    LEAK = "leak"  # size: the share of the flow meters' span that drains from the tank
    REPLAYED_SENSOR = "replayed_sensor"  # shows a healthy recording from another day
    FROZEN_SENSOR = "frozen_sensor"
    SENSOR_OFFSET = "sensor_offset"  # size: a share of the sensor's span, of either sign


TARGETS = {
    FaultKind.WORN_PUMP: ("P101", "P201", "P301"),
    FaultKind.STICKING_VALVE: ("MV101", "MV301"),
    FaultKind.LEAK: ("LIT101", "LIT301"),
    FaultKind.REPLAYED_SENSOR: tuple(SENSORS),
    FaultKind.FROZEN_SENSOR: tuple(SENSORS),
    FaultKind.SENSOR_OFFSET: tuple(SENSORS),
}


@dataclass(frozen=True, slots=True)
class Fault:
    """Times are plant seconds since its start. The fault grows evenly to `size` over `ramp_s`.

    Sensor faults change only what is reported: the controller goes on seeing the true value.
    """

    kind: FaultKind
    tag: str
    start_s: float = 0
    end_s: float = math.inf
    size: float = 0.12
    ramp_s: float = 0

    def __post_init__(self) -> None:
        if self.tag not in TARGETS[self.kind]:
            raise UserError(f"Write {self.kind}:TAG with one of {', '.join(TARGETS[self.kind])}.")
        lowest = -1 if self.kind == FaultKind.SENSOR_OFFSET else 0
        if not lowest <= self.size <= 1:
            raise UserError(f"The size of {self.kind} is a share from {lowest} to 1, such as 0.1 for 10%.")
        if not self.start_s < self.end_s:
            raise UserError(f"{self.kind} on {self.tag} must end after it starts.")

    def active(self, seconds: NDArray[np.int64]) -> NDArray[np.bool_]:
        return (seconds >= self.start_s) & (seconds < self.end_s)

    def severity(self, seconds: NDArray[np.int64]) -> NDArray[np.float64]:
        grown = np.clip((seconds - self.start_s) / self.ramp_s, 0, 1) if self.ramp_s else 1.0
        return np.where(self.active(seconds), self.size * grown, 0.0)


def parse_fault(text: str, duration: Callable[[str], float]) -> Fault:
    """From the likes of "worn_pump:P301,start=10m,size=0.1,ramp=2h"."""
    head, *details = (part.strip() for part in text.split(","))
    kind, _, tag = head.partition(":")
    if kind not in TARGETS:
        raise UserError(f"{kind!r} is not a kind of fault. {closest(kind, TARGETS)}")
    numbers = {}
    for detail in details:
        key, _, value = detail.partition("=")
        if key in ("start", "end", "ramp"):
            numbers[f"{key}_s"] = duration(value)
        elif key == "size" and re.fullmatch(r"-?\d*\.?\d+", value):
            numbers[key] = float(value)
        else:
            raise UserError(f"{detail!r} is not part of a fault. Write it like start=10m, end=1h, ramp=2d or size=0.1.")
    return Fault(FaultKind(kind), tag, **numbers)


# Faults that keep every sensor within its healthy range, each with the stage that should notice.
IN_RANGE = {
    "worn pump": ("P3", Fault(FaultKind.WORN_PUMP, "P301")),
    "sticking valve": ("P3", Fault(FaultKind.STICKING_VALVE, "MV301")),
    "replayed sensor": ("P3", Fault(FaultKind.REPLAYED_SENSOR, "LIT301")),
    "compensated wear": ("P2", Fault(FaultKind.WORN_PUMP, "P201")),
}
