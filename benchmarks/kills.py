"""Kills the real daemon at random moments, and checks that nothing committed is lost or doubled.

    python -m benchmarks.kills --kills 200

The daemon watches two pumps over Modbus and stores in a private PostgreSQL. A record counts as committed if it was
in the journal or the database after a kill, or was shown before a command that the daemon confirmed.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from tqdm import tqdm

from cmr_agent.adapters.model_store import ModelStore
from cmr_agent.adapters.storage import Database, EntryFilter, History, Journal, Storage, shelf, tables
from cmr_agent.adapters.storage.blocks import SCORES
from cmr_agent.adapters.storage.events import page
from cmr_agent.agent import control
from cmr_agent.domain.alarms import Action, AlarmState
from cmr_agent.domain.commands import Acknowledge, RefitNow
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import NEVER
from cmr_agent.models.detector import load
from tests.daemon.rig import Rig
from tests.support.postgres import Postgres
from tests.support.processes import until

STAGES = "AB"  # A stays healthy and is refitted; B's fault comes and goes
MOMENTS = {"running": 10, "starting": 2, "migration": 2, "database restart": 4, "refit": 2}
SETTINGS = "[storage]\nflush_s = 0.5\n[refit]\nquarantine_s = 0\nmargin_s = 0\n"
# Each daemon is forked from a process that has done the imports, or they would take most of the run.
PRELOADED = ["cmr_agent.agent.daemon.service", "cmr_agent.models.detector", "alembic.command", "psycopg", "pytest"]


def run_daemon(path, log):
    from cmr_agent.agent.cli import main

    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), sys.stderr.fileno())
    main(["run", "--config", str(path)])


class Ledger:
    """What is known to have been committed."""

    def __init__(self):
        self.scores, self.entries, self.alarms, self.acknowledged = {}, set(), set(), set()

    def note_scores(self, stage, times, values):
        for moment, value in zip(times, values, strict=True):
            assert self.scores.setdefault((stage, int(moment)), float(value)) == float(value), "a score changed"

    def note_journal(self, state_dir):
        """From a copy, so that the next daemon finds the files just as the kill left them."""
        with tempfile.TemporaryDirectory() as folder:
            for path in state_dir.glob("journal.db*"):
                shutil.copy(path, folder)
            with closing(Journal(Path(folder), "rig")) as journal, journal.store.reading() as connection:
                assert connection.exec_driver_sql("PRAGMA quick_check").scalar() == "ok"
                recent = page(connection, "rig", EntryFilter(), 1000, None, counted=False)
                self.entries |= {entry.id for entry in recent.entries}
                for stage in STAGES:
                    spooled = shelf.in_spool(connection, stage, SCORES, 0, NEVER).values()
                    for record in shelf.scores(spooled, stage, 0, NEVER):
                        self.note_scores(stage, record.scores.time, record.scores.score)

    def note_database(self, server):
        with server.connect() as connection:
            if connection.execute("SELECT to_regclass('scores')").fetchone()[0]:
                for stage, moment, score in connection.execute("SELECT stage, time_ns, score FROM scores"):
                    self.note_scores(stage, [moment], [score])

    def note_confirmed(self, status):
        self.alarms |= {alarm.id for alarm in status.alarms}
        for name, stage in status.stages.items():
            if stage.scored_at and stage.score is not None:
                self.note_scores(name, [stage.scored_at], [stage.score])

    def audit(self, history):
        """Rows of: what, committed, lost, doubled."""
        with history.database.reading() as connection:
            rows = Counter(map(tuple, connection.exec_driver_sql("SELECT stage, time_ns FROM scores")))
        in_blocks = {(s, int(t)) for s in STAGES for record in history.scores(s) for t in record.scores.time}
        entries = list(history.all_entries())[::-1]
        raised = Counter(entry.alarm.id for entry in entries if entry.action is Action.RAISED)
        acknowledged = Counter(entry.alarm.event_id for entry in entries if entry.action is Action.ACKNOWLEDGED)
        alarms = {alarm.id for alarm in history.alarms()}
        return [
            _tally("scores", self.scores.keys(), rows, self.scores.keys() - in_blocks),
            _tally("journal entries", self.entries, Counter(entry.id for entry in entries)),
            _tally("alarms", self.alarms, raised + _raised_while_open(entries), self.alarms - alarms),
            _tally("acknowledgements", self.acknowledged, acknowledged),
        ]


def _tally(name, committed, stored, also_lost=frozenset()):
    return name, len(committed), len((committed - stored.keys()) | also_lost), stored.total() - len(stored)


def _raised_while_open(entries):
    """A restart that forgot an alarm would raise it again under a new id."""
    standing, doubled = {}, Counter()
    for entry in filter(lambda each: each.alarm, entries):
        alarm, point = entry.alarm, (entry.alarm.kind, entry.alarm.stage, entry.alarm.source)
        if entry.action is Action.RAISED and point in standing:
            doubled[alarm.id] += 1
        standing[point] = alarm.id
        if alarm.state is AlarmState.NORMAL:
            del standing[point]
    return doubled


class Trial:
    def __init__(self, rig, server, seed):
        self.rig, self.server, self.random = rig, server, random.Random(seed)
        self.ledger, self.kills, self.daemon = Ledger(), Counter(), None
        self.versions = set()
        self._processes = multiprocessing.get_context("forkserver")
        self._processes.set_forkserver_preload(PRELOADED)
        self._configure(server.url)
        rig.calibrate(STAGES)

    def kill_during(self, moment):
        getattr(self, f"_{moment.replace(' ', '_')}")()
        self.kills[moment] += 1
        self.ledger.note_journal(self.rig.config.state_dir)
        self.ledger.note_database(self.server)
        store = ModelStore(self.rig.config.state_dir)
        for stage in STAGES:
            load(store.read(stage, store.active(stage)), "cpu")
            self.versions.add((stage, store.active(stage)))

    def finish(self):
        """A last run that stops cleanly, and then the audit."""
        self._start()
        until(lambda: self._operate(1) or self.ledger.acknowledged, 180)  # an audit of nothing would prove nothing
        self.daemon.terminate()
        self.daemon.join(120)
        log = self.rig.log.read_text()
        assert self.daemon.exitcode == 0 and "Traceback" not in log, log[-5000:]
        with Storage(self.rig.config) as storage:
            storage.flush()
            return self.ledger.audit(History(storage.database, "rig"))

    def close(self):
        if self.daemon:
            self.daemon.kill()
            self.daemon.join()

    def _running(self):
        self._start()
        self._operate(self.random.uniform(0, 3))
        self._kill()

    def _starting(self):
        self._start(wait=False)
        time.sleep(self.random.uniform(0, 1))
        self._kill()

    def _database_restart(self):
        self._start()
        self._operate(self.random.uniform(0, 1.5))
        self.server.stop(crash=self.random.random() < 0.5)
        self._operate(self.random.uniform(0, 1.5))
        if self.random.random() < 0.5:
            self.server.start()
            self._operate(self.random.uniform(0, 1.5))
        self._kill()
        self.server.start()

    def _refit(self):
        """A refit's length is unknown, so some kills wait for the moment that it writes to the models' folder."""
        self._start()
        folder = self.rig.config.state_dir / "models" / "A"
        with suppress(UserError):  # one may be waiting from before the last kill
            self.rig.send(RefitNow("A"))
        before, at_write = folder.stat().st_mtime_ns, self.random.random() < 0.5
        until(lambda: (refits := self._status().refits).running or refits.outcomes, 120, 0.01)
        if at_write:
            until(lambda: folder.stat().st_mtime_ns != before, 300, 0.001)
        time.sleep(self.random.uniform(0, 0.02 if at_write else 3))
        self._kill()

    def _migration(self):
        """An empty database, in which a rival's uncommitted table stops the migration at a random step."""
        url = self.server.new_database()
        self._configure(url)
        with self.server.connect(url) as rival, rival.transaction(force_rollback=True), self.server.connect() as look:
            rival.execute(f"CREATE TABLE {self.random.choice(sorted(tables.metadata.tables))} ()")
            self._start(wait=False)
            waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%CREATE TABLE%'"
            until(lambda: look.execute(waiting).fetchone(), 180, 0.02)
            self._kill()
        with closing(Database(url)) as database:
            assert History(database).alarms() == []  # it migrates whole at the next try
        self._configure(self.server.url)

    def _operate(self, seconds):
        """Acknowledges whatever calls for it, while B's fault comes and goes."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            status = self._status()
            in_alarm = any(alarm.active and alarm.stage == "B" for alarm in status.alarms)
            if self.random.random() < 0.2:
                self.rig.pumps.offsets = {} if in_alarm else {"flowB": 50}
            for alarm in status.alarms:
                if alarm.state.calls_for_attention and self.random.random() < 0.3:
                    with suppress(UserError):  # announced again meanwhile
                        self.rig.send(Acknowledge(alarm.event_id))
                        self.ledger.acknowledged.add(alarm.event_id)
                        self.ledger.note_confirmed(status)
            time.sleep(self.random.uniform(0, 0.05))

    def _configure(self, url):
        self.rig.configure(STAGES, SETTINGS, f'database = "{url}"', "on_delay_s = 0\noff_delay_s = 0")

    def _start(self, wait=True):
        self.daemon = self._processes.Process(target=run_daemon, args=(self.rig.path, self.rig.log))
        self.daemon.start()
        if wait:
            until(lambda: (status := self._status()) and status.stages["B"].scored_at, 300, 0.05)

    def _status(self):
        try:
            return control.ask_status(self.rig.config)
        except control.NotRunning:
            assert self.daemon.is_alive(), self.rig.log.read_text()[-5000:]
            return None

    def _kill(self):
        self.daemon.kill()
        self.daemon.join()
        assert self.daemon.exitcode == -signal.SIGKILL, self.rig.log.read_text()[-5000:]


def run(folder, kills, seed, minutes=float("inf")):
    """Every kind of moment comes once before any is drawn. Returns the trial and its audit."""
    with Postgres() as server, closing(Rig(folder)) as rig, closing(Trial(rig, server, seed)) as trial:
        drawn = trial.random.choices(list(MOMENTS), MOMENTS.values(), k=kills)
        deadline = time.monotonic() + 60 * minutes
        for moment in tqdm([*MOMENTS, *drawn][:kills], unit="kill"):
            if time.monotonic() > deadline:
                break
            trial.kill_during(moment)
        return trial, trial.finish()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop early, and audit what has run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trial, audit = run(Path(folder), options.kills, options.seed, options.minutes)
    moments = ", ".join(f"{count} {moment}" for moment, count in trial.kills.items())
    print(f"{trial.kills.total()} kills ({moments}). Both stages' active models loaded after each,")
    print(f"{len(trial.versions)} versions in all.\n")
    print("| record | committed | lost | doubled |\n|---|--:|--:|--:|")
    for row in audit:
        print("| " + " | ".join(map(str, row)) + " |")
    sys.exit(any(lost or doubled for _, _, lost, doubled in audit))


if __name__ == "__main__":
    main()
