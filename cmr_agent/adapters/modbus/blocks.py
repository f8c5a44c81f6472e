"""Merges tags into few reads, and splits the reads that a device refuses."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from cmr_agent.adapters.modbus.decoding import as_index, byte_positions
from cmr_agent.adapters.modbus.framing import Read
from cmr_agent.config.modbus import BIT_TABLES, ModbusTag

_BITS_PER_REGISTER = 16


class Block:
    """Tags of one unit and table, in address order, that one request reads. No tag is ever read in parts."""

    def __init__(self, tags: Sequence[ModbusTag], rows: Sequence[int]) -> None:
        self._tags = tags
        self.rows = np.array(rows, np.intp)
        self._place = as_index(self.rows)
        members = [tags[row] for row in rows]
        first = members[0]
        self._starts = np.array([tag.address - first.address for tag in members])
        self._ends = self._starts + [tag.width for tag in members]
        self.read = Read(first.unit, first.table, first.address, int(self._ends.max()))
        self._bits = first.table in BIT_TABLES
        self._positions = 2 * self._starts[:, None] + [byte_positions(tag) for tag in members]
        self.refusal = ""
        self.retry_at = 0.0

    def store(self, data: bytes, raw: NDArray[np.uint8]) -> None:
        received = np.frombuffer(data, np.uint8)
        if self._bits:
            raw[self._place, 0] = np.unpackbits(received, bitorder="little")[self._starts]
        else:
            raw[self._place] = received[self._positions]

    def halves(self) -> list[Block]:
        """Cut at the widest gap, or else near the middle. Empty if all its tags have the same registers."""
        cuts = np.flatnonzero(np.diff(self._starts) | np.diff(self._ends)) + 1
        if not len(cuts):
            return []
        gaps = np.maximum(self._starts[cuts] - np.maximum.accumulate(self._ends)[cuts - 1], 0)
        widest = cuts[gaps == gaps.max()]
        cut, rows = widest[len(widest) // 2], self.rows.tolist()
        return [Block(self._tags, rows[:cut]), Block(self._tags, rows[cut:])]


def plan_blocks(tags: Sequence[ModbusTag], rows: Iterable[int], max_registers: int, max_gap: int) -> list[Block]:
    """For the tags of one unit."""
    groups: list[list[int]] = []
    table, start, end = "", 0, 0
    for row in sorted(rows, key=lambda row: (tags[row].table, tags[row].address, tags[row].width)):
        tag = tags[row]
        per_register = _BITS_PER_REGISTER if tag.table in BIT_TABLES else 1
        near = tag.table == table and tag.address - end <= max_gap * per_register
        if not near or tag.address + tag.width - start > max_registers * per_register:
            groups.append([])
            table, start, end = tag.table, tag.address, 0
        groups[-1].append(row)
        end = max(end, tag.address + tag.width)
    return [Block(tags, group) for group in groups]
