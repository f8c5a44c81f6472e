"""A gateway at one moment, as `status`, the HMI, metrics and the fleet see it."""

from dataclasses import dataclass, field
from enum import StrEnum

from cmr_agent.domain.alarms import Alarm, Outage
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.time import Nanos


class LinkState(StrEnum):
    CONNECTING = "connecting"
    CONNECTED = "connected"
    LOST = "lost"


@dataclass(frozen=True, slots=True)
class SourceStatus:
    protocol: str
    endpoint: str
    link: LinkState
    since: Nanos
    detail: str = ""  # why the link is down, and the fix
    tag_problems: dict[str, str] = field(default_factory=dict)  # tags that give no good value now, and why
    warnings: tuple[str, ...] = ()  # revised intervals, an expiring certificate
    units: dict[str, str] = field(default_factory=dict)  # as the server states them
    clock_offset_s: float | None = None
    samples: int = 0
    lost_samples: int = 0
    reconnects: int = 0


@dataclass(frozen=True, slots=True)
class StageStatus:
    state: StageState
    detail: str  # why it is in that state, in words
    causes: tuple[str, ...]
    effects: tuple[str, ...]
    period_s: float
    window: int
    stride: int
    context: tuple[str, ...] = ()
    units: dict[str, str] = field(default_factory=dict)
    windows_scored: int = 0
    windows_skipped: int = 0
    model_version: int | None = None
    score: float | None = None
    scored_at: Nanos | None = None
    threshold: float | None = None
    provisional: bool = False
    recent_scores: tuple[float, ...] = ()
    leading_tag: str | None = None
    missing_tags: tuple[str, ...] = ()
    slots: int = 0
    gap_slots: int = 0
    held_values: int = 0
    late_values: int = 0
    lag_s: float = 0.0
    data_needed_s: float | None = None  # while collecting: how much more before it can be calibrated
    shadow: bool = False
    shadow_alarms_per_week: float | None = None


@dataclass(frozen=True, slots=True)
class StorageStatus:
    ok: bool = True
    detail: str = ""  # names the location at fault
    spool_bytes: int = 0
    spool_records: int = 0
    dropped_samples: int = 0
    dropped_scores: int = 0


@dataclass(frozen=True, slots=True)
class RefitStatus:
    next_run: str | None = None  # ISO 8601 in the schedule's zone, with the zone's name
    next_retrain: str | None = None
    running: tuple[str, ...] = ()
    awaiting_approval: dict[str, int] = field(default_factory=dict)  # stage to version
    outcomes: dict[str, int] = field(default_factory=dict)  # counts since the start, by ModelAction


@dataclass(frozen=True, slots=True)
class GatewayStatus:
    gateway: str
    time: Nanos
    started_at: Nanos
    running: bool
    stages: dict[str, StageStatus]
    sources: dict[str, SourceStatus]
    alarms: tuple[Alarm, ...]  # the open ones
    outages: tuple[Outage, ...] = ()
    storage: StorageStatus = StorageStatus()
    refits: RefitStatus = field(default_factory=RefitStatus)
    device: str = "cpu"
    queued_windows: int = 0
    pending_notifications: int = 0
    warnings: tuple[str, ...] = ()
