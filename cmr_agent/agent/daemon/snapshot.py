"""Describes a stage for `status`, the HMI and metrics."""

from dataclasses import replace

from cmr_agent.agent.daemon.links import Links
from cmr_agent.agent.pipeline import Pipeline
from cmr_agent.agent.stage_summary import bare_status, collecting_detail
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.status import StageStatus
from cmr_agent.domain.time import SECOND

_WEEK_S = 7 * 86400


def stage_status(name: str, pipeline: Pipeline, links: Links, needed_s: float | None, note: str) -> StageStatus:
    stage = pipeline.stages[name]
    watch, monitor, spec = stage.watch, stage.monitor, stage.watch.spec
    state, detail = pipeline.state(name)
    if state is StageState.COLLECTING and not stage.model_problem:
        detail = note or collecting_detail(name, needed_s or 0)
    elif state in (StageState.NO_DATA, StageState.DEGRADED) and not stage.source_problem:
        detail = ". ".join(filter(None, [detail, links.why_missing(name, watch.missing)]))
    last = watch.last.scores if watch.last else None
    current = last if state.scoring else None  # an old score would look like a normal one
    watched_weeks = watch.windows_scored * spec.stride * spec.period / _WEEK_S
    return replace(
        bare_status(spec, state, detail),
        units={tag: unit for tag, unit in stage.units.items() if unit},
        windows_scored=watch.windows_scored,
        windows_skipped=watch.windows_skipped,
        model_version=monitor.version if monitor else None,
        score=float(current.score[-1]) if current else None,
        scored_at=int(last.time[-1]) if last else None,
        threshold=monitor.limits.threshold if monitor else None,
        provisional=bool(monitor and monitor.limits.provisional),
        recent_scores=tuple(watch.recent_scores),
        leading_tag=spec.scored[current.shares[-1].argmax()] if current else None,
        missing_tags=watch.missing,
        slots=watch.slots,
        gap_slots=watch.gap_slots,
        held_values=watch.held_values,
        late_values=links.collector.late_values(name),
        lag_s=max(watch.cut_at - int(current.time[-1]), 0) / SECOND if current else 0.0,
        data_needed_s=needed_s,
        shadow=stage.settings.shadow,
        shadow_alarms_per_week=float(stage.episodes / watched_weeks)
        if stage.settings.shadow and watched_weeks
        else None,
    )
