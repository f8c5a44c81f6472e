"""Notices a device that goes on answering with values that no longer move."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cmr_agent.config.modbus import ModbusTag
from cmr_agent.domain.samples import Quality
from cmr_agent.domain.time import spoken

_HEARTBEAT_S = 10.0


class FrozenCheck:
    """A watched tag is BAD once it has stood still for its limit; a heartbeat takes its whole unit with it.

    It is UNCERTAIN until it is first seen to move, and from when it has stood still for twice as long as
    ever before (half its limit at most), which keeps the start of a freeze out of the healthy data.
    """

    def __init__(self, names: Sequence[str], tags: Sequence[ModbusTag], poll_s: float) -> None:
        watched = [row for row, tag in enumerate(tags) if tag.heartbeat or tag.frozen_after_s]
        units = np.array([tag.unit for tag in tags])
        self._names, self._tags, self._poll_s = names, tags, poll_s
        self._rows = np.array(watched, np.intp)
        self._reach = [np.flatnonzero(units == tags[row].unit) if tags[row].heartbeat else [row] for row in watched]
        self._limit = np.array([tags[row].frozen_after_s or max(_HEARTBEAT_S, 5 * poll_s) for row in watched])
        self._last = np.full(len(watched), np.nan)
        self._still = np.zeros(len(watched))
        self._longest = np.zeros(len(watched))  # 0 until it has moved

    def apply(self, values: NDArray[np.float64], quality: NDArray[np.uint8], elapsed_s: float) -> dict[int, str]:
        """Lowers `quality` in place, and says why for each tag that it makes BAD."""
        if not len(self._rows):
            return {}
        self._follow(values[self._rows], quality[self._rows] == Quality.GOOD, elapsed_s)
        usual = np.minimum(2 * self._longest, self._limit / 2)
        doubtful = (self._longest == 0) | (self._still > usual) | (self._still >= self._limit)
        problems: dict[int, str] = {}
        for watch in np.flatnonzero(doubtful):
            reach = np.asarray(self._reach[watch])
            reach = reach[quality[reach] < Quality.BAD]
            frozen = self._still[watch] >= self._limit[watch]
            quality[reach] = Quality.BAD if frozen else Quality.UNCERTAIN
            if frozen:
                problems |= dict.fromkeys(reach.tolist(), self._describe(int(watch)))
        return problems

    def _follow(self, values: NDArray[np.float64], read: NDArray[np.bool_], elapsed_s: float) -> None:
        same = read & (values == self._last)
        moved = read & ~same & ~np.isnan(self._last)
        pause = np.where(self._still < self._limit, self._still, 0) + self._poll_s
        self._longest[moved] = np.maximum(self._longest, pause)[moved]
        self._still[same] += elapsed_s
        self._still[moved] = 0
        self._last[read] = values[read]

    def _describe(self, watch: int) -> str:
        row = self._rows[watch]
        subject = f"the heartbeat {self._names[row]}" if self._tags[row].heartbeat else self._names[row]
        return f"frozen: {subject} has stayed at {self._last[watch]:.6g} for over {spoken(self._limit[watch])}"
