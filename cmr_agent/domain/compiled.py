"""Loops that run once for every sample run as machine code."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compiles on first use, and is cached wherever numba finds a folder that it may write to."""
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # there is none, as in a read-only install
        return numba.njit(function, **options)
