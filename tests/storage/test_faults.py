import resource
import signal
import sqlite3
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from cmr_agent.adapters.storage import Database, Storage, StorageError, forwarding, reserve
from cmr_agent.config.secret import Secret
from cmr_agent.domain.alarms import Action, AlarmState
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.records import StageSamples
from cmr_agent.domain.samples import Frame
from tests.storage.records import (
    acknowledged,
    assert_same,
    at,
    config,
    frame,
    noise,
    raised,
    recorded,
    samples,
    scores,
    sql,
)
from tests.support.processes import until


@contextmanager
def started(settings):
    with Storage(settings, clock=lambda: at(0)) as storage:
        storage.start()
        yield storage


def drained(storage):
    until(lambda: not any(records for records, _ in storage.journal.spool.totals().values()) and storage.status().ok)


def test_what_was_buffered_through_outages_is_stored_once(tmp_path, own_postgres):
    own_postgres.stop()
    with started(config(tmp_path, own_postgres.url, flush_s=0.05)) as storage:
        journal, alarm = storage.journal, raised(25)
        for first, events in ((0, []), (20, [alarm, acknowledged(alarm, 30)])):
            for second in range(first, first + 20):
                assert journal.commit([samples(second, 1), scores([second])])
            assert journal.commit(events)
            until(lambda: f"127.0.0.1:{own_postgres.port}" in storage.status().detail)
            with pytest.raises(StorageError):
                recorded(storage.history)
            assert storage.lenient_history.entries().total == len(events)
            assert_same(recorded(storage.lenient_history), [frame(first, 20)])
            own_postgres.start()
            drained(storage)
            own_postgres.stop(crash=True)
        until(lambda: not storage.status().ok)  # noticed with nothing to send
        own_postgres.start()
        until(lambda: storage.status().ok)
        assert_same(recorded(storage.history), [frame(0, 40)])
        assert sql(storage.database, "SELECT time_ns FROM scores ORDER BY 1") == [(at(s),) for s in range(40)]
        assert sql(storage.database, "SELECT time_ns FROM journal ORDER BY 1") == [(at(25),), (at(30),)]
        assert storage.status().dropped_samples == 0


def test_an_alarm_sends_the_samples_behind_it_early(tmp_path, monkeypatch):
    monkeypatch.setattr(forwarding, "_FLUSH_ON_ALARM_S", 0)
    with started(config(tmp_path, flush_s=3600)) as storage:
        storage.journal.commit([samples(0, 10), scores([9])])
        until(lambda: sql(storage.database, "SELECT kind FROM blocks") == [("scores",)])
        storage.journal.commit([raised(9)])
        until(lambda: sql(storage.database, "SELECT length FROM blocks WHERE kind = 'samples'") == [(10,)])


def test_a_crash_between_storing_and_striking_off_doubles_nothing(storage):
    storage.journal.commit([samples(0, 10), scores(range(10)), raised(3)])
    storage.journal.spool.seal()
    parcel = storage.journal.spool.next_parcel()
    storage.database.store("north", parcel.events(), parcel.blocks())
    assert_same(recorded(storage.history), [frame(0, 10)])
    storage.flush()
    counts = [sql(storage.database, f"SELECT count(*) FROM {name}") for name in ("blocks", "scores", "journal")]
    assert counts == [[(2,)], [(10,)], [(1,)]]


def test_a_locked_database_holds_up_no_commit(tmp_path):
    with started(config(tmp_path, flush_s=0.05)) as storage:
        storage.database.migrate()
        with closing(sqlite3.connect(storage.database.path, timeout=60, isolation_level=None)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            assert storage.journal.commit([samples(0, 5), raised(1)])
            until(lambda: "locked" in storage.status().detail)
            assert storage.journal.commit([samples(5, 5)])
            assert_same(recorded(storage.history), [frame(0, 10)])
        drained(storage)
        assert sql(storage.database, "SELECT id FROM alarms") == [("a1",)]


def test_a_full_spool_drops_samples_then_scores_and_never_alarms(tmp_path, own_postgres):
    own_postgres.stop()
    with started(config(tmp_path, own_postgres.url, spool_mb=0.05, flush_s=0.05)) as storage:
        alarm = raised(0)
        storage.journal.commit([alarm, acknowledged(alarm, 1), scores(range(10))])
        for first in range(0, 10_000, 500):
            storage.journal.commit([StageSamples("P3", noise(first, 500))])
            storage.journal.spool.seal()
        until(lambda: "spool is full" in storage.status().detail and storage.status().spool_bytes <= 50_000)
        until(lambda: sum(size for _, size in storage.journal.spool.totals().values()) <= 50_000)
        (kept,) = recorded(storage.lenient_history)
        assert kept.end == at(9999)
        until(lambda: storage.status().dropped_samples == 20_000 - kept.values.size)
        assert storage.status().dropped_scores == 0
        storage.reconfigure(config(tmp_path, own_postgres.url, spool_mb=1e-6))
        until(lambda: (storage.status().dropped_samples, storage.status().dropped_scores) == (20_000, 10))
        own_postgres.start()
        storage.flush()
        assert [entry.action for entry in storage.history.all_entries()] == [Action.ACKNOWLEDGED, Action.RAISED]


@contextmanager
def no_writes():
    """The kernel refuses every write that this process makes to a file."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_disk_that_refuses_everything_is_survived(tmp_path, capsys):
    with Storage(config(tmp_path)) as storage:
        journal, alarm = storage.journal, raised(12)
        journal.commit([samples(0, 10)])
        with no_writes():
            durable = journal.commit([samples(10, 10, stage="P4"), scores([10]), alarm], notify=lambda _: ["mail"])
            journal.commit([samples(10, 10)])
        status = storage.status()
        assert not durable and not status.ok and str(tmp_path / "state") in status.detail
        assert (status.dropped_samples, status.dropped_scores) == (40, 1)
        assert journal.commit([samples(20, 10), samples(20, 10, stage="P4")])
        assert storage.status().ok
        assert_same(recorded(storage.history), [frame(0, 10), frame(20, 10)])
        assert_same(recorded(storage.history, "P4"), [frame(20, 10)])
        assert (journal.open_alarms(), journal.outbox.pending()) == ([alarm.alarm], 1)


def test_a_full_disk_gives_its_reserve_to_alarms_alone(tmp_path, monkeypatch):
    with Storage(config(tmp_path)) as storage:
        journal, parts = storage.journal, [noise(0, 100), noise(100, 100_000), noise(100_100, 1), noise(100_101, 9)]
        journal.reserve.claim()
        journal.commit([StageSamples("P3", parts[0])])
        with journal.store.engine.connect() as connection:  # the pool's only one
            pages = connection.exec_driver_sql("PRAGMA page_count").scalar_one()
            connection.exec_driver_sql(f"PRAGMA max_page_count = {pages + 20}")
        with monkeypatch.context() as patch:
            patch.setattr(reserve.shutil, "disk_usage", lambda _: SimpleNamespace(free=reserve.SIZE))
            assert journal.commit([StageSamples("P3", parts[1]), raised(0)])
            assert journal.commit([StageSamples("P3", parts[2]), acknowledged(raised(0), 1)])
            assert "disk is full" in storage.status().detail and not (tmp_path / "state" / "reserve").exists()
        journal.commit([StageSamples("P3", parts[3])])
        assert storage.status().ok and (tmp_path / "state" / "reserve").stat().st_size == reserve.SIZE
        assert storage.status().dropped_samples == 2 * 100_001
        assert_same(recorded(storage.history), Frame.join([parts[0], parts[3]]))
        assert journal.open_alarms()[0].acknowledged


def test_alarms_of_a_lost_journal_do_not_stand_for_ever(tmp_path, database_url):
    with Storage(config(tmp_path / "lost", database_url)) as storage:
        storage.journal.commit([raised(0)])
    with started(config(tmp_path / "new", database_url)) as storage:
        storage.journal.commit([raised(5, "a2")])
        until(lambda: storage.history.alarm("a1").state is AlarmState.NORMAL)
        assert storage.history.alarm("a2").active


def test_notifications_wait_in_order_and_outlast_a_restart(tmp_path):
    first, second = raised(0), raised(1, "a2")
    with Storage(config(tmp_path)) as storage:
        storage.journal.commit([first, second], notify=lambda entry: ["mail", "chat"])
    with Storage(config(tmp_path)) as storage:
        outbox = storage.journal.outbox
        mail, chat, *_ = outbox.due(at(0))
        outbox.postpone(mail.id, at(60))
        outbox.delivered(chat.id)
        assert [(each.target, each.entry) for each in outbox.due(at(1))] == [("chat", second)]
        assert [each.attempts for each in outbox.due(at(60))] == [1, 0, 0]
        assert len(outbox.due(at(-100_000))) == 3  # the clock has stepped back
        outbox.keep_targets(["chat"])
        assert outbox.pending() == 1


def test_a_damaged_block_is_named_and_not_read_as_data(storage):
    storage.import_frames([("P3", frame(0, 10))])
    with storage.database.writing() as connection:
        connection.exec_driver_sql("UPDATE blocks SET data = substr(data, 1, 30)")
    with pytest.raises(StorageError, match="unreadable"):
        recorded(storage.history)


@pytest.mark.parametrize(
    "url", ["postgresql://cmr:hunter2@/cmr?host={}", "postgres://cmr@/cmr?host={}&password=hunter2", "hunter2"]
)
def test_no_message_shows_a_password(tmp_path, url):
    with pytest.raises(UserError) as refusal:
        Database(url.format(tmp_path)).migrate()
    assert "hunter2" not in str(refusal.value)


def test_the_password_is_read_when_it_is_needed(postgres, postgres_url, monkeypatch):
    with postgres.connect() as connection:
        connection.execute("CREATE ROLE guarded LOGIN SUPERUSER PASSWORD 'p@ss/word'")
    url = postgres_url.replace("cmr@", "guarded@")
    with closing(Database(url, Secret(env="CMR_TEST_PASSWORD"))) as database:
        with pytest.raises(StorageError, match="CMR_TEST_PASSWORD is not set"):
            database.migrate()
        monkeypatch.setenv("CMR_TEST_PASSWORD", "hunter2")
        with pytest.raises(StorageError, match="authentication failed") as refusal:
            database.migrate()
        assert "hunter2" not in str(refusal.value)
        monkeypatch.setenv("CMR_TEST_PASSWORD", "p@ss/word")
        assert sql(database, "SELECT current_user") == [("guarded",)]
