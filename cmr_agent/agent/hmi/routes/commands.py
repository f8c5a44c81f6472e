"""Everything that changes anything comes through here, and goes on to the daemon's one handler."""

from dataclasses import MISSING, fields
from datetime import datetime
from typing import Annotated, Any, get_args, get_type_hints

from fastapi import APIRouter, Body, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from cmr_agent.adapters.users import Role
from cmr_agent.agent.hmi.parts import Hmi, Parts
from cmr_agent.agent.hmi.wire import Moment, Text
from cmr_agent.config.suggest import closest
from cmr_agent.domain.commands import Acknowledge, Command, Judge, OperatorCommand, Shelve, Unshelve
from cmr_agent.domain.time import from_datetime

_AS_SENT: dict[Any, Any] = {str: Text, str | None: Text | None, int: Annotated[int, Field(ge=0, lt=2**31)]}

router = APIRouter(prefix="/api")


def _form(command: Any) -> type[BaseModel]:
    """A command's fields as they are sent. A misspelt key is refused: without `tag`, say, a whole stage is meant."""
    hints = get_type_hints(command)
    as_sent = {name: _AS_SENT.get(hint, hint) for name, hint in hints.items()}
    as_sent |= {name: Moment for name in ("start", "end") if name in hints}
    own: dict[str, Any] = {
        f.name: (as_sent[f.name], ... if f.default is MISSING else f.default) for f in fields(command)
    }
    config = ConfigDict(extra="forbid", allow_inf_nan=False)
    return create_model(command.__name__, __config__=config, gateway=(Text | None, None), **own)


_KINDS = {get_args(get_type_hints(command)["type"])[0]: (command, _form(command)) for command in get_args(Command)}


@router.post("/commands")
async def submit(hmi: Hmi, request: Request, body: Annotated[dict[str, Any], Body()]) -> dict[str, str]:
    await hmi.access.require(request, Role.VIEWER)
    command, gateway = _parse(body)
    user = await hmi.access.require(request, Role.OPERATOR if isinstance(command, OperatorCommand) else Role.ENGINEER)
    try:
        return {"message": await hmi.console.submit(_addressee(hmi, command, gateway), command, user.name)}
    finally:
        hmi.live.refresh()


def _parse(body: dict[str, Any]) -> tuple[Command, str | None]:
    kind = str(body.get("type", ""))
    if kind not in _KINDS:
        raise HTTPException(422, f"type: {kind[:40]!r} is not a command. {closest(kind[:40], _KINDS)}")
    command, form = _KINDS[kind]
    try:
        values = dict(form.model_validate(body))
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
    gateway = values.pop("gateway")
    return command(**{k: from_datetime(v) if isinstance(v, datetime) else v for k, v in values.items()}), gateway


def _addressee(hmi: Parts, command: Command, gateway: str | None) -> str:
    if not isinstance(command, Acknowledge | Shelve | Unshelve | Judge):
        return hmi.live.owner(command.stage, gateway).gateway
    names = [each.gateway for each in hmi.live.gateways()]
    if gateway is not None and gateway not in names:
        raise HTTPException(404, f"There is no gateway {gateway!r}. {closest(gateway, names)}")
    if gateway or len(names) == 1:
        return gateway or names[0]
    wanted = command.event_id if isinstance(command, Acknowledge) else command.alarm_id
    for alarm in hmi.live.alarms():
        if wanted in (alarm.id, alarm.event_id):
            return alarm.gateway
    raise HTTPException(409, f"{wanted} is not a current alarm or event. For a closed alarm, name its `gateway`.")
