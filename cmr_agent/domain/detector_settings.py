"""How a detector is fitted: the `[detector]` table of the configuration."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DetectorSettings:
    false_alarms_per_week: float = 1.0
    seed: int = 0
