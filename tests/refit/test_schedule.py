from collections import Counter
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from cmr_agent.adapters.model_store import Request, StageModels
from cmr_agent.agent.refit.agenda import Agenda, Job
from cmr_agent.agent.refit.schedule import Schedule
from cmr_agent.config.load import parse_config
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import DAY, HOUR, NEVER, SECOND, from_datetime, to_datetime


def at(text):
    return from_datetime(datetime.fromisoformat(text))


def runs(cron, start, end, zone="Europe/Helsinki"):
    schedule, times = Schedule(None, cron, zone), [at(start)]
    while (due := schedule.after(times[-1])) < at(end):
        assert due > times[-1]
        times.append(due)
    return times[1:]


def configured(tmp_path, **refit):
    return parse_config({"refit": refit, "stages": {"P3": {"causes": ["a"], "effects": ["b"]}}}, tmp_path)


@pytest.mark.parametrize("zone", ["Europe/Helsinki", "America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("cron", ["30 3 * * *", "0 3 * * *", "0 4 * * *", "15 2 * * *", "30 0 * * *"])
def test_a_daily_refit_runs_once_on_each_day_of_a_year(cron, zone):
    times = runs(cron, "2026-01-01T00:00Z", "2027-01-01T00:00Z", zone)
    days = Counter(to_datetime(time).astimezone(ZoneInfo(zone)).date() for time in times)
    assert len(days) == 365 and set(days.values()) == {1}


@pytest.mark.parametrize("day", ["2026-03-28", "2026-10-24"])
def test_an_hourly_refit_runs_every_hour_as_the_clocks_change(day):
    times = runs("0 * * * *", f"{day}T00:00Z", to_datetime(at(f"{day}T00:00Z") + 3 * DAY).isoformat())
    assert len(times) == 71 and {after - before for before, after in pairwise(times)} == {HOUR}


def test_a_run_late_in_the_repeated_hour_is_not_repeated():
    due = Schedule(None, "30 3 * * *", "Europe/Helsinki").after(at("2026-10-25T03:10+02:00"))
    assert due == at("2026-10-26T03:30+02:00")


def test_the_next_run_is_shown_with_its_zone():
    schedule = Schedule(None, "30 3 * * *", "Europe/Helsinki")
    assert schedule.shown(schedule.after(at("2026-03-28T12:00Z"))) == "2026-03-29T04:30:00+03:00 Europe/Helsinki"


@pytest.mark.parametrize(
    ("weekdays", "expected"),
    [("0", "Sun"), ("7", "Sun"), ("1-3", "Mon Tue Wed"), ("fri-sun", "Fri Sat Sun"), ("*/3", "Wed Sat Sun")],
)
def test_weekdays_are_numbered_as_in_cron(weekdays, expected):
    times = runs(f"0 12 * * {weekdays}", "2026-06-01T00:00Z", "2026-06-08T00:00Z", "UTC")
    assert " ".join(to_datetime(time).strftime("%a") for time in times) == expected


@pytest.mark.parametrize(
    ("refit", "words"),
    [
        ({"cron": "30 3 * *", "timezone": "UTC"}, "refit.cron"),
        ({"cron": "0 0 31 2 *", "timezone": "UTC"}, "can occur"),
        ({"cron": "0 0 * * 9", "timezone": "UTC"}, "refit.cron"),
        ({"cron": "30 3 * * *"}, "needs its zone"),
        ({"timezone": "Helsinki"}, "refit.timezone"),
        ({"cron": "30 3 * * *", "timezone": "UTC", "interval_s": 60}, "not both"),
        ({"interval_s": 0}, "refit.interval_s"),
    ],
)
def test_a_bad_schedule_is_refused_by_name(tmp_path, refit, words):
    with pytest.raises(UserError, match=words):
        configured(tmp_path, **refit)


def due(config, now, job=Job.REFIT, **state):
    tasks = Agenda(config).tasks("P3", StageModels(activations=(1,), **state), now)
    return min((task.due for task in tasks if task.job is job), default=NEVER)


def test_refits_are_daily_by_default_and_retrains_are_off(tmp_path):
    assert due(configured(tmp_path), DAY, approved_at=DAY) == 2 * DAY
    assert due(configured(tmp_path), DAY, Job.RETRAIN, approved_at=DAY) == NEVER
    assert due(configured(tmp_path, enabled=False), DAY, approved_at=DAY) == NEVER


def test_a_week_of_missed_runs_is_made_up_once(tmp_path):
    config, now = configured(tmp_path, cron="30 3 * * *", timezone="UTC"), 10 * DAY + 12 * HOUR
    assert due(config, now, last_runs={"refit": 3 * DAY}) < now
    assert due(config, now, last_runs={"refit": now}) == 11 * DAY + 3 * HOUR + 1800 * SECOND


def test_a_run_stamped_by_a_wrong_clock_does_not_stop_the_schedule(tmp_path):
    assert due(configured(tmp_path), 10 * DAY, approved_at=DAY, last_runs={"refit": 4000 * DAY}) <= 10 * DAY


def test_a_baseline_is_fitted_once_collected_even_with_refits_off(tmp_path):
    config, baseline = configured(tmp_path, enabled=False), Request(DAY, "eng", "overhaul")
    assert due(config, DAY, Job.BASELINE, baseline=baseline) == 2 * DAY
    assert due(config, 2 * DAY, Job.BASELINE, baseline=baseline, last_runs={"baseline": 2 * DAY}) == 2 * DAY + 6 * HOUR
    assert due(config, 3 * DAY, Job.BASELINE, baseline=baseline, awaiting_approval=2) == NEVER
