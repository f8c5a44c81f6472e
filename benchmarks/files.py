"""Reading and importing history beside polars' own read of the same file, and scoring a week of 37 tags.

`--gigabytes 5` instead imports one wide file of that size, to show that memory stays flat.
"""

import argparse
import os
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import psutil
from scipy.signal import lfilter

from benchmarks.race import race
from cmr_agent.adapters.files.options import ReadOptions
from cmr_agent.adapters.files.reader import read_frames
from cmr_agent.adapters.storage import Storage
from cmr_agent.config.load import parse_config

DAY = 86_400
CAUSES, EFFECTS = [f"C{each}" for each in range(12)], [f"E{each}" for each in range(25)]
TAGS = CAUSES + EFFECTS
CONFIG = f"[stages.S]\ncauses = {CAUSES}\neffects = {EFFECTS}\n[detector]\nsteps = 10\n"


def day(number):
    random = np.random.default_rng(number)
    causes = random.integers(0, 3, (len(CAUSES), DAY // 200)).repeat(200, axis=1).astype(float)
    mixing = np.random.default_rng(0).uniform(0, 20, (len(EFFECTS), len(CAUSES)))
    effects = lfilter([0.1], [1, -0.9], mixing @ causes) + random.normal(0, 0.5, (len(EFFECTS), DAY))
    seconds = 1_767_225_600 + number * DAY + np.arange(DAY)
    stamps = pl.Series("time", seconds * 1000).cast(pl.Datetime("ms"))
    return pl.DataFrame([stamps, *map(pl.Series, TAGS, np.vstack([causes, effects.round(4)]), strict=True)])


def write(path, days, shape=lambda table: table, **style):
    with path.open("wb") as file:
        for number in range(days):
            shape(day(number)).write_csv(file, include_header=not number, datetime_format="%Y-%m-%d %H:%M:%S", **style)
    return path


def command(folder, *arguments):
    """Wall seconds, CPU seconds and peak megabytes of one run of the real command."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "cmr_agent", *arguments, "--timezone", "UTC"],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    # A child's own record of its peak starts at its parent's size, so the memory is watched instead.
    watched, peak = psutil.Process(process.pid), 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        time.sleep(0.05)
        peak = max(peak, watched.memory_info().rss)
    _, status, usage = ended
    if status:
        sys.exit(f"cmr-agent {' '.join(arguments)} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 2**20


def beside_polars(name, path, **style):
    def frames():
        return read_frames([path], TAGS, Fraction(1), ReadOptions(timezone="Europe/Helsinki"))

    def stored():
        with TemporaryDirectory() as folder, Storage(parse_config({}, Path(folder))) as storage:
            storage.import_frames(("S", frame) for frame in frames())

    rivals = {
        "polars": lambda: pl.read_csv(path, try_parse_dates=True, **style),
        "read": lambda: sum(map(len, frames())),
        "import": stored,
    }
    best = race(rivals, rounds=1)
    ours = " | ".join(f"{best[each]:.2f} s ({best[each] / best['polars']:.1f}x)" for each in ("read", "import"))
    print(f"| {name}, {path.stat().st_size / 1e6:.0f} MB | {best['polars']:.2f} s | {ours} |", flush=True)


def usual(folder):
    print("| CSV file (CPU time) | polars.read_csv | read onto the grid | read and stored |\n|---|---|---|---|")
    week = write(folder / "week.csv", 7)
    beside_polars("wide", week)
    european = {"separator": ";", "decimal_comma": True}
    beside_polars("wide, decimal commas", write(folder / "commas.csv", 3, **european), **european)
    long = write(folder / "long.csv", 1, lambda table: table.unpivot(index="time").sort("time", maintain_order=True))
    beside_polars("long", long)

    write(folder / "day.csv", 1)
    command(folder, "calibrate", "--stage", "S", "--from", "day.csv")
    wall, cpu, megabytes = command(folder, "score", "--stage", "S", "week.csv", "--out", "scores.csv")
    print("\n| command | wall | CPU | peak memory | times real time |\n|---|---|---|---|---|")
    print(f"| score, a week at 1 Hz | {wall:.1f} s | {cpu:.1f} s | {megabytes:.0f} MB | {7 * DAY / wall:,.0f} |")


def large(folder, gigabytes):
    print("| import | wall | CPU | peak memory |\n|---|---|---|---|")
    daily = write(folder / "history.csv", 1).stat().st_size
    for size in (gigabytes / 10, gigabytes):
        path = write(folder / "history.csv", max(round(size * 1e9 / daily), 1))
        (folder / "cmr-agent.toml").write_text(f'state_dir = "state-{size}"\n{CONFIG}')
        wall, cpu, megabytes = command(folder, "import", path.name)
        print(f"| {path.stat().st_size / 1e9:.1f} GB | {wall:.0f} s | {cpu:.0f} s | {megabytes:.0f} MB |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float)
    gigabytes = parser.parse_args().gigabytes
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "cmr-agent.toml").write_text(CONFIG)
        large(folder, gigabytes) if gigabytes else usual(folder)


if __name__ == "__main__":
    main()
