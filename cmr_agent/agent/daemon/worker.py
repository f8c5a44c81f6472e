"""A thread for blocking work, which can say whether it is stuck."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


class Worker:
    def __init__(self, name: str) -> None:
        self.name = name
        self._thread = ThreadPoolExecutor(1, name)
        self._busy_since: float | None = None

    @property
    def busy_for_s(self) -> float:
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    async def run[T](self, work: Callable[[], T]) -> T:
        """Work is done in the order given, and is finished even if the caller is cancelled."""
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(self._timed, work)))

    def _timed[T](self, work: Callable[[], T]) -> T:
        self._busy_since = time.monotonic()
        try:
            return work()
        finally:
            self._busy_since = None

    def close(self) -> None:
        self._thread.shutdown(wait=False)
