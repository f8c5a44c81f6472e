import json
import zipfile

import pytest
from click.testing import CliRunner

from cmr_agent.adapters.storage import Storage
from cmr_agent.agent.cli import main
from cmr_agent.agent.control import daemon_lock
from cmr_agent.config.load import load_config
from cmr_agent.domain.records import Mark, ModelAction, ModelEvent, PeriodLabel
from tests.storage.records import acknowledged, at, frame, raised, recorded, samples, scores, sql

FILES = {"models/P3/1.model": b"weights", "hmi/users.json": b"{}", "pki/own/key.pem": b"secret"}


@pytest.fixture(autouse=True)
def unconfigured_logs(monkeypatch):
    monkeypatch.setattr("cmr_agent.agent.cli.options.configure_logging", lambda: None)


def site(folder, url=None, gateway="north"):
    folder.mkdir(exist_ok=True)
    path = folder / "cmr-agent.toml"
    path.write_text(f'gateway = "{gateway}"\n' + (f'database = "{url}"\n' if url else ""))
    return path


def db(path, *arguments, fails=False):
    result = CliRunner().invoke(main, ["db", *map(str, arguments), "--config", str(path)], catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output


def fill(storage, state_dir):
    mark = Mark("m1", "P3", at(0), at(9), PeriodLabel.FAULTY, "engineer", "leak", at(10))
    storage.import_frames([("P3", frame(-50, 50))])
    storage.journal.commit([samples(0, 100), scores(range(100)), raised(5), mark])
    storage.flush()
    storage.journal.commit([samples(100, 5), ModelEvent("v1", "P3", at(3), ModelAction.APPROVED, 1, "calibrate")])
    for name, content in FILES.items():
        (state_dir / name).parent.mkdir(parents=True)
        (state_dir / name).write_bytes(content)
    (state_dir / "pki/own/key.pem").chmod(0o600)


def everything(path):
    with Storage(load_config(path)) as storage:
        history = storage.history
        storage.flush()
        return (
            [(each.first_slot, each.values.tolist()) for each in recorded(history)],
            [each.scores.score.tolist() for each in history.scores("P3")],
            sql(storage.database, "SELECT stage, time_ns, score FROM scores ORDER BY time_ns"),
            [(alarm.id, alarm.state, alarm.explanation) for alarm in history.alarms() + storage.journal.open_alarms()],
            [(entry.id, entry.gateway == storage.gateway) for entry in history.all_entries()],
            history.marks() + history.model_events() + storage.journal.marks(),
        )


@pytest.mark.parametrize("target", ["default", "postgresql"])
def test_a_backup_taken_while_running_restores_everything(tmp_path, database_url, target, request):
    old, backup = site(tmp_path / "old", database_url), tmp_path / "backup.zip"
    new = site(
        tmp_path / "new", None if target == "default" else request.getfixturevalue("postgres").new_database(), "b"
    )
    with Storage(load_config(old)) as running:
        fill(running, tmp_path / "old" / "state")
        db(old, "backup", backup)
    db(new, "restore", backup)
    assert everything(new) == everything(old)
    assert len(everything(new)[0][0][1][0]) == 155
    assert {name: (tmp_path / "new" / "state" / name).read_bytes() for name in FILES} == FILES
    assert backup.stat().st_mode & 0o777 == (tmp_path / "new/state/pki/own/key.pem").stat().st_mode & 0o777 == 0o600


def test_a_restore_sets_aside_what_it_replaces_even_if_broken(tmp_path):
    path, state = site(tmp_path), tmp_path / "state"
    with Storage(load_config(path)) as storage:
        fill(storage, state)
    before = everything(path)
    db(path, "backup", state / "backup.zip")
    for name in ("journal.db", "cmr-agent.db", "hmi/users.json"):
        (state / name).write_text("broken" * 100)
    assert "journal.db" in db(path, "status", fails=True)
    assert "replaced-" in db(path, "restore", state / "backup.zip")
    assert everything(path) == before
    assert next(state.glob("replaced-*/hmi/users.json")).read_text().startswith("broken")


def test_a_restore_catches_up_with_a_database_that_outlived_the_gateway(tmp_path, database_url):
    old, new = site(tmp_path / "old", database_url), site(tmp_path / "new", database_url)
    with Storage(load_config(old), clock=lambda: at(0)) as storage:
        for second in range(70):
            storage.journal.commit([samples(second, 1), scores([second]), *([raised(5)] if second == 5 else [])])
            storage.flush()
            if second == 30:
                db(old, "backup", tmp_path / "backup.zip")
        storage.journal.commit([acknowledged(raised(5), 50), raised(60, "a2", "P4")])
        storage.tidy()
    before = everything(old), db(old, "status", "--json")
    db(new, "restore", tmp_path / "backup.zip")
    assert (everything(new), db(new, "status", "--json")) == before


def test_a_bad_backup_or_a_running_daemon_changes_nothing(tmp_path):
    path, backup, state = site(tmp_path), tmp_path / "backup.zip", tmp_path / "state"
    assert "nothing to back up" in db(path, "backup", backup, fails=True)
    with Storage(load_config(path)) as storage:
        fill(storage, state)
    assert "not a cmr-agent backup" in db(path, "backup", state / "cmr-agent.db", fails=True)
    db(path, "backup", backup)
    with daemon_lock(state):
        assert "already running" in db(path, "restore", backup, fails=True)
    whole, before = backup.read_bytes(), sorted(state.rglob("*"))
    for damaged in (whole[:-100], whole.replace(b"weights", b"wEights"), b""):
        backup.write_bytes(damaged)
        assert "is damaged" in db(path, "restore", backup, fails=True)
    with zipfile.ZipFile(backup, "w") as archive:
        archive.writestr("cmr-agent-backup.json", '{"format": 2}')
    assert "newer cmr-agent" in db(path, "restore", backup, fails=True)
    assert sorted(state.rglob("*")) == before


def test_the_move_to_postgresql_keeps_everything_and_can_be_repeated(tmp_path, postgres_url):
    path = site(tmp_path)
    with Storage(load_config(path)) as storage:
        fill(storage, tmp_path / "state")
    before = everything(path)
    assert "still names" in db(path, "move", fails=True)
    site(tmp_path, postgres_url, "renamed")
    for _ in range(2):
        db(path, "move")
        assert everything(path) == before
    stored = json.loads(db(path, "status", "--json"))["stored"]
    assert [(row["kind"], row["origin"], row["rows"]) for row in stored] == [
        ("samples", "import", 50),
        ("samples", "live", 105),
        ("scores", "live", 100),
    ]


def test_dropping_imports_leaves_what_was_recorded(tmp_path, database_url):
    path = site(tmp_path, database_url)
    assert "Schema 0001" in db(path, "migrate")
    with Storage(load_config(path)) as storage:
        fill(storage, tmp_path / "state")
        db(path, "drop-imports", "--stage", "P3", "--yes")
        assert storage.history.spans("P3") == [(at(0), at(104))]
    assert "no imported history" in db(path, "drop-imports", "--stage", "P3", "--yes", fails=True)
    assert "import" not in db(path, "status").split("\n", 1)[1]
