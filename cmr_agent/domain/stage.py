"""What a stage is, and the states that it can be in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction
from typing import Literal


class StageState(StrEnum):
    COLLECTING = "collecting"
    WARMING_UP = "warming_up"
    MONITORING = "monitoring"
    STOPPED = "stopped"
    UNFAMILIAR = "unfamiliar"
    DEGRADED = "degraded"
    NO_DATA = "no_data"
    OUT_OF_SERVICE = "out_of_service"

    @property
    def scoring(self) -> bool:
        return self in (StageState.MONITORING, StageState.UNFAMILIAR, StageState.DEGRADED)


@dataclass(frozen=True, slots=True)
class Condition:
    """True while a command tag is above a level."""

    tag: str
    above: float = 0.5


@dataclass(frozen=True, slots=True)
class Trigger:
    """Where a machine's cycles lie: while a tag is high, from one rise to the next, or from one change to the next."""

    tag: str
    above: float = 0.5
    cycle: Literal["while_high", "rise_to_rise", "change_to_change"] = "while_high"


@dataclass(frozen=True)
class StageSpec:
    """All that a model is tied to: one fitted under another spec does not apply."""

    name: str
    causes: tuple[str, ...]
    effects: tuple[str, ...]
    period: Fraction
    window: int
    stride: int
    context: tuple[str, ...] = ()
    quantities: Mapping[str, str] = field(default_factory=dict)
    running: Condition | None = None
    trigger: Trigger | None = None

    @property
    def window_s(self) -> float:
        return float(self.window * self.period)

    @property
    def effect_rows(self) -> slice:
        return slice(len(self.causes), len(self.causes) + len(self.effects))

    @property
    def scored(self) -> tuple[str, ...]:
        """The tags that have a share in a score."""
        return self.causes + self.effects

    @property
    def channels(self) -> tuple[str, ...]:
        """The rows of a window."""
        return self.scored + self.context

    @property
    def tags(self) -> tuple[str, ...]:
        """The rows of a frame: the channels, then any other tag that a condition reads."""
        conditions = tuple(each.tag for each in (self.running, self.trigger) if each)
        return tuple(dict.fromkeys(self.channels + conditions))
