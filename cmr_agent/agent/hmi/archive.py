"""Reads history on threads of its own, so that a slow database holds up neither scoring nor the live pages."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import HTTPException, Response

from cmr_agent.adapters.storage import History, StorageError
from cmr_agent.agent.hmi.wire import encoded, reply

_THREADS = 3
_MOST_WAITING = 48
_PATIENCE_S = 30
_OPTIONAL_PATIENCE_S = 10


class Archive:
    def __init__(self, history: Callable[[str | None], History], recent: History | None) -> None:
        self._history, self._recent = history, recent
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="hmi-history")
        self._waiting = 0
        self._optional = asyncio.Lock()

    async def read[T](self, gateway: str | None, query: Callable[[History], T]) -> T:
        """Fails with status 503 while the database is down."""
        if self._waiting >= _MOST_WAITING:
            raise _unavailable("too many requests are waiting for the database. Try again shortly.")
        self._waiting += 1
        try:
            reading = self._threads.submit(lambda: query(self._history(gateway).of(gateway)))
            return await asyncio.wait_for(asyncio.wrap_future(reading), _PATIENCE_S)
        except StorageError as error:
            raise _unavailable(str(error)) from None
        except TimeoutError:
            raise _unavailable(f"the database did not answer within {_PATIENCE_S} s.") from None
        finally:
            self._waiting -= 1

    async def answer(self, gateway: str | None, query: Callable[[History], dict[str, Any]]) -> Response:
        """While the database is down, gives what the gateway still holds itself, and says so under `partial`."""

        def whole_or_partial(history: History) -> bytes:
            try:
                return encoded(query(history) | {"partial": None})
            except StorageError as error:
                if self._recent is None or gateway not in (None, self._recent.gateway):
                    raise
                note = f"History is unavailable, so this shows only what the gateway still holds itself. {error}"
                return encoded(query(self._recent) | {"partial": note})

        return reply(await self.read(gateway, whole_or_partial))

    async def optional[T](self, read: Callable[[], Awaitable[T]]) -> T | None:
        """For costly detail that a page can do without: one at a time, and None if it cannot be had."""
        try:
            await asyncio.wait_for(self._optional.acquire(), _OPTIONAL_PATIENCE_S)
        except TimeoutError:
            return None
        try:
            return await read()
        except StorageError:
            return None
        finally:
            self._optional.release()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _unavailable(reason: str) -> HTTPException:
    return HTTPException(503, f"History is unavailable: {reason}")
