"""The present state of the gateways, from memory. One that has gone quiet is never passed off as normal."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from fastapi import HTTPException

from cmr_agent.agent.console import Console
from cmr_agent.agent.hmi.wire import brief_alarm, encoded, moment, plain
from cmr_agent.config.suggest import closest
from cmr_agent.domain.alarms import Alarm
from cmr_agent.domain.status import GatewayStatus, StageStatus
from cmr_agent.domain.time import SECOND, Clock, Nanos, iso

UNKNOWN = "unknown"
_SHARED_FOR_S = 0.5
_IN_BRIEF = ("state", "detail", "score", "threshold", "leading_tag", "model_version", "provisional", "shadow")


class Live:
    """However many pages are open, the console is asked and the status is encoded at most twice a second."""

    def __init__(
        self, console: Console, stale_after_s: float, clock: Clock, monotonic: Callable[[], float] = time.monotonic
    ) -> None:
        self._console, self._stale_after_s, self._clock, self._monotonic = console, stale_after_s, clock, monotonic
        self._gateways: list[GatewayStatus] = []
        self._heard: dict[str, tuple[Nanos, float]] = {}  # each gateway's own time, and when that last changed
        self._asked_at: float | None = None
        self._encoded: bytes | None = None

    def gateways(self) -> list[GatewayStatus]:
        now = self._monotonic()
        if self._asked_at is None or now - self._asked_at >= _SHARED_FOR_S:
            self._gateways, self._asked_at, self._encoded = self._console.gateways(), now, None
            known = self._heard
            self._heard = {
                each.gateway: heard
                if (heard := known.get(each.gateway)) and heard[0] == each.time
                else (each.time, now)
                for each in self._gateways
            }
        return self._gateways

    def refresh(self) -> None:
        """After a command, whose sender must see its effect at once."""
        self._asked_at = None

    def silence(self, status: GatewayStatus) -> str | None:
        """Why nothing that this gateway last said can be relied on."""
        if not status.running:
            return f"The agent on {status.gateway} has been stopped since {iso(status.time)}"
        # A gateway whose clock runs ahead would look fresh by its own time alone.
        unchanged_s = self._monotonic() - self._heard[status.gateway][1]
        if max((self._clock() - status.time) / SECOND, unchanged_s) > self._stale_after_s:
            return f"Nothing has been heard from {status.gateway} since {iso(status.time)}"
        return None

    def alarms(self) -> Iterator[Alarm]:
        return (alarm for status in self.gateways() for alarm in status.alarms)

    def owner(self, stage: str, gateway: str | None) -> GatewayStatus:
        """The gateway need not be named when only one has such a stage."""
        candidates = [each for each in self.gateways() if gateway in (None, each.gateway)]
        if gateway and not candidates:
            raise HTTPException(404, f"There is no gateway {gateway!r}. {closest(gateway, self._heard)}")
        owners = [each for each in candidates if stage in each.stages]
        if not owners:
            known = {name for each in candidates for name in each.stages}
            raise HTTPException(404, f"There is no stage {stage!r}. {closest(stage, known)}")
        if len(owners) > 1:
            raise HTTPException(422, f"{len(owners)} gateways have a stage {stage}. Name one with `gateway`.")
        return owners[0]

    def stage(self, status: GatewayStatus, name: str) -> dict[str, Any]:
        whole = plain(status.stages[name], without=("recent_scores",))
        return {"gateway": status.gateway, "name": name, **whole, **_unknown_stage(self.silence(status))}

    def status(self) -> bytes:
        gateways = self.gateways()
        if self._encoded is None:
            content: dict[str, Any] = {"time": moment(self._clock()), "gateways": [], "stages": [], "sources": []}
            for status in gateways:
                self._describe(status, content)
            self._encoded = encoded(content | {"alarms": [brief_alarm(a) for each in gateways for a in each.alarms]})
        return self._encoded

    def _describe(self, status: GatewayStatus, content: dict[str, Any]) -> None:
        silence, owner = self.silence(status), {"gateway": status.gateway}
        summary = plain(status, without=("stages", "sources", "alarms", "outages"))
        content["gateways"].append(summary | {"silence": silence, "outages": list(map(plain, status.outages))})
        unknown = _unknown_stage(silence)
        content["stages"] += [owner | _brief_stage(name, each) | unknown for name, each in status.stages.items()]
        unknown = {"link": UNKNOWN, "detail": silence} if silence else {}
        content["sources"] += [
            owner | {"name": name} | plain(each, without=("units",)) | unknown for name, each in status.sources.items()
        ]


def _unknown_stage(silence: str | None) -> dict[str, Any]:
    return {"state": UNKNOWN, "detail": silence, "score": None} if silence else {}


def _brief_stage(name: str, stage: StageStatus) -> dict[str, Any]:
    in_percent = np.array(stage.recent_scores) * (100 / stage.threshold) if stage.threshold else np.empty(0)
    return {
        "name": name,
        **{key: getattr(stage, key) for key in _IN_BRIEF},
        "scored_at": moment(stage.scored_at),
        "recent_percent": in_percent.clip(-1e6, 1e6).astype(np.int32).tolist(),
    }
