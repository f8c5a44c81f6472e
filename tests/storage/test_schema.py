import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from cmr_agent.adapters.storage import Database, Storage, StorageError, tables
from cmr_agent.adapters.storage.backup import restore
from cmr_agent.adapters.storage.database import REVISION, VERSION_TABLE
from tests.storage.records import acknowledged, assert_same, at, config, frame, raised, recorded, sql

MIGRATE = """
import os, sys
from sqlalchemy import event
from cmr_agent.adapters.storage import Database
import alembic.command
database = Database(sys.argv[1], wait_s=120)
if sys.argv[2:]:
    dies = lambda connection, cursor, statement, *_: sys.argv[2] in statement and os.kill(os.getpid(), 9)
    event.listen(database.engine, "after_cursor_execute", dies)
print(flush=True)
sys.stdin.read()
database.migrate()
"""


def migrating(url, *killed_after):
    command = [sys.executable, "-c", MIGRATE, url, *killed_after]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def test_the_migrated_schema_equals_the_tables(storage):
    with storage.database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []
        for table in tables.metadata.sorted_tables:
            keys = inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert keys == table.primary_key.columns.keys()
        assert sorted(inspect(connection).get_view_names()) == ["alarms", "journal", "scores"]
    settings = Config()
    settings.set_main_option("script_location", "cmr_agent:migrations")
    assert ScriptDirectory.from_config(settings).get_current_head() == REVISION


def test_a_killed_migration_leaves_nothing_and_rivals_all_succeed(database_url):
    killed, rivals = migrating(database_url, "CREATE VIEW alarms"), [migrating(database_url) for _ in range(2)]
    with closing(Database(database_url)) as database:
        killed.communicate()
        assert killed.returncode == -9
        assert inspect(database.engine).get_table_names() == []
        for rival in rivals:
            rival.stdout.readline()
        for rival in rivals:
            rival.stdin.close()
        assert [rival.wait() for rival in rivals] == [0, 0]
        assert sql(database, f"SELECT * FROM {VERSION_TABLE}") == [(REVISION,)]


def test_a_later_schema_or_journal_is_refused(storage, tmp_path, database_url):
    with storage.database.writing() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with closing(Database(database_url)) as database, pytest.raises(StorageError, match="newer cmr-agent"):
        database.migrate()
    with storage.journal.store.writing() as connection:
        connection.exec_driver_sql("PRAGMA user_version = 9999")
    with pytest.raises(StorageError, match="newer cmr-agent"):
        Storage(config(tmp_path, database_url))


def test_state_written_by_the_first_release_still_opens(tmp_path):
    """The sample is a backup, with rows in its database and in its spool. Add others beside it; never rewrite it."""
    sample = Path(__file__).with_name("state-0001.zip")
    assert {"journal.db", "cmr-agent.db"} <= set(zipfile.ZipFile(sample).namelist())
    restore(config(tmp_path), sample)
    with Storage(config(tmp_path)) as storage:
        assert_same(recorded(storage.history, start=at(0)), [frame(0, 230)])
        assert_same(recorded(storage.history, end=at(-1)), [frame(-10, 10, np.pi)])
        assert sum(len(each.scores) for each in storage.history.scores("P3")) == 101
        assert storage.journal.open_alarms() == storage.history.alarms() == [acknowledged(raised(5), 6).alarm]
        assert storage.history.sample_chart("P3", ["MV"], at(0), at(999), 1).high.max() == 229
        assert storage.history.score_chart("P3", at(0), at(999), 1).model_version[0] == 1
