"""From wall-clock stamps to UTC, through the hour that is skipped and the hour that is repeated."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cmr_agent.domain.time import HOUR

NO_SUCH_TIME = -1


def to_utc(wall: NDArray[np.int64], zone: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The earlier and the later meaning of each stamp. They differ only in a repeated hour."""
    if zone == "UTC":
        return wall, wall
    # Clocks change on a whole minute, so each minute is looked up once.
    minute = HOUR // 60
    runs = pl.Series(wall // minute * minute).rle().struct.unnest()
    moments, counts = runs["value"].cast(pl.Datetime("ns")), runs["len"].to_numpy()

    def meaning(which: str) -> NDArray[np.int64]:
        utc = moments.dt.replace_time_zone(zone, ambiguous=pl.Series([which]), non_existent="null").dt.epoch("ns")
        shift = np.repeat((utc - runs["value"]).fill_null(0).to_numpy(), counts)
        return np.where(np.repeat(utc.is_null().to_numpy(), counts), NO_SUCH_TIME, wall + shift)

    return meaning("earliest"), meaning("latest")


def second_pass(wall: NDArray[np.int64], descending: bool) -> NDArray[np.bool_] | None:
    """Which of one repeated hour's rows, given in file order, came after the clocks went back. None if unclear."""
    steps = np.diff(wall) * (-1 if descending else 1)
    turns = np.flatnonzero(steps < 0)
    if len(wall) == 2 and steps[0] == 0:  # hourly rows
        turns = np.array([0])
    if len(turns) != 1:
        return None
    later: NDArray[np.bool_] = (np.arange(len(wall)) > turns[0]) != descending
    return later
