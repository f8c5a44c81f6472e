"""The time grid: slot k lies at k whole periods after 1970."""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.time import SECOND, Nanos, nanos

_MAX_JITTER = SECOND // 10


def slot_time(slot: int, period: Fraction) -> Nanos:
    return int(slot) * period.numerator * SECOND // period.denominator


def slot_times(first: int, count: int, period: Fraction) -> NDArray[np.int64]:
    whole, part = divmod(period.numerator * SECOND, period.denominator)
    base, rest = divmod(int(first) * period.numerator * SECOND, period.denominator)
    steps = np.arange(count, dtype=np.int64)
    if part == 0:
        return base + steps * whole
    return base + steps * whole + (rest + steps * part) // period.denominator


def slot_at(time: Nanos, period: Fraction) -> int:
    """The last slot at or before a time."""
    return ((int(time) + 1) * period.denominator - 1) // (period.numerator * SECOND)


def jitter(period: Fraction) -> Nanos:
    """How far after its slot a sample may be stamped and still belong to it."""
    return min((nanos(period) - 1) // 2, _MAX_JITTER)


def slot_for(time: Nanos, period: Fraction) -> int:
    """The first slot that takes a sample stamped at this time."""
    return slot_at(time - jitter(period) - 1, period) + 1
