from fractions import Fraction

import pytest

from cmr_agent.adapters.storage import Storage
from cmr_agent.adapters.storage.inventory import holdings
from cmr_agent.config.load import parse_config
from cmr_agent.domain.records import Mark, ModelAction, ModelEvent, PeriodLabel, StageSamples
from cmr_agent.domain.time import SECOND
from tests.storage.records import at, config, frame, noise, raised, recorded, returned, samples, scores, sql

DAY = 86_400


@pytest.fixture
def aged(tmp_path, database_url):
    """Opens the storage on a given day."""
    return lambda day, **settings: Storage(config(tmp_path, database_url, **settings), clock=lambda: at(day * DAY))


def days(storage, stage="P3"):
    return [(start - at(0)) // SECOND // DAY for start, _ in storage.history.spans(stage)]


def model(version, action, day):
    periods = ((at(day * DAY), at(day * DAY + 5)),) if action is ModelAction.CREATED else ()
    return ModelEvent(f"{version}{action}", "P3", at(day * DAY), action, version, "refit", periods=periods)


def test_old_samples_go_unless_something_rests_on_them(aged):
    alarm = raised(2 * DAY + 1000)
    with aged(20, samples_days=5) as storage:
        storage.import_frames([("P3", frame(-900 * DAY, 10))])
        storage.journal.commit([samples(day * DAY, 10) for day in range(20)])
        storage.journal.commit([alarm, returned(alarm, 2 * DAY + 2000)])
        storage.journal.commit([Mark("m", "P3", at(3 * DAY), at(3 * DAY + 1), PeriodLabel.HEALTHY, "e", "", at(0))])
        for version, day, action in ((1, 5, "approved"), (2, 7, "activated"), (3, 9, "activated")):
            storage.journal.commit([model(version, ModelAction.CREATED, day), model(version, ModelAction(action), day)])
        storage.tidy()
        assert days(storage) == [-900, 2, 3, 5, 9, 15, 16, 17, 18, 19]


def test_each_kind_has_its_own_age_and_open_alarms_have_none(aged):
    closed = raised(0)
    with aged(100, scores_days=50, journal_days=95) as storage:
        storage.journal.commit([scores([0]), scores([60 * DAY]), closed, returned(closed, 1), raised(2, "a2")])
        storage.journal.commit([raised(10 * DAY, "a3", "P4")])
        storage.tidy()
        assert sql(storage.database, "SELECT time_ns FROM scores") == [(at(60 * DAY),)]
        assert len(list(storage.history.scores("P3"))) == 1
        assert [alarm.id for alarm in storage.history.alarms()] == ["a3", "a2"]
        assert storage.history.entries().total == 1


def test_a_large_stage_does_not_evict_a_small_one(aged):
    with aged(20, samples_mb=0.2) as storage:
        for day in range(20):
            storage.journal.commit([StageSamples("P3", noise(day * DAY, 2000)), samples(day * DAY, 10, stage="P4")])
        storage.tidy()
        assert 150_000 < sum(each.bytes for each in holdings(storage.database, "north")) <= 200_000
        assert (days(storage), days(storage, "P4")) == (list(range(14, 20)), list(range(20)))


def test_a_fast_stage_keeps_a_ring_an_excerpt_and_a_spread_of_whole_windows(tmp_path, database_url):
    period, stage = Fraction(1, 1000), {"causes": ["MV"], "effects": ["LIT"], "period_s": 0.001, "window": 1500}
    limits = {"high_rate_ring_mb": 0.3, "high_rate_sample_mb": 0.6, "high_rate_excerpt_s": 3}
    data = {"gateway": "north", "database": database_url, "stages": {"P3": stage}, "storage": limits}
    with Storage(parse_config(data, tmp_path), clock=lambda: at(400)) as storage:
        storage.journal.commit([raised(100)])
        for second in range(0, 400, 2):
            storage.journal.commit([StageSamples("P3", noise(second * 1000, 2000, period))])
            storage.journal.spool.seal()
            if second % 40 == 38:
                storage.tidy()
        runs = [((run.start - at(0)) / SECOND, len(run) / 1000) for run in recorded(storage.history, period=period)]
        assert storage.history.extent("P3").bytes < 0.3e6 + 0.6e6 + 2 * 0.25e6  # the excerpt touches two blocks
    assert sum(runs[-1]) == 400 and runs[-1][1] >= 16
    assert any(start <= 95.5 and start + length >= 103 for start, length in runs)
    sampled = [start for start, length in runs[:-1] if length >= 6 and not 90 < start < 104]
    assert len(sampled) >= 3 and sampled[-1] - sampled[0] > 150


def test_the_leftovers_of_a_killed_import_are_cleared_away(aged):
    with aged(0) as storage:
        storage.import_frames([("P3", frame(0, 10))])
        with storage.database.writing() as connection:
            connection.exec_driver_sql("UPDATE imports SET finished = false")
        storage.tidy()
        assert sql(storage.database, "SELECT count(*) FROM blocks") == [(1,)]  # it may still be running
    with aged(2) as storage:
        storage.tidy()
        assert sql(storage.database, "SELECT count(*) FROM blocks") == [(0,)]
