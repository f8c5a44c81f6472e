"""Stretches of time, with both ends included."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from cmr_agent.domain.time import Nanos

type Span = tuple[Nanos, Nanos]


def united(spans: Iterable[Span], slack: Nanos = 0) -> list[Span]:
    """In order, and joined where no more than `slack` lies between."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1] + slack:
            result[-1] = result[-1][0], max(result[-1][1], end)
        else:
            result.append((start, end))
    return result


def touches(spans: Sequence[Span], start: Nanos, end: Nanos) -> bool:
    """The spans must be united."""
    index = bisect_right(spans, end, key=lambda span: span[0])
    return index > 0 and spans[index - 1][1] >= start
