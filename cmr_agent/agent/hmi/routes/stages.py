"""One stage: its particulars, timeline, past alarms and models."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from cmr_agent.adapters.storage import History
from cmr_agent.agent.hmi.model_history import model_history
from cmr_agent.agent.hmi.parts import Hmi
from cmr_agent.agent.hmi.stored_timeline import shows_samples, stored_timeline
from cmr_agent.agent.hmi.wire import Moment, Text, brief_alarm, reply, span, span_until_now
from cmr_agent.domain.status import GatewayStatus
from cmr_agent.domain.time import HOUR

router = APIRouter(prefix="/stages/{stage}")


async def _owner(hmi: Hmi, stage: Text, gateway: Text | None = None) -> GatewayStatus:
    return hmi.live.owner(stage, gateway)


Owner = Annotated[GatewayStatus, Depends(_owner)]


@router.get("")
async def particulars(hmi: Hmi, owner: Owner, stage: str) -> Response:
    return reply(hmi.live.stage(owner, stage))


@router.get("/timeline")
async def timeline(
    hmi: Hmi, owner: Owner, stage: str, start: Moment | None = None, end: Moment | None = None
) -> Response:
    status, traces = owner.stages[stage], None
    first, last = span_until_now(start, end, hmi.clock(), HOUR)
    if shows_samples(status, first, last):
        traces = await hmi.archive.optional(lambda: hmi.console.traces(owner.gateway, stage, first, last))
    return await hmi.archive.answer(
        owner.gateway, lambda history: stored_timeline(history, stage, status, first, last, traces)
    )


@router.get("/alarms")
async def alarms(
    hmi: Hmi,
    owner: Owner,
    stage: str,
    start: Moment | None = None,
    end: Moment | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Response:
    first, last = span(start, end)

    def past(history: History) -> dict[str, Any]:
        return {"alarms": [brief_alarm(each) for each in history.alarms(stage, first, last, limit=limit)]}

    return await hmi.archive.answer(owner.gateway, past)


@router.get("/models")
async def models(hmi: Hmi, owner: Owner, stage: str) -> Response:
    active = owner.stages[stage].model_version
    return await hmi.archive.answer(owner.gateway, lambda history: model_history(history, hmi.models, stage, active))
