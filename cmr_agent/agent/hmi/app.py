"""Puts the routes, the pages and the error format together."""

from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from cmr_agent.agent.hmi.assets import STATIC
from cmr_agent.agent.hmi.guard import Guard
from cmr_agent.agent.hmi.parts import Parts, viewer
from cmr_agent.agent.hmi.routes import alarms, commands, journal, probes, session, stages
from cmr_agent.domain.errors import UserError


def create_app(parts: Parts) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.parts = parts
    for subject in (probes, session, commands):
        app.include_router(subject.router)
    for subject in (alarms, stages, journal):
        app.include_router(subject.router, prefix="/api", dependencies=[Depends(viewer)])
    app.add_api_route("/", _page, methods=["GET", "HEAD"])
    app.mount("/static", StaticFiles(directory=STATIC))
    for kind in (HTTPException, RequestValidationError, UserError):
        app.add_exception_handler(kind, _error)
    app.add_middleware(GZipMiddleware, minimum_size=4096, compresslevel=1)
    return Guard(app, parts.settings)


async def _page() -> FileResponse:
    return FileResponse(STATIC / "index.html")


async def _error(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        return JSONResponse({"error": " ".join(map(_problem, error.errors()))}, 422)
    return JSONResponse({"error": str(error)}, 409)


def _problem(error: dict[str, Any]) -> str:
    name = next((part for part in reversed(error["loc"]) if isinstance(part, str)), "body")
    return f"{name}: {error['msg'].removeprefix('Value error, ')}."
