"""What the HMI needs of the gateway or the fleet behind it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from cmr_agent.domain.commands import Command
from cmr_agent.domain.status import GatewayStatus
from cmr_agent.domain.time import Nanos


@dataclass(frozen=True, slots=True)
class Traces:
    """What the active model expects, sample by sample. Tables are (tag, sample), NaN where it cannot say."""

    tags: tuple[str, ...]
    time: NDArray[np.int64]
    expected: NDArray[np.float32]
    band: NDArray[np.float32]


class Console(Protocol):
    def gateways(self) -> list[GatewayStatus]:
        """From memory: quick, and independent of the database."""

    async def submit(self, gateway: str, command: Command, user: str) -> str:
        """Returns once the outcome is durable, with a sentence for the user. Raises UserError if refused."""

    async def traces(self, gateway: str, stage: str, start: Nanos, end: Nanos) -> Traces | None:
        """None where the model is not at hand, or the span is over a few dozen windows."""
