"""Polls one unit: routes around the holes in its map, and backs off while it fails."""

from collections.abc import Sequence
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from cmr_agent.adapters.modbus.blocks import Block, plan_blocks
from cmr_agent.adapters.modbus.link import Link, LinkError, RefusalError, SilenceError
from cmr_agent.config.modbus import ModbusSettings, ModbusTag

_ABOUT_THE_ADDRESSES = (2, 3)
_ABOUT_THE_UNIT = (5, 6, 10, 11)


class Backoff:
    """One failure is retried at once, since the last values still stand; after that the waits double."""

    def __init__(self, first_s: float, longest_s: float) -> None:
        self._first_s, self._longest_s = first_s, longest_s
        self.failures = 0
        self.retry_at = 0.0

    @property
    def due(self) -> bool:
        return monotonic() >= self.retry_at

    @property
    def lasting(self) -> bool:
        return self.failures > 1

    def failed(self) -> None:
        self.failures += 1
        if self.lasting:
            self.retry_at = monotonic() + min(self._first_s * 2 ** min(self.failures - 2, 16), self._longest_s)

    def reset(self) -> None:
        self.failures, self.retry_at = 0, 0.0


class Unit:
    def __init__(self, tags: Sequence[ModbusTag], rows: Sequence[int], settings: ModbusSettings) -> None:
        self.number = tags[rows[0]].unit
        self.rows = np.array(rows, np.intp)
        self._planned = plan_blocks(tags, rows, settings.max_registers, settings.max_gap)
        self._blocks = list(self._planned)
        self._longest_wait_s = min(10 * settings.reply_timeout_s, 30)
        self.backoff = Backoff(min(settings.reply_timeout_s, 1), self._longest_wait_s)
        self.problem = ""
        self.silent = False

    @property
    def refused(self) -> list[Block]:
        return [block for block in self._blocks if block.refusal]

    async def poll(self, link: Link, raw: NDArray[np.uint8], fresh: NDArray[np.bool_], deadline: float) -> None:
        """Fills the rows of `raw` that it can read, and marks them in `fresh`.

        Looking for holes and retrying refused reads stop at the deadline, and go on in the next poll.
        """
        try:
            await self._read_blocks(link, raw, fresh, deadline)
        except (SilenceError, RefusalError, LinkError) as error:
            self.problem, self.silent = f"unit {self.number}: {error}", isinstance(error, SilenceError)
            self.backoff.failed()  # also for a broken link, or a unit that sends rubbish would keep the others off it
            if isinstance(error, LinkError):
                raise
        else:
            self.problem, self.silent = "", False
            self.backoff.reset()

    async def _read_blocks(self, link: Link, raw: NDArray[np.uint8], fresh: NDArray[np.bool_], deadline: float) -> None:
        extra = sorted((block for block in self.refused if block.retry_at <= monotonic()), key=lambda b: -b.retry_at)
        usual = [block for block in reversed(self._blocks) if not block.refusal]
        repaired = False
        while usual or (extra and monotonic() < deadline):
            block = (usual or extra).pop()
            try:
                block.store(await link.read(block.read), raw)
            except RefusalError as refusal:
                if refusal.code in _ABOUT_THE_UNIT:
                    raise
                extra += self._route_around(block, refusal)
            else:
                fresh[block.rows] = True
                repaired, block.refusal = repaired or bool(block.refusal), ""
        if repaired and not self.refused:
            self._blocks = list(self._planned)  # the map has changed, so the merged reads may work again

    def _route_around(self, block: Block, refusal: RefusalError) -> list[Block]:
        if refusal.code in _ABOUT_THE_ADDRESSES and (halves := block.halves()):
            place = self._blocks.index(block)
            self._blocks[place : place + 1] = halves
            block.refusal = ""
            return halves
        # As with a unit, the first refusal is retried at once.
        block.retry_at = monotonic() + self._longest_wait_s if block.refusal else 0.0
        block.refusal = f"unit {self.number}, {block.read.table} address {block.read.address}: {refusal}"
        return []
