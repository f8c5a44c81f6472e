"""Runs the daemon at high speed through link cuts, database restarts, refits and HMI clients.

    python -m benchmarks.soak [--minutes 60]

Memory, tasks, threads and descriptors must level off, and every slot must be stored or counted as lost.
"""

import argparse
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path

import httpx
import numpy as np
import psutil
import tomlkit
from prometheus_client.parser import text_string_to_metric_families

from cmr_agent.adapters.storage import Storage
from cmr_agent.agent.current import current_status
from cmr_agent.config.load import load_config
from cmr_agent.domain.samples import Quality
from cmr_agent.domain.time import SECOND, iso
from tests.plant.processes import simulating, started
from tests.support.postgres import Postgres
from tests.support.processes import cli, free_port, until
from tests.support.proxy import Proxy

PERIOD = Fraction(1, 20)
CLIENTS = 3
GROWTH_ALLOWED = {"memory, MB": 0.05, "tasks": 0.25, "threads": 0.25, "descriptors": 0.25}


def configure(path, stack, database):
    """Puts a proxy before each of the plant's servers, and returns the proxies."""
    document, proxies = tomlkit.parse(path.read_text()).unwrap(), []
    for source in document["sources"].values():
        address, _, port = source["endpoint"].rstrip("/").rpartition(":")
        proxies.append(stack.enter_context(Proxy(int(port))))
        source["endpoint"] = f"{address}:{proxies[-1].port}"
    refit = {"interval_s": 600, "quarantine_s": 60, "margin_s": 10, "lookback_s": 900, "drift_over_s": 600}
    hmi = {"listen": f"127.0.0.1:{free_port()}"}
    added = {"gateway": "soak", "database": database.url, "refit": refit, "hmi": hmi, "detector": {"steps": 200}}
    path.write_text(tomlkit.dumps(added | document))
    return proxies


def watch(url, stopping, answers):
    with httpx.Client(base_url=url, timeout=30, trust_env=False) as client:
        while not stopping.wait(1):
            stage, start = random.choice(["P1", "P2", "P3"]), time.time_ns() - random.choice([30, 600]) * SECOND
            chart = f"/api/stages/{stage}/timeline?start={iso(start)}"
            for page in ("/api/status", random.choice(["/api/alarms", "/api/journal", "/", chart])):
                try:
                    answers[client.get(page).status_code] += 1
                except httpx.HTTPError as error:
                    answers[type(error).__name__] += 1


def disturb(proxies, database, stopping, done):
    chance = random.Random(0)
    while not stopping.wait(chance.uniform(15, 45)):
        kind, proxy = chance.choice(["link cut", "link stall", "database restart"]), chance.choice(proxies)
        begin, end = {
            "link cut": (proxy.cut, proxy.restore),
            "link stall": (proxy.stall, proxy.restore),
            "database restart": (lambda: database.stop(crash=chance.random() < 0.5), database.start),
        }[kind]
        begin()
        stopping.wait(chance.choice([1, 2.5, 12, 20]))
        end()
        done[kind] += 1


def resources(process, url):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", timeout=30, trust_env=False).text)
    tasks = next(family.samples[0].value for family in families if family.name == "cmr_tasks")
    return [process.memory_info().rss / 1e6, tasks, process.num_threads(), process.num_fds()]


def soak(folder, minutes):
    path, stopping, done, answers, readings = folder / "cmr-agent.toml", threading.Event(), Counter(), Counter(), []
    with ExitStack() as stack:
        database = stack.enter_context(Postgres())
        fault = "--fault=worn_pump:P301,start=4h,end=5h"
        stack.enter_context(simulating(path, f"--period={float(PERIOD)}", fault))
        proxies, config = configure(path, stack, database), load_config(path)
        healthy = folder / "healthy.parquet"
        cli("simulate", f"--period={float(PERIOD)}", "--seed=1", "--duration=6h", "--out", healthy)
        for stage in config.stages:
            cli("calibrate", "--config", path, "--stage", stage, "--from", healthy, timeout=900)
        with started(folder / "daemon.log", "run", "--config", path) as daemon:
            until(lambda: current_status(config).running, timeout=180, interval=1)
            url = config.hmi.url.rstrip("/")
            threads = [threading.Thread(target=watch, args=(url, stopping, answers)) for _ in range(CLIENTS)]
            threads.append(threading.Thread(target=disturb, args=(proxies, database, stopping, done)))
            for thread in threads:
                thread.start()
            with suppress(KeyboardInterrupt):
                end = time.monotonic() + 60 * minutes
                while time.monotonic() < end:
                    readings.append(resources(psutil.Process(daemon.pid), url))
                    print(time.strftime("%X"), *np.round(readings[-1]), dict(done), file=sys.stderr)
                    time.sleep(10)
            stopping.set()
            for thread in threads:
                thread.join()
            until(lambda: current_status(config).storage.ok, interval=1)
            refits = current_status(config).refits.outcomes
        print(f"{minutes} minutes at {1 / PERIOD} times real speed. Disturbances: {dict(done)}. Refits: {refits}.")
        print(f"HMI answers: {dict(answers)}.\n")
        return levelled(np.array(readings)) & accounted(config)


def levelled(readings):
    quarters, level = [np.median(part, axis=0) for part in np.array_split(readings, 4)], True
    print("| median of each quarter | 1 | 2 | 3 | 4 |\n|---|---|---|---|---|")
    for (name, allowed), row in zip(GROWTH_ALLOWED.items(), np.transpose(quarters), strict=True):
        print(f"| {name} | {' | '.join(f'{value:.0f}' for value in row)} |")
        level &= bool(row[3] <= row[2] * (1 + allowed))
    return level


def accounted(config):
    print("\n| stage | slots in the run | stored whole | counted as lost | windows scored | scores stored |")
    print("|---|---|---|---|---|---|")
    whole = True
    with Storage(config) as storage:
        last = storage.journal.last_status()
        for name, stage in last.stages.items():
            frames = list(storage.history.frames(name, config.spec(name).tags, PERIOD))
            slots = frames[-1].end_slot - frames[0].first_slot
            stored = sum(int((frame.quality < Quality.BAD).all(axis=0).sum()) for frame in frames)
            scores = sum(len(record.scores) for record in storage.history.scores(name))
            print(f"| {name} | {slots} | {stored} | {stage.gap_slots} | {stage.windows_scored} | {scores} |")
            whole &= stored + stage.gap_slots >= slots and scores == stage.windows_scored
    return whole and not last.storage.dropped_samples


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    with tempfile.TemporaryDirectory(prefix="cmr-soak-") as name:
        sys.exit(0 if soak(Path(name), parser.parse_args().minutes) else "\nThe soak failed.")
