"""What one gateway costs the shared PostgreSQL and the fleet console, from 200 simulated gateways.

Each has 10 stages of 20 tags at 1 Hz and a window every 128 s. They make a daemon's own calls, over a few shared
connections and without the waits between. Costs are CPU times, scaled by how often a daemon makes each call.
"""

import asyncio
import time
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from benchmarks.storage import FLUSH_S, plant_values, server_cpu, size_on_disk
from cmr_agent.adapters.storage import Database
from cmr_agent.adapters.storage.blocks import FINAL_LEVEL, SAMPLES, sample_blocks, score_block
from cmr_agent.adapters.storage.compaction import FAN_IN, compact
from cmr_agent.adapters.storage.exchange import Exchange
from cmr_agent.adapters.storage.forwarding import PROBE_EVERY_S
from cmr_agent.agent.fleet import link
from cmr_agent.agent.fleet.console import FleetConsole
from cmr_agent.agent.hmi.live import Live
from cmr_agent.config.load import parse_config
from cmr_agent.domain.records import Origin
from cmr_agent.domain.samples import Frame
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.status import GatewayStatus, StageStatus
from tests.storage.records import T0, scores
from tests.support.postgres import Postgres

GATEWAYS, STAGES, WIDTH, STRIDE_S = 200, 10, 20, 128
NAMES = [f"site-{number:03}" for number in range(GATEWAYS)]
TAGS = tuple(f"TAG{number:03}" for number in range(WIDTH))
SIZES = (1, 100, 10_000)
random = np.random.default_rng(0)


def status_of(name):
    stage = StageStatus(StageState.MONITORING, "", TAGS[:8], TAGS[8:], 1.0, 256, STRIDE_S, score=1.0, threshold=3.0)
    stages = {f"P{n}": replace(stage, recent_scores=tuple(random.random(60).tolist())) for n in range(STAGES)}
    return GatewayStatus(name, time.time_ns(), 0, True, stages, {}, ())


def scored(seconds):
    record = scores(seconds, tags=TAGS)
    for table in (record.scores.shares, record.scores.observed, record.scores.expected, record.scores.band):
        table *= random.uniform(0.9, 1.1, table.shape).astype(np.float32)
    return score_block(record)


def server_seconds(server, calls):
    """A call's mean cost to the server."""
    before = server_cpu(server)
    for call in calls:
        call()
    return (server_cpu(server) - before) / len(calls)


def database_load(server, database):
    """Server CPU seconds a second for one gateway, by kind of work."""
    exchange, statuses = Exchange(database), [status_of(name) for name in NAMES]
    values, merging = plant_values(WIDTH, FAN_IN[SAMPLES] * FLUSH_S), NAMES[:50]

    def store(name, blocks):
        return lambda: database.store(name, [], blocks)

    def probe():
        with database.writing(durable=False):
            pass

    def samples(first):
        frame = Frame.of(TAGS, Fraction(1), T0 + first, values[:, first : first + FLUSH_S])
        return list(sample_blocks("P0", Origin.LIVE, frame))

    sending = [store(name, samples(first)) for first in range(0, values.shape[1], FLUSH_S) for name in merging]
    work = {
        "status": (1 / link.PUBLISH_S, [lambda s=s: exchange.publish(s, "one") for s in statuses] * 3),
        "commands": (1 / link.POLL_S, [lambda n=n: exchange.unanswered(n) for n in NAMES] * 3),
        "probes": (1 / PROBE_EVERY_S, [probe] * 600),
        "scores": (STAGES / STRIDE_S, [store(name, [scored([n * STRIDE_S])]) for n in range(3) for name in NAMES]),
        "samples": (STAGES / FLUSH_S, sending),
        "merging": (STAGES / values.shape[1], [lambda n=n: list(compact(database, n)) for n in merging]),
    }
    load = {name: rate * server_seconds(server, calls) for name, (rate, calls) in work.items()}
    return load, sum(rate for rate, _ in work.values())


def growth(server):
    """Bytes a day for one gateway, in blocks as large as merging leaves them."""
    url, day = server.new_database(), Frame.of(TAGS, Fraction(1), T0, plant_values(WIDTH, 86400))
    with closing(Database(url)) as database:
        for name in NAMES[:STAGES]:
            blocks = [*sample_blocks("P0", Origin.LIVE, day), scored(range(0, 86400, STRIDE_S))]
            database.store(name, [], [block | {"level": FINAL_LEVEL} for block in blocks])
    return size_on_disk(server, url, "blocks") + size_on_disk(server, url, "score_rows")


def console_load(database):
    """CPU seconds a second for one gateway with a page open, and its bytes in the page's status."""
    console = FleetConsole(parse_config({"hmi": {"stale_after_s": 3600}}, Path()), database)
    started = time.process_time()
    asyncio.run(console.refresh())
    reading = time.process_time() - started
    assert [status.gateway for status in console.gateways()] == NAMES
    started = time.process_time()
    page = Live(console, 3600, time.time_ns).status()
    return (reading / link.PUBLISH_S + time.process_time() - started) / GATEWAYS, len(page) / GATEWAYS


def main():
    with Postgres(shared_buffers="256MB") as server, closing(Database(server.new_database())) as database:
        database.migrate()
        load, transactions = database_load(server, database)
        console_cpu, page_bytes = console_load(database)
        rows = {
            "transactions a second": transactions,
            "database cores": sum(load.values()),
            "database growth, GB a day": growth(server) / 1e9,
            "console cores, at one page refresh a second": console_cpu,
            "MB in a page's status": page_bytes / 1e6,
        }
    print("| gateways | " + " | ".join(f"{size:,}" for size in SIZES) + " |\n|---|--:|--:|--:|")
    for name, each in rows.items():
        print(f"| {name} | " + " | ".join(f"{float(f'{each * size:.2g}'):,g}" for size in SIZES) + " |")
    shares = ", ".join(f"{name} {part / sum(load.values()):.0%}" for name, part in load.items())
    print(f"\nMeasured with {GATEWAYS} and scaled linearly. The database's CPU goes to: {shares}.")


if __name__ == "__main__":
    main()
