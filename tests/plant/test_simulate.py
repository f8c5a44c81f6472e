import asyncio
import signal
import socket
import subprocess
import time
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from cmr_agent.adapters.plant.faults import Fault, FaultKind
from cmr_agent.adapters.plant.layout import TAGS
from cmr_agent.adapters.plant.plant import Plant
from cmr_agent.adapters.plant.playback import LONGEST_GAP, Playback
from cmr_agent.agent.cli import main
from cmr_agent.agent.sources import build_source
from cmr_agent.config.load import load_config
from cmr_agent.domain.samples import Batch, Frame, Quality
from tests.plant.processes import simulating
from tests.support.needs import program


def simulate(*arguments):
    return CliRunner().invoke(main, ["simulate", *map(str, arguments)])


def counting_file(path, seconds):
    """Both tags hold the number of their second."""
    start = datetime(2024, 5, 1, tzinfo=UTC)
    times = [start + timedelta(seconds=second) for second in seconds]
    pl.DataFrame({"timestamp": times, "cause": seconds, "effect": seconds}).write_parquet(path)
    return path


async def collected(config, source, enough):
    batches = []
    async with aclosing(build_source(config, source, time.time_ns).batches()) as stream, asyncio.timeout(120):
        async for batch in stream:
            batches.append(batch)
            if enough(samples := Batch.concatenate(batches)):
                return samples
    raise AssertionError("the source ended")


def test_playback_keeps_short_gaps_and_shortens_long_ones():
    frames = [Frame.of(["a"], Fraction(1), slot, np.array([[1.0, 2.0]])) for slot in (50, 52, 57, 10**6)]
    playback = Playback(["a"], Fraction(1, 10))
    playback.start(frames, 1000)
    played = np.nan_to_num(playback.between(999, 1012 + LONGEST_GAP)[0]).tolist()
    assert played == [0, 1, 2, 1, 2, 0, 0, 0, 1, 2, *[0] * LONGEST_GAP, 1, 2, 0]
    assert not playback.ended
    playback.forget_before(1011 + LONGEST_GAP)
    assert playback.ended


async def test_a_replay_is_aligned_over_both_protocols_and_its_gaps_are_gaps(tmp_path):
    file = counting_file(tmp_path / "counts.parquet", [*range(30), *range(5000, 5030)])
    options = ("--replay", file, "--causes=cause", "--period=0.05", "--repeat")
    with simulating(tmp_path / "plant.toml", *options):
        config = load_config(tmp_path / "plant.toml")
        assert {name: list(source.tags) for name, source in config.sources.items()} == {
            "plc": ["effect"],
            "drive": ["cause"],
        }
        done = asyncio.Event()

        def two_passes(samples):
            if np.count_nonzero(samples.value == 5029) >= 2:
                done.set()
            return done.is_set()

        subscribed, polled = await asyncio.gather(
            collected(config, "plc", two_passes), collected(config, "drive", lambda _: done.is_set())
        )
    _, one, other = np.intersect1d(subscribed.time, polled.time, return_indices=True)
    # A poll that a busy machine delays past its slot reads the next value.
    assert len(one) > 30 and np.mean(subscribed.value[one] == polled.value[other]) > 0.8
    assert np.count_nonzero(polled.quality == Quality.BAD) > LONGEST_GAP / 2
    after_a_run = np.flatnonzero(np.isin(subscribed.value[:-1], (29, 5029))) + 1
    assert len(after_a_run) and (subscribed.quality[after_a_run] == Quality.BAD).all()


async def test_a_fast_recording_travels_in_blocks_with_every_sample(tmp_path):
    file = counting_file(tmp_path / "counts.parquet", list(range(20_000)))
    with simulating(tmp_path / "plant.toml", "--replay", file, "--causes=cause", "--period=1/64000", "--repeat"):
        config = load_config(tmp_path / "plant.toml")
        assert list(config.sources) == ["plc"] and config.spec("replay").period == Fraction(1, 64000)
        samples = await collected(config, "plc", lambda samples: len(samples) > 150_000)
    cause = samples.value[(samples.tag == 0) & (samples.quality == Quality.GOOD)]
    assert set(np.diff(cause)) == {1, -19_999}


async def test_the_served_plant_is_read_only_and_starts_its_faults_on_the_signal(tmp_path):
    options = ("--period=0.05", "--modbus=TIT001", "--fault=sensor_offset:TIT001,size=1", "--on-signal")
    with simulating(tmp_path / "plant.toml", *options) as simulator:
        config = load_config(tmp_path / "plant.toml")
        config.require_sources()
        port, address = (
            config.sources["drive"].endpoint.rpartition(":")[2],
            config.sources["drive"].tags["TIT001"].address,
        )
        mbpoll = [program("mbpoll"), "-1", "-0", "-B", "-o", "10", "-p", port, "-t", "4:float", "-r", str(address)]

        def run(*value):
            return subprocess.run([*mbpoll, "127.0.0.1", *value], capture_output=True, text=True, check=False)

        await collected(config, "drive", lambda samples: np.count_nonzero(samples.value < 20) > 5)
        assert float(run().stdout.split()[-1]) == pytest.approx(15, abs=1)
        assert "Illegal data address" in run("99").stderr
        simulator.send_signal(signal.SIGUSR1)
        await collected(config, "drive", lambda samples: (samples.value > 60).any())


def test_written_samples_are_the_plant_s_own_at_the_chosen_period(tmp_path):
    fault = "worn_pump:P301,start=1m,end=8m,size=0.3,ramp=2m"
    done = simulate("--out", tmp_path / "a.parquet", "--duration=10m", "--period=0.1", "--seed=4", "--fault", fault)
    assert done.exit_code == 0, done.output
    table = pl.read_parquet(tmp_path / "a.parquet")
    expected = Plant(4, [Fault(FaultKind.WORN_PUMP, "P301", 60, 480, 0.3, 120)]).sample(600)
    assert np.array_equal(table.select(TAGS).to_numpy().T, expected)
    assert table["timestamp"].diff().drop_nulls().unique().to_list() == [timedelta(seconds=0.1)]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--fault worn_pumb:P301", "Did you mean worn_pump"),
        ("--fault worn_pump", "one of P101, P201, P301"),
        ("--fault worn_pump:P301,size=12", "such as 0.1 for 10%"),
        ("--fault worn_pump:P301,size=lots", "not part of a fault"),
        ("--fault leak:LIT101,start=2h,end=1h", "must end after it starts"),
        ("--period 0", "number of seconds"),
        ("--modbus FIT310", "Did you mean FIT301"),
        ("--causes A", "need --replay"),
        ("--replay counts.parquet --fault leak:LIT101", "not for --replay"),
        ("--replay counts.parquet --causes couse", "Did you mean cause"),
        ("--replay absent.csv", "absent.csv"),
        ("--replay counts.parquet --out counts.parquet", "counts.parquet"),
        ("--write-config mine.toml", "was not written by this command"),
        ("--opcua-port 0 --modbus-port {taken}", "Pass another --modbus-port"),
    ],
)
def test_bad_options_are_refused_in_words(arguments, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counting_file(tmp_path / "counts.parquet", list(range(20)))
    (tmp_path / "mine.toml").write_text("[stages]")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = simulate(*arguments.format(taken=taken.getsockname()[1]).split())
    assert done.exit_code != 0 and complaint in done.stderr
