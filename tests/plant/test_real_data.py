"""Cycles of the ZeMA hydraulic rig go over both protocols, through the daemon, into PostgreSQL."""

import signal
from types import SimpleNamespace

import numpy as np
import polars as pl
import psycopg
import pytest

from cmr_agent.agent.control import NotRunning, ask_status
from cmr_agent.config.load import load_config
from cmr_agent.domain.status import LinkState
from tests.plant.processes import simulating, started
from tests.support.processes import cli, free_port, until

CYCLE = 60
FASTER = "--period=0.04"
CYCLES_OF_EACH = 3


def chosen_cycles(case):
    """The first healthy test cycles, and then the first with a severe leak."""
    labelled = pl.read_parquet(case / "test.parquet").join(
        pl.read_parquet(case / "labels.parquet"), on="timestamp", maintain_order="left"
    )
    parts = [labelled.filter(fault=fault).head(CYCLES_OF_EACH * CYCLE) for fault in ("", "severe_leak")]
    return pl.concat([parts[0], parts[1].with_columns(pl.col("timestamp") + pl.duration(days=30))])


def connected(config):
    try:
        sources = ask_status(config).sources.values()
    except NotRunning:
        return False
    return all(source.link is LinkState.CONNECTED for source in sources)


def query(url, statement):
    with psycopg.connect(url) as connection:
        cursor = connection.execute(statement)
        return pl.DataFrame(cursor.fetchall(), [column.name for column in cursor.description], orient="row")


@pytest.fixture(scope="module")
def monitored(data_dir, postgres, tmp_path_factory):
    case, folder, url = data_dir / "zema_pump", tmp_path_factory.mktemp("zema"), postgres.new_database()
    cycles = chosen_cycles(case)
    cycles.drop("segment", "fault").write_parquet(folder / "cycles.parquet")
    replay = ("--replay", folder / "cycles.parquet", FASTER, "--repeat", "--on-signal")
    stage = ("--causes=EPS1", "--effects=PS1", f"--window={CYCLE}", f"--stride={CYCLE}")
    with simulating(folder / "plant.toml", *replay, *stage) as simulator:
        (folder / "cmr-agent.toml").write_text(
            f'database = "{url}"\nhmi.listen = "127.0.0.1:{free_port()}"\ncompute.nice = 0\n'
            + (folder / "plant.toml").read_text()
        )
        config = load_config(folder / "cmr-agent.toml")
        assert [(source.protocol, *source.tags) for source in config.sources.values()] == [
            ("opcua", "PS1"),
            ("modbus", "EPS1"),
        ]
        cli("simulate", "--replay", case / "healthy.parquet", FASTER, "--out=healthy.parquet", cwd=folder)
        cli("calibrate", "--stage=replay", "--from=healthy.parquet", cwd=folder)
        with started(folder / "run.log", "run", cwd=folder) as daemon:
            until(lambda: daemon.poll() is not None or connected(config), timeout=120)
            simulator.send_signal(signal.SIGUSR1)
            # A busy machine may lose cycles to missed polls, so they repeat until enough are scored.
            until(lambda: ask_status(config).stages["replay"].windows_scored >= 2 * CYCLES_OF_EACH + 1, 180, 0.5)
            until(lambda: len(query(url, "SELECT id FROM alarms WHERE kind = 'anomaly'")), 120, 0.5)
    cli("export", "--stage=replay", "--out=exported.parquet", cwd=folder)
    scores = query(url, "SELECT time_ns, score, alarm FROM scores ORDER BY time_ns")
    return SimpleNamespace(folder=folder, url=url, cycles=cycles, scores=scores)


def with_nanos(table):
    return table.with_columns(time_ns=pl.col("timestamp").dt.epoch("ns"))


def test_a_pump_leak_raises_an_alarm_in_postgresql(monitored):
    exported = with_nanos(pl.read_parquet(monitored.folder / "exported.parquet"))
    # A cycle is known by its last pressure.
    endings = monitored.cycles.group_by("segment").last().select(pl.col("PS1").cast(pl.Float32), "fault")
    windows = monitored.scores.join(exported, on="time_ns").with_columns(pl.col("PS1").cast(pl.Float32))
    windows = windows.join(endings, on="PS1")
    assert len(windows) == len(monitored.scores) > 2 * CYCLES_OF_EACH
    healthy, leaking = windows.filter(fault=""), windows.filter(fault="severe_leak")
    assert leaking["score"].median() > healthy["score"].median()
    assert leaking["alarm"].any() and not healthy["alarm"].all()
    alarms = query(monitored.url, "SELECT stage, leading_tag FROM alarms WHERE kind = 'anomaly'")
    assert set(alarms["stage"]) == {"replay"} and set(alarms["leading_tag"]) <= {"PS1", "EPS1"}


def test_live_scores_equal_those_of_the_exported_samples(monitored):
    cli("score", "--stage=replay", "exported.parquet", "--out=scores.parquet", cwd=monitored.folder)
    offline = with_nanos(pl.read_parquet(monitored.folder / "scores.parquet"))
    assert offline["time_ns"].to_list() == monitored.scores["time_ns"].to_list()
    np.testing.assert_allclose(offline["score"], monitored.scores["score"], rtol=1e-5)
