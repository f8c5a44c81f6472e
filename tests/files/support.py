from datetime import UTC, datetime, timedelta
from fractions import Fraction

import numpy as np
import polars as pl
from click.testing import CliRunner

from cmr_agent.adapters.files.options import ReadOptions
from cmr_agent.adapters.files.reader import read_frames
from cmr_agent.adapters.files.writer import sample_table
from cmr_agent.agent.cli import main

START = datetime(2024, 3, 13, tzinfo=UTC)


def at(seconds):
    return f"{START + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S.%f}".removesuffix(".000000")


def lines(header, rows):
    """Each row starts with its seconds after START."""
    cells = ([at(row[0]), *("" if cell is None else str(cell) for cell in row[1:])] for row in rows)
    return "\n".join([header, *map(",".join, cells)]) + "\n"


def grid(source, tags, period=1, settings=None, **options):
    """Rows of (seconds after START, value, ...), with None where a value is missing."""
    reading = ReadOptions(**{"timezone": "UTC"} | options)
    frames = read_frames(source if isinstance(source, list) else [source], tags, Fraction(period), reading, settings)
    return [((time - START).total_seconds(), *values) for time, *values in pl.concat(map(sample_table, frames)).rows()]


def run(*arguments, fails=False):
    """The real command in this process, which saves loading torch each time."""
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert bool(done.exit_code) == fails, done.output
    return done


def tank(seconds, seed=0, leak=slice(0)):
    """A valve, a pump speed and the flow that follows them. A leak takes a third off the flow."""
    random = np.random.default_rng(seed)
    valve = random.integers(0, 2, seconds // 25 + 1).repeat(25)[:seconds]
    speed = random.uniform(40, 90, seconds // 60 + 1).round().repeat(60)[:seconds]
    flow = np.convolve(speed * (1 + valve) / 10, 0.4 * 0.6 ** np.arange(20))[:seconds] + random.normal(0, 0.05, seconds)
    flow[leak] *= 0.67
    time = pl.datetime_range(START, START + timedelta(seconds=seconds - 1), "1s", eager=True)
    return pl.DataFrame({"time": time, "valve": valve.astype(float), "speed": speed, "flow": flow.round(4)})


TANK = """
[stages.S]
causes = ["valve", "speed"]
effects = ["flow"]
window = 32
stride = 16
[detector]
steps = 10
"""
