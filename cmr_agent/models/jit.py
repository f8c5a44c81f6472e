"""How the CPU kernels are compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba import extending

from cmr_agent.domain.compiled import compiled

_INTERNAL: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_SOURCES = [path for pattern in ("simd.py", "mamba/cpu_*.py") for path in sorted(Path(__file__).parent.glob(pattern))]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:8]

# For functions that only other compiled code calls.
kernel: Any = numba.njit(**_INTERNAL)
inline: Any = numba.njit(forceinline=True, **_INTERNAL)
# Untyped, because callers do not pass the typing context that an intrinsic's definition takes first.
intrinsic: Any = extending.intrinsic


def entry_point(function: Callable[..., Any]) -> Any:
    # The name keys the cache, which would otherwise outlive a change to a function called from another file.
    function.__qualname__ += f"_{_DIGEST}"
    return compiled(function, nogil=True, error_model="numpy")
