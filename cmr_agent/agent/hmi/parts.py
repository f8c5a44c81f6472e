"""What the routes work with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from cmr_agent.adapters.model_store import ModelStore
from cmr_agent.agent.console import Console
from cmr_agent.agent.hmi.access import Access
from cmr_agent.agent.hmi.archive import Archive
from cmr_agent.agent.hmi.live import Live
from cmr_agent.config.hmi import HmiSettings
from cmr_agent.domain.time import Clock


@dataclass(frozen=True, slots=True)
class Parts:
    settings: HmiSettings
    console: Console
    live: Live
    access: Access
    archive: Archive
    models: ModelStore
    health: Callable[[], tuple[bool, str]]
    metrics: Callable[[], bytes]
    clock: Clock


async def _parts(request: Request) -> Parts:
    parts: Parts = request.app.state.parts
    return parts


Hmi = Annotated[Parts, Depends(_parts)]


async def viewer(hmi: Hmi, request: Request) -> None:
    await hmi.access.require_viewer(request)
