from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from cmr_agent.adapters.storage import EntryFilter, Storage
from cmr_agent.domain.alarms import Action, AlarmState, Hold, JournalEntry, Outage
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.records import Mark, ModelAction, ModelEvent, Origin, PeriodLabel, StageSamples
from cmr_agent.domain.samples import Frame, Quality
from cmr_agent.domain.time import SECOND
from tests.storage.records import (
    ONE,
    T0,
    TAGS,
    acknowledged,
    assert_same,
    at,
    config,
    frame,
    noise,
    raised,
    recorded,
    returned,
    samples,
    scores,
    sql,
)


def test_samples_read_the_same_at_every_step_of_their_way(storage):
    for second in range(200):
        storage.journal.commit([samples(second, 1), samples(2 * second, 2, stage="P4")])
        if second < 150:
            storage.flush()
        elif second == 170:
            storage.journal.spool.seal()
    for step in (lambda: None, storage.flush, storage.tidy):
        step()
        assert_same(recorded(storage.history), [frame(0, 200)])
        assert_same(recorded(storage.history, "P4"), [frame(0, 400)])
        assert_same(recorded(storage.history, start=at(10), end=at(180)), [frame(10, 171)])
    assert sql(storage.database, "SELECT max(length), count(*) FROM blocks WHERE stage = 'P3'") == [(64, 5)]


def test_gaps_stay_gaps_and_are_not_counted_as_data(storage):
    assert storage.history.extent("P3") is None
    storage.journal.commit([samples(0, 10), samples(10, 10), samples(100, 5)])
    assert_same(recorded(storage.history), [frame(0, 20), frame(100, 5)])
    assert storage.history.spans("P3") == [(at(0), at(19)), (at(100), at(104))]
    assert storage.history.extent("P3").seconds == 25


def test_live_data_wins_and_other_origins_fill_its_holes(storage):
    live = frame(10, 10)
    live.values[1, 2:4], live.quality[1, 2:4] = np.nan, Quality.BAD
    storage.import_frames([("P3", frame(0, 30, 0.002))])
    storage.journal.commit([samples(13, 10, 0.001, Origin.BACKFILL), StageSamples("P3", live)])
    (result,) = recorded(storage.history)
    origins = np.round((result.values - frame(0, 30).values)[1] * 1000)
    assert origins.tolist() == [2] * 10 + [0, 0, 2, 1] + [0] * 6 + [1] * 3 + [2] * 7
    assert not result.quality.any()


def test_a_clock_that_steps_back_overwrites_nothing(storage):
    for first, offset in ((0, 0.0), (12, 0.5)):
        for second in range(first, first + 20):
            storage.journal.commit([samples(second, 1, offset), scores([second], 1 + offset)])
            storage.flush()
    storage.tidy()
    assert_same(recorded(storage.history), Frame.join([frame(0, 20), frame(20, 12, 0.5)]))
    counts = sql(storage.database, "SELECT score, count(*) FROM scores GROUP BY score ORDER BY score")
    assert counts == [(1.0, 20), (1.5, 20)]


def test_changed_tags_and_periods_keep_what_still_applies(storage):
    fine = Frame.of(TAGS, Fraction(1, 4), 4 * T0 + 1, np.tile(np.arange(1, 40) / 4, (2, 1)))
    coarse = Frame.of(TAGS, Fraction(10), T0 // 10 + 5, np.ones((2, 5)))
    later = frame(10, 5, tags=("NEW", "LIT"))
    for each in (fine, later, coarse):
        storage.journal.commit([StageSamples("P3", each)])
    (result,) = recorded(storage.history, tags=("LIT", "NEW"))
    assert result.first_slot == T0 + 1
    np.testing.assert_array_equal(result.values[0], [*range(1, 10), *later.values[1]])
    np.testing.assert_array_equal(result.values[1], [np.nan] * 9 + [*later.values[0]])
    assert result.quality[1, 0] == Quality.MISSING
    assert storage.history.extent("P3").periods == (Fraction(1, 4), ONE, Fraction(10))


def test_a_fast_machine_is_stored_exactly(storage):
    period = Fraction(1, 64000)
    parts = [noise(0, 200_000, period), noise(200_000, 999, period), noise(200_999, 64_000, period)]
    for part in parts:
        storage.journal.commit([StageSamples("P3", part)])
    storage.flush()
    assert_same(recorded(storage.history, period=period), Frame.join(parts))


def test_a_read_is_not_disturbed_by_blocks_being_merged(storage):
    for second in range(70):
        storage.journal.commit([samples(second, 1)])
        storage.journal.spool.seal()
        if second == 50:
            storage.flush()
    reading = storage.history.frames("P3", TAGS, ONE)
    first = next(reading)
    storage.tidy()
    assert_same(Frame.join([first, *reading]), [frame(0, 70)])


def test_scores_keep_every_column_and_their_version(storage):
    for second in range(130):
        storage.journal.commit([scores([second], second / 10, version=1 + (second >= 100))])
    for step in (lambda: None, storage.tidy):
        step()
        found = list(storage.history.scores("P3", at(20), at(119)))
        assert np.concatenate([each.scores.time for each in found]).tolist() == [at(s) for s in range(20, 120)]
        assert [each.model_version for each in found for _ in each.states] == [1] * 80 + [2] * 20
        assert np.concatenate([each.alarm for each in found]).tolist() == [False] * 11 + [True] * 89
        assert found[0].scores.expected[0].tolist() == [11, 22]
    query = f"SELECT gateway, stage, score, threshold, state, leading_tag, time FROM scores WHERE time_ns = {at(5)}"
    ((*row, time),) = sql(storage.database, query)
    assert row == ["north", "P3", 0.5, 3.0, "monitoring", "LIT"]
    assert (time if isinstance(time, str) else time.timestamp()) in ("2027-01-15T08:00:05.000Z", T0 + 5)


def test_an_alarm_keeps_its_latest_revision_whatever_the_order(storage):
    first = raised(10)
    seen = acknowledged(first, 5)
    storage.journal.commit([first, seen])
    storage.journal.commit([first])
    assert storage.journal.open_alarms() == [seen.alarm]
    assert storage.history.alarm("a1") == seen.alarm
    assert storage.history.entries().total == 2
    assert sql(storage.database, "SELECT id, kind, state FROM alarms") == [("a1", "anomaly", "acknowledged")]


def test_alarms_are_found_by_the_time_that_they_were_active(storage):
    past, standing = raised(10), raised(100, "a2")
    storage.journal.commit([past, returned(past, 20), standing, raised(15, "a3", stage="P4")])

    def ids(start, end):
        return [alarm.id for alarm in storage.history.alarms("P3", at(start), at(end))]

    assert (ids(0, 9), ids(15, 16), ids(21, 99), ids(500, 600), ids(0, 100)) == ([], ["a1"], [], ["a2"], ["a2", "a1"])
    assert [alarm.id for alarm in storage.journal.open_alarms()] == ["a3", "a2"]
    assert [each.time for each in storage.history.announcements(at(11))] == [at(15), at(100)]


def test_the_journal_pages_and_filters(storage):
    entries = [
        JournalEntry(
            f"e{n}", "north", at(n // 3), Action.NOTED, f"P{n % 2}", f"Note {n}%", "engineer" * (n < 5) or None
        )
        for n in range(25)
    ]
    storage.journal.commit(entries)
    first = storage.history.entries(limit=10)
    second = storage.history.entries(limit=20, before=first.cursor)
    assert (first.total, second.cursor) == (25, None)
    assert first.entries + second.entries == entries[::-1] == list(storage.history.all_entries())

    def count(**wanted):
        return storage.history.entries(EntryFilter(**wanted)).total

    assert (count(stage="P1"), count(user="engineer"), count(text="note 1%"), count(text="_")) == (12, 5, 1, 0)
    assert (count(start=at(1), end=at(2)), count(action=Action.RAISED), count(end=10**30)) == (6, 0, 25)
    with pytest.raises(UserError, match="not a place in the journal"):
        storage.history.entries(before="1_2_3")


def test_awkward_text_and_numbers_do_not_block_the_spool(storage):
    first = raised(0)
    first = replace(first, alarm=replace(first.alarm, score=float("inf"), raised_at=np.int64(at(0))))
    storage.journal.commit([first, acknowledged(first, 1, "'; DROP TABLE x; -- \0 \ud83d ä")])
    storage.flush()
    assert storage.history.entries().entries[0].reason == "'; DROP TABLE x; -- \0 ? ä"
    assert storage.history.alarm("a1").score == float("inf")
    assert storage.history.entries(EntryFilter(text="\0")).total == 1


def test_state_survives_a_restart_with_no_database(tmp_path):
    settings = config(tmp_path, f"postgresql://cmr@/cmr?host={tmp_path}")
    outage = Outage("P3", None, Hold("operator", "cleaning", at(60)))
    mark = Mark("m1", "P3", at(0), at(9), PeriodLabel.FAULTY, "engineer", "leak", at(10))
    event = ModelEvent("v1", "P3", at(3), ModelAction.APPROVED, 1, "calibrate", periods=((1, 2),), details={"k": [1.5]})
    with Storage(settings) as storage:
        assert storage.journal.commit([raised(0), mark, event], outages=[outage])
        storage.journal.put("last", {"P3": 5})
    with Storage(settings) as storage:
        journal = storage.journal
        assert (journal.outages(), journal.marks("P3"), journal.model_events()) == ([outage], [mark], [event])
        assert journal.open_alarms() == [raised(0).alarm]
        assert (journal.get("last"), journal.get("other"), journal.marks("P4")) == ({"P3": 5}, None, [])
        assert storage.lenient_history.entries().entries[0].alarm.state is AlarmState.UNACKNOWLEDGED


def test_gateways_with_the_same_stage_stay_apart(tmp_path, database_url):
    with (
        Storage(config(tmp_path / "a", database_url)) as north,
        Storage(config(tmp_path / "b", database_url, "south")) as south,
    ):
        north.journal.commit([samples(0, 5), raised(0)])
        south.journal.commit([samples(0, 5, 0.5), raised(1, gateway="south")])
        south.flush()
        assert_same(recorded(north.history), [frame(0, 5)])
        assert_same(recorded(north.history.of("south")), [frame(0, 5, 0.5)])
        assert [alarm.gateway for alarm in north.history.alarms()] == ["north"]
        assert [alarm.gateway for alarm in north.history.of("south").of(None).alarms()] == ["south", "north"]


def test_history_follows_a_renamed_host(tmp_path):
    with Storage(config(tmp_path)) as storage:
        storage.journal.commit([samples(0, 5), raised(0)])
    with Storage(config(tmp_path, gateway="renamed")) as storage:
        assert_same(recorded(storage.history), [frame(0, 5)])
        assert [alarm.gateway for alarm in storage.history.alarms() + storage.journal.open_alarms()] == ["renamed"] * 2


@pytest.mark.parametrize("buckets", [7, 60, 1000])
def test_a_sample_chart_keeps_peaks_and_gaps(storage, buckets):
    data = Frame.of(TAGS, ONE, T0, np.zeros((2, 100_000)))
    data.values[1, 12_345], data.values[1, 90_001] = 9, -7
    for first in [*range(0, 30_000, 2000), *range(70_000, 100_000, 2000)]:
        storage.journal.commit([StageSamples("P3", data.between(T0 + first, T0 + first + 2000))])
        storage.journal.spool.seal()
    chart = storage.history.sample_chart("P3", ["LIT", "OTHER"], at(0), at(99_999), buckets)
    assert buckets <= len(chart.time) <= buckets + 1
    assert (np.nanmax(chart.high[0]), np.nanmin(chart.low[0])) == (9, -7)
    assert abs(chart.time[np.nanargmax(chart.high[0])] + chart.width // 2 - at(12_345)) <= chart.width
    empty = (chart.time >= at(30_000)) & (chart.time + chart.width <= at(70_000))
    full = (chart.time + chart.width <= at(30_000)) & (chart.time >= at(0))
    assert empty.any() and np.isnan(chart.mean[0, empty]).all() and np.isnan(chart.mean[1]).all()
    assert not np.isnan(chart.mean[0, full]).any()
    assert chart.coverage[0].sum() * chart.width / SECOND == pytest.approx(60_000, rel=0.05)


def test_a_short_sample_chart_is_the_samples(storage):
    storage.journal.commit([samples(0, 50)])
    chart = storage.history.sample_chart("P3", TAGS, at(10) - 5, at(19))
    assert chart.time.tolist() == frame(10, 10).times().tolist()
    np.testing.assert_array_equal(chart.mean, frame(10, 10).values)


@pytest.mark.parametrize("buckets", [10, 5000])
def test_a_score_chart_keeps_peaks_gaps_and_changed_tags(storage, buckets):
    peak = np.where(np.arange(100) == 33, 8.0, 1.0)
    storage.journal.commit([scores(range(0, 1000, 10), peak), scores(range(9000, 10_000, 10), tags=("LIT", "NEW"))])
    chart = storage.history.score_chart("P3", at(0), at(9999), buckets, step=10 * SECOND)
    assert len(chart.time) == min(buckets, 1000)
    assert np.nanmax(chart.score) == 8 and chart.alarm.sum() == 1 and np.isnan(chart.score).mean() == 0.8
    assert chart.tags == ("MV", "LIT", "NEW")
    np.testing.assert_array_equal(chart.observed[:, [0, -1]], [[10, np.nan], [20, 10], [np.nan, 20]])
    assert storage.history.score_chart("P9", at(0), at(9)).shares.shape[0] == 0


def test_an_import_is_idempotent_however_it_is_cut(storage):
    first = storage.import_frames([("P3", frame(0, 600)), ("P3", frame(600, 400))])
    before = sql(storage.database, "SELECT * FROM blocks"), sql(storage.database, "SELECT * FROM imports")
    again = storage.import_frames(("P3", frame(start, 100)) for start in range(900, -1, -100))
    assert (first.added, again.added, again.replaced, again.unchanged) == (2000, 0, 0, 2000)
    assert before == (sql(storage.database, "SELECT * FROM blocks"), sql(storage.database, "SELECT * FROM imports"))


def test_a_later_import_corrects_an_earlier_one(storage):
    storage.import_frames([("P3", frame(0, 10))])
    result = storage.import_frames([("P3", frame(5, 10, 0.5))])
    assert (result.added, result.replaced) == (10, 10)
    assert_same(recorded(storage.history), Frame.join([frame(0, 5), frame(5, 10, 0.5)]))
    storage.import_frames([("P3", frame(0, 10))])
    assert_same(recorded(storage.history), Frame.join([frame(0, 10), frame(10, 5, 0.5)]))


def test_a_failed_import_is_never_seen_and_stores_nothing(storage):
    def failing():
        yield "P3", noise(0, 2_200_000)
        assert sql(storage.database, "SELECT count(*) FROM blocks") != [(0,)]
        assert storage.history.extent("P3") is None
        raise UserError("line 7 is unreadable")

    with pytest.raises(UserError, match="line 7"):
        storage.import_frames(failing())
    assert sql(storage.database, "SELECT count(*) FROM blocks") == [(0,)]
