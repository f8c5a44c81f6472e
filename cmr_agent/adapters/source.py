"""The one shape of a plant connection."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.samples import Batch, Quality
from cmr_agent.domain.status import SourceStatus


@dataclass(frozen=True, slots=True)
class Reading:
    """One tag as `check` sees it."""

    tag: str
    value: float | None
    quality: Quality
    problem: str = ""
    unit: str = ""
    rate_hz: float | None = None
    clock_offset_s: float | None = None
    notes: tuple[str, ...] = ()


class Source(Protocol):
    """Reads only. Built from its settings and the period at which each tag is needed."""

    @property
    def tags(self) -> tuple[str, ...]: ...

    @property
    def max_age(self) -> NDArray[np.int64]:
        """How long each tag's sample stands, in nanoseconds: NEVER for one that reports only changes."""

    @property
    def status(self) -> SourceStatus: ...

    def batches(self) -> AsyncGenerator[Batch]:
        """Yield across reconnects, and never raise for anything the peer does. Closing drops the link."""

    async def probe(self) -> list[Reading]:
        """Connect, read every tag and disconnect. Raises UserError if the peer cannot be used."""
