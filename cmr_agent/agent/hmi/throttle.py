"""Slows the guessing of passwords, without letting a guesser lock an operator out from another machine."""

import time
from collections.abc import Callable

_FREE_PER_NAME = 3
_FREE_PER_ADDRESS = 20
_LONGEST_WAIT_S = 60
_FORGOTTEN_AFTER_S = 900
_MOST_TRACKED = 10_000

_Key = tuple[str, str | None]


class Throttle:
    """After a few failures from one address, each further try waits twice as long as the last."""

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._now = monotonic
        self._failures: dict[_Key, tuple[int, float]] = {}

    def attempt(self, address: str, name: str) -> float:
        """The seconds left to wait. With none, the try counts as failed at once, so parallel tries gain nothing."""
        allowances = _allowances(address, name)
        if (wait := max(self._wait(key, free) for key, free in allowances.items())) > 0:
            return wait
        for key in allowances:
            count = self._count(key) + 1
            self._failures.pop(key, None)
            self._failures[key] = (count, self._now())
        while len(self._failures) > _MOST_TRACKED:
            del self._failures[next(iter(self._failures))]
        return 0

    def succeeded(self, address: str, name: str) -> None:
        by_name, by_address = _allowances(address, name)
        self._failures.pop(by_name, None)
        if count := self._count(by_address):
            self._failures[by_address] = (count - 1, self._failures[by_address][1])

    def _count(self, key: _Key) -> int:
        count, last = self._failures.get(key, (0, 0.0))
        return count if self._now() - last < _FORGOTTEN_AFTER_S else 0

    def _wait(self, key: _Key, free: int) -> float:
        excess = self._count(key) - free
        if excess < 0:
            return 0
        return self._failures[key][1] + min(2.0 ** min(excess + 1, 10), _LONGEST_WAIT_S) - self._now()


def _allowances(address: str, name: str) -> dict[_Key, int]:
    return {(address, name.strip().casefold()): _FREE_PER_NAME, (address, None): _FREE_PER_ADDRESS}
