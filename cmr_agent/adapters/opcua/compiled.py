"""Loops over notifications run as machine code."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(function, cache=True)
    except RuntimeError:  # nowhere to write the cache, as in a read-only install
        return numba.njit(function)
