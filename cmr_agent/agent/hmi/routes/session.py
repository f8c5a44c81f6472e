"""Signing in and out."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from cmr_agent.adapters.users import User
from cmr_agent.agent.hmi.parts import Hmi

router = APIRouter(prefix="/api/session")


class Credentials(BaseModel):
    name: str = Field("", max_length=1000)
    password: str = Field("", max_length=1000, repr=False)
    token: str | None = Field(None, max_length=1000, repr=False)


@router.get("")
async def current(hmi: Hmi, request: Request) -> dict[str, Any]:
    return _described(await hmi.access.user(request)) | {"any_users": bool(hmi.access.users.all())}


@router.post("")
async def sign_in(hmi: Hmi, request: Request, response: Response, credentials: Credentials) -> dict[str, Any]:
    if credentials.token is not None:
        return _described(await hmi.access.sign_in_by_token(request, response, credentials.token))
    return _described(await hmi.access.sign_in(request, response, credentials.name, credentials.password))


@router.delete("")
async def sign_out(hmi: Hmi, request: Request, response: Response) -> dict[str, Any]:
    await hmi.access.sign_out(request, response)
    return _described(None)


def _described(user: User | None) -> dict[str, Any]:
    return {"name": user and user.name, "role": user and user.role}
