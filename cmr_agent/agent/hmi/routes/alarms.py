"""The present state, and single alarms."""

from typing import Any

from fastapi import APIRouter, HTTPException, Response

from cmr_agent.adapters.storage import History
from cmr_agent.agent.hmi.parts import Hmi
from cmr_agent.agent.hmi.wire import Text, brief_alarm, plain, reply
from cmr_agent.domain.alarms import Alarm

router = APIRouter()


@router.get("/status")
async def status(hmi: Hmi) -> Response:
    return reply(hmi.live.status())


@router.get("/alarms")
async def current_alarms(hmi: Hmi) -> Response:
    return reply([brief_alarm(alarm) for alarm in hmi.live.alarms()])


@router.get("/alarms/{alarm_id}")
async def alarm(hmi: Hmi, alarm_id: Text) -> Response:
    """An open alarm comes from memory, so it can be read while the database is down."""
    if found := next((each for each in hmi.live.alarms() if each.id == alarm_id), None):
        return reply(_explained(found) | {"partial": None})

    def stored(history: History) -> dict[str, Any]:
        if found := history.alarm(alarm_id):
            return _explained(found)
        if history.lenient:
            raise HTTPException(
                503, "History is unavailable, so this alarm cannot be shown until the database is back."
            )
        raise HTTPException(404, f"There is no alarm {alarm_id}.")

    return await hmi.archive.answer(None, stored)


def _explained(alarm: Alarm) -> dict[str, Any]:
    return brief_alarm(alarm) | {"explanation": alarm.explanation and plain(alarm.explanation)}
