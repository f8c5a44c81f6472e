"""`/healthz` and `/metrics`, for supervisors and Prometheus."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from cmr_agent.agent.hmi.parts import Hmi

router = APIRouter()


@router.api_route("/healthz", methods=["GET", "HEAD"])
async def health(hmi: Hmi, request: Request) -> Response:
    """Anyone gets the verdict. The reason names parts of the plant, so it is for viewers."""
    healthy, reason = hmi.health()
    if not (hmi.access.is_open_to(request) or await hmi.access.user(request)):
        reason = "ok" if healthy else "unhealthy"
    return PlainTextResponse(reason.rstrip("\n") + "\n", 200 if healthy else 503)


@router.get("/metrics")
async def metrics(hmi: Hmi, request: Request) -> Response:
    if not hmi.settings.public_metrics:
        await hmi.access.require_viewer(request)
    return Response(hmi.metrics(), media_type="text/plain; version=0.0.4")
