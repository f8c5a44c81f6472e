"""The `[refit]` table."""

import re
from datetime import UTC, datetime, tzinfo
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, model_validator
lazy from apscheduler.triggers.base import BaseTrigger
lazy from apscheduler.triggers.combining import OrTrigger
lazy from apscheduler.triggers.cron import CronTrigger

from cmr_agent.config.base import Table

_TEN_YEARS_S = 3650 * 86400
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat", "sun")


def cron_trigger(line: str, zone: tzinfo) -> BaseTrigger:
    """Reads a line as cron does: Sunday is 0 or 7, and a day of the month or of the week will do."""
    minute, hour, day, month, weekday = line.split()
    weekdays = ",".join(name for part in weekday.lower().split(",") for name in _weekdays(part))
    either = not day.startswith("*") and not weekday.startswith("*")
    days = [(day, "*"), ("*", weekdays)] if either else [(day, weekdays)]
    return OrTrigger([CronTrigger(None, month, each, None, names, hour, minute, timezone=zone) for each, names in days])


def _weekdays(part: str) -> tuple[str, ...]:
    match = re.fullmatch(r"(\w+)(?:-(\w+))?(?:/(\d+))?", part.replace("*", "0-6"))
    if not match:
        raise ValueError(part)
    first, last = (int(name) if name.isdigit() else _WEEKDAYS.index(name) for name in (match[1], match[2] or match[1]))
    last = 7 if last == 0 < first else last
    if not first <= last <= 7:
        raise ValueError(part)
    return _WEEKDAYS[first : last + 1 : int(match[3] or 1)]


def _cron_line(line: str) -> str:
    try:
        comes = cron_trigger(line, UTC).get_next_fire_time(None, datetime(9990, 1, 1, tzinfo=UTC))
    except ValueError, OverflowError:
        comes = None
    if comes is None:
        raise ValueError('give a minute, hour, day, month and weekday that can occur, such as "30 3 * * *"')
    return line


def _zone_name(name: str) -> str:
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError('give a time zone such as "Europe/Helsinki" or "UTC"') from None
    return name


CronLine = Annotated[str, AfterValidator(_cron_line)]
Seconds = Annotated[float, Field(ge=0, le=_TEN_YEARS_S)]
SomeSeconds = Annotated[float, Field(ge=1, le=_TEN_YEARS_S)]


class RefitSettings(Table):
    enabled: bool = True
    interval_s: SomeSeconds = 86400
    cron: CronLine | None = None
    retrain_interval_s: SomeSeconds | None = None
    retrain_cron: CronLine | None = None
    timezone: Annotated[str, AfterValidator(_zone_name)] = "UTC"

    quarantine_s: Seconds = 86400
    margin_s: Seconds = 3600
    lookback_s: SomeSeconds = 7 * 86400
    drift_over_s: SomeSeconds = 86400
    baseline_s: SomeSeconds = 86400

    max_values: int = Field(4_000_000, ge=1000)
    calibration_max_values: int = Field(16_000_000, ge=1000)
    timeout_s: SomeSeconds = 4 * 3600
    keep_versions: int = Field(10, ge=2, le=1000)

    @model_validator(mode="after")
    def _one_schedule_each(self) -> Self:
        for interval, cron in (("interval_s", "cron"), ("retrain_interval_s", "retrain_cron")):
            if {interval, cron} <= self.model_fields_set:
                raise ValueError(f"give {interval} or {cron}, not both")
        if (self.cron or self.retrain_cron) and "timezone" not in self.model_fields_set:
            raise ValueError('a cron line needs its zone: add timezone = "Europe/Helsinki" or the like')
        return self
