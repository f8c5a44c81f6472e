"""Watches that the sensors of a plant still follow its actuators."""

from importlib import import_module
from typing import Any

from cmr_agent.domain.errors import UserError

# From agent.notebook, which loads on first use so that the command starts quickly.
_NOTEBOOK = ("read", "propose", "calibrate", "load", "backtest", "Model", "BacktestResult")

__all__ = ["UserError", *_NOTEBOOK]


def __getattr__(name: str) -> Any:
    if name not in _NOTEBOOK:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.agent.notebook"), name)


def __dir__() -> list[str]:
    return __all__
