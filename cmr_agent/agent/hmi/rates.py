"""Alarm rates after ISA-18.2: the load on operators, floods, and the alarms that chatter."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from cmr_agent.adapters.storage import Announcement
from cmr_agent.agent.hmi.wire import moment
from cmr_agent.domain.time import SECOND, Nanos

_TEN_MINUTES = 600 * SECOND
# The standard's three a minute suits limit alarms. Windows and delays make ours slower, and no less of a nuisance.
_CHATTER = 3
_MOST_FREQUENT = 20


def alarm_rates(announcements: Sequence[Announcement], start: Nanos, end: Nanos, buckets: int) -> dict[str, Any]:
    """The announcements are in time order."""
    edges = [start + (end - start) * bucket // buckets for bucket in range(buckets)]
    times = np.array([each.time for each in announcements], np.int64)
    by_point: dict[tuple[str | None, ...], list[Nanos]] = defaultdict(list)
    for each in announcements:
        by_point[each.gateway, each.stage, each.source, each.kind].append(each.time)
    points = [
        dict(zip(("gateway", "stage", "source", "kind"), point, strict=True))
        | {"count": len(own), "chattering": _peak(own) >= _CHATTER}
        for point, own in sorted(by_point.items(), key=lambda item: -len(item[1]))
    ]
    return {
        "announcements": len(announcements),
        "time": list(map(moment, edges)),
        "counts": np.diff(np.searchsorted(times, edges), append=len(times)).tolist(),
        "peak_per_10_min": _peak(times),
        "by_priority": Counter(each.priority for each in announcements),
        "chattering": sum(point["chattering"] is True for point in points),
        "frequent": points[:_MOST_FREQUENT],
    }


def _peak(times: Any) -> int:
    """The most in any ten minutes."""
    times = np.asarray(times, np.int64)
    return int((np.searchsorted(times, times + _TEN_MINUTES) - np.arange(len(times))).max(initial=0))
