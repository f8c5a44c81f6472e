"""Storing samples in PostgreSQL, beside COPY of a row per value; and reading a month back for a chart.

Ours is the whole way: the journal, sealing, forwarding and merging. COPY is at its best: binary rows made by numpy
beforehand, into a table with the one index that a read by tag and time needs. Both sides are timed in CPU seconds of
the client and the server together, and sized on the server's disk.
"""

import tempfile
import time
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import numpy as np
import psutil

from benchmarks.race import race
from cmr_agent.adapters.plant.plant import Plant
from cmr_agent.adapters.storage import Storage
from cmr_agent.adapters.storage.blocks import SAMPLES
from cmr_agent.adapters.storage.compaction import FAN_IN, compact
from cmr_agent.config.load import parse_config
from cmr_agent.config.storage import StorageSettings
from cmr_agent.domain.records import StageSamples
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.time import DAY
from tests.support.postgres import Postgres

FLUSH_S = round(StorageSettings().flush_s)
COPIED_VALUES = 1_000_000
ROW = np.dtype(
    [
        ("fields", ">i2"),
        *(
            field
            for name, kind in (("tag", ">i4"), ("time", ">i8"), ("value", ">f8"), ("quality", ">i2"))
            for field in ((f"{name}_size", ">i4"), (name, kind))
        ),
    ]
)


def plant_values(tags, seconds):
    """The simulated plant's tags as a PLC gives them, in 32 bits. No two rows cover the same stretch."""
    plant, rows = Plant(0), []
    while len(rows) < tags:
        frames = plant.advance(seconds).values()
        rows += {tag: row for frame in frames for tag, row in zip(frame.tags, frame.values, strict=True)}.values()
    return np.array(rows[:tags], np.float32).astype(np.float64)


def vibration(tags, seconds):
    """Tones and noise through a 16-bit converter, scaled to a unit."""
    rng, moments = np.random.default_rng(0), np.arange(64_000 * seconds) / 64_000
    signal = np.sin(rng.uniform(300, 9000, (tags, 1)) * moments) + rng.normal(0, 0.2, (tags, len(moments)))
    return (np.rint(signal * 3000) * 3.0517578e-4 * 1.013).astype(np.float32).astype(np.float64)


def commits(values, width, period):
    """What the daemon hands over: each second, a frame for each stage."""
    rate, first = period.denominator, 1_800_000_000 * period.denominator
    names = [tuple(f"S{row // width}.T{tag}" for tag in range(width)) for row in range(0, len(values), width)]
    for start in range(0, values.shape[1], rate):
        second = Frame.of((), period, first + start, values[:, start : start + rate])
        parts = zip(
            names, *(each.reshape(len(names), width, -1) for each in (second.values, second.quality)), strict=True
        )
        yield [StageSamples(tags[0], Frame(tags, period, first + start, *part)) for tags, *part in parts]


def server_cpu(server):
    """Seconds used by the server, with its connections that have ended."""
    parent = psutil.Process(server.pid)
    total = sum(parent.cpu_times()[:4])
    for child in parent.children():
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:2])
    return total


def size_on_disk(server, url, table):
    """The dead rows of merged blocks are space that new rows reuse, so they are not counted."""
    with server.connect(url) as connection:
        connection.execute(f"VACUUM FULL {table}")
        return connection.execute("SELECT pg_total_relation_size(%s)", [table]).fetchone()[0]


def ours(server, folder, values, width, period):
    url = server.new_database()
    with Storage(parse_config({"database": url}, folder)) as storage:
        storage.database.migrate()
        used, served = 0.0, server_cpu(server)
        for second, records in enumerate(commits(values, width, period), 1):
            started = time.process_time()
            storage.journal.commit(records)
            if second % FLUSH_S == 0 or second * period.denominator == values.shape[1]:
                storage.flush()
                list(compact(storage.database, storage.gateway))
            used += time.process_time() - started
        used += server_cpu(server) - served
        stage = records[0]
        back = Frame.join(list(storage.history.frames(stage.stage, stage.frame.tags, period)))
        assert np.array_equal(back[0].values, values[:width], equal_nan=True)
    return values.size / used, size_on_disk(server, url, "blocks") / values.size


def copy(server, values, period):
    url, values = server.new_database(), values[:, : COPIED_VALUES // len(values)]
    rows = np.zeros(values.T.shape, ROW)
    rows["fields"], rows["tag"], rows["value"] = 4, np.arange(len(values)), values.T
    rows["time"] = (np.arange(values.shape[1]) * float(period) * 1e6).astype(np.int64)[:, None]
    for name in ("tag", "time", "value", "quality"):
        rows[f"{name}_size"] = ROW[name].itemsize
    data = b"PGCOPY\n\xff\r\n\0" + bytes(8) + rows.tobytes() + b"\xff\xff"
    with server.connect(url) as connection:
        connection.execute("CREATE TABLE samples (time timestamptz, value float8, tag integer, quality smallint)")
        connection.execute("CREATE INDEX ON samples (tag, time)")
        started = time.process_time() + server_cpu(server)
        with connection.cursor().copy("COPY samples (tag, time, value, quality) FROM STDIN (FORMAT binary)") as stream:
            stream.write(data)
        used = time.process_time() + server_cpu(server) - started
    return values.size / used, size_on_disk(server, url, "samples") / values.size


def charts(folder):
    """A month of the plant's P3 in SQLite, in blocks of the size that merging leaves."""
    with Storage(parse_config({}, folder)) as storage:
        for frames in Plant(0).run(30 * 86400, chunk_s=FAN_IN[SAMPLES] ** 2 * FLUSH_S):
            storage.journal.commit([StageSamples("P3", frame := frames["P3"])])
        storage.flush()

        def chart(span):
            return lambda: storage.history.sample_chart("P3", frame.tags, frame.end - span, frame.end)

        return race({"hour": chart(DAY // 24), "day": chart(DAY), "month": chart(30 * DAY)}, rounds=2)


def main():
    plant = plant_values(2000, FAN_IN[SAMPLES] * FLUSH_S)
    plant = np.vstack([np.roll(plant, 10 * copy, axis=1) for copy in range(10)])  # no block holds two copies
    cases = {
        "400 stages of 50 tags at 1 Hz, 32-bit floats": (plant, 50, Fraction(1)),
        "40 such stages, with two decimals": (plant[:2000].round(2), 50, Fraction(1)),
        "8 machines of 3 channels at 64 kHz": (vibration(24, 5), 3, Fraction(1, 64000)),
    }
    print("| samples | values/s | COPY | ratio | bytes/value | COPY | ratio | per tag and day |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with Postgres(shared_buffers="256MB") as server, tempfile.TemporaryDirectory() as folder:
        for number, (name, (values, width, period)) in enumerate(cases.items()):
            rate, size = ours(server, Path(folder, str(number)), values, width, period)
            peer_rate, peer_size = copy(server, values, period)
            print(
                f"| {name} | {rate:,.0f} | {peer_rate:,.0f} | {rate / peer_rate:.1f}x | {size:.2f} | {peer_size:.0f} "
                f"| 1/{peer_size / size:.0f} | {size * 86400 / period / 1e6:,.2f} MB |",
                flush=True,
            )
        spans = ", ".join(f"{span} {1000 * used:.0f} ms" for span, used in charts(Path(folder, "charts")).items())
        print(f"\nA stage's samples as 1,000 buckets: {spans}.")


if __name__ == "__main__":
    main()
