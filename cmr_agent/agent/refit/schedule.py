"""When a job is next due, given when it last ran. Nothing else is remembered, so a missed run is made up once."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cmr_agent.config.refit import RefitSettings, cron_trigger
from cmr_agent.domain.time import NEVER, SECOND, Nanos, from_datetime, nanos, to_datetime


class Schedule:
    def __init__(self, interval_s: float | None, cron: str | None, zone: str) -> None:
        self._interval_s = interval_s
        self._zone = ZoneInfo(zone)
        # As in cron, a line that names its hours goes by the face of the clock: once in a repeated hour,
        # and an hour late for a skipped one. Any other line goes by elapsed time.
        self._by_clock_face = cron is not None and cron.split()[1] != "*"
        self._trigger = cron and cron_trigger(cron, UTC if self._by_clock_face else self._zone)

    def after(self, time: Nanos) -> Nanos:
        """The first run after this time, or NEVER."""
        if not self._trigger:
            return time + nanos(self._interval_s) if self._interval_s else NEVER
        if not self._by_clock_face:
            return from_datetime(self._fire_after(to_datetime(time)))
        face = to_datetime(time).astimezone(self._zone).replace(tzinfo=UTC, fold=0)
        while True:
            face = self._fire_after(face)
            if (due := from_datetime(face.replace(tzinfo=self._zone))) > time:
                return due

    def shown(self, time: Nanos) -> str | None:
        if time >= NEVER:
            return None
        return f"{to_datetime(time).astimezone(self._zone).isoformat(timespec='seconds')} {self._zone.key}"

    def _fire_after(self, moment: datetime) -> datetime:
        assert self._trigger
        next_second = to_datetime((from_datetime(moment) // SECOND + 1) * SECOND)
        fire: datetime = self._trigger.get_next_fire_time(None, next_second)
        return fire


def schedules(settings: RefitSettings) -> dict[str, Schedule]:
    """By job."""
    given = {
        "retrain": (settings.retrain_interval_s, settings.retrain_cron),
        "refit": (settings.interval_s, settings.cron),
    }
    return {
        job: Schedule(interval_s, cron, settings.timezone) if settings.enabled else Schedule(None, None, "UTC")
        for job, (interval_s, cron) in given.items()
    }
