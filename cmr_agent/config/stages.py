"""The `[stages.NAME]` tables."""

from collections import Counter
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from cmr_agent.config.base import Period, Table
from cmr_agent.domain.alarms import Priority
from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.domain.stage import Condition, Trigger

MAX_WINDOW = 2**20


def _tag_alone(value: Any) -> Any:
    return {"tag": value} if isinstance(value, str) else value


class StageSettings(Table):
    causes: tuple[str, ...] = Field(min_length=1)
    effects: tuple[str, ...] = Field(min_length=1)
    context: tuple[str, ...] = ()
    period_s: Period = Fraction(1)
    window: int = Field(256, ge=4, le=MAX_WINDOW)
    stride: int | None = Field(None, ge=1)
    running: Annotated[Condition, BeforeValidator(_tag_alone)] | None = None
    trigger: Annotated[Trigger, BeforeValidator(_tag_alone)] | None = None
    uncertain: Literal["score", "learn", "drop"] = "score"
    priority: Priority = Priority.HIGH
    shadow: bool = False
    threshold: PositiveFloat | None = None
    on_delay_s: NonNegativeFloat | None = None
    off_delay_s: NonNegativeFloat | None = None
    deadband: NonNegativeFloat | None = None
    not_scoring_after_s: PositiveFloat | None = None
    detector: DetectorSettings = DetectorSettings()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        repeated = [tag for tag, count in Counter(self.causes + self.effects + self.context).items() if count > 1]
        if repeated:
            raise ValueError(f"{repeated[0]} is listed twice; a tag is one of a cause, an effect or context")
        if self.stride and self.stride > self.window:
            raise ValueError(f"stride must be at most the window of {self.window}, or some samples are never scored")
        if self.threshold and (self.deadband or 0) >= self.threshold:
            raise ValueError("deadband must be below threshold, or an alarm could never clear")
        for key, condition in (("running", self.running), ("trigger", self.trigger)):
            if condition and condition.tag in self.effects:
                raise ValueError(
                    f"{key} reads the effect {condition.tag}; use a command tag, or a dead machine would hide itself"
                )
        return self
