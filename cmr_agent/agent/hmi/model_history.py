"""A stage's model versions, refits and marked periods."""

from collections.abc import Sequence
from typing import Any

from cmr_agent.adapters.model_store import ModelStore, StageModels, Version
from cmr_agent.adapters.storage import History
from cmr_agent.agent.hmi.wire import moment, plain
from cmr_agent.domain.records import ModelAction, ModelEvent

_MOST_ROWS = 50


def model_history(history: History, store: ModelStore, stage: str, active: int | None) -> dict[str, Any]:
    """Newest first. A gateway has its own model files; from afar, the events tell what it has."""
    events = history.model_events(stage)
    state, versions = (store.state(stage), store.versions(stage)) if history.journal else _from_events(events)
    return {
        "active": active,
        "approved": state.approved,
        "rollback_to": state.previous,
        "versions": [
            _described(each)
            for place, each in enumerate(reversed(versions))
            if place < _MOST_ROWS or each.number in (active, state.approved)
        ],
        "events": [plain(each, without=("periods", "details")) for each in events[::-1][:_MOST_ROWS]],
        "marks": [plain(each) for each in history.marks(stage)[::-1][:_MOST_ROWS]],
    }


def _from_events(events: Sequence[ModelEvent]) -> tuple[StageModels, list[Version]]:
    state, versions = StageModels(), dict[int, Version]()
    for event in events:
        if event.version is None:
            continue
        about = Version(event.time, event.job, event.user, None, event.periods, event.details, event.version)
        versions.setdefault(event.version, about)
        if event.action is ModelAction.APPROVED:
            state = state.approving(event.version, event.time)
        elif event.action is ModelAction.ACTIVATED:
            state = state.activating(event.version, as_base=False)
    return state, list(versions.values())


def _described(version: Version) -> dict[str, Any]:
    return {
        "version": version.number,
        "time": moment(version.created),
        "job": version.job,
        "user": version.user,
        "threshold": version.details.get("threshold"),
        "periods": [[moment(start), moment(end)] for start, end in version.periods],
    }
