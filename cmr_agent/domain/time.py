"""Times are integer nanoseconds since 1970 UTC; periods are exact fractions of a second."""

from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Protocol

Nanos = int

SECOND: Nanos = 1_000_000_000
HOUR: Nanos = 3600 * SECOND
DAY: Nanos = 24 * HOUR
NEVER: Nanos = 2**62

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Clock(Protocol):
    def __call__(self) -> Nanos:
        """The wall clock, which may step. Waiting is done on the event loop's monotonic clock."""


def nanos(seconds: float | Fraction) -> Nanos:
    return round(seconds * SECOND)


def to_datetime(time: Nanos) -> datetime:
    return _EPOCH + timedelta(microseconds=int(time) // 1000)


def from_datetime(moment: datetime) -> Nanos:
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000


def iso(time: Nanos) -> str:
    """To the second, for messages."""
    return to_datetime(time).strftime("%Y-%m-%dT%H:%M:%SZ")


def spoken(seconds: float) -> str:
    """A duration as a person would say it."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{seconds:.3g} s"
