"""The gateway's status for the CLI, whether or not its daemon is running."""

import time
from dataclasses import replace

from cmr_agent.agent.control import NotRunning, ask_status
from cmr_agent.config.schema import Config
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.status import GatewayStatus, LinkState
lazy from cmr_agent.adapters.model_store import ModelStore
lazy from cmr_agent.adapters.storage import Storage
lazy from cmr_agent.agent.stage_summary import bare_status, collecting_detail, seconds_needed, stored_seconds

_NOT_RUNNING = "The daemon is not running"


def current_status(config: Config) -> GatewayStatus:
    try:
        return ask_status(config)
    except NotRunning:
        return _at_rest(config)


def _at_rest(config: Config) -> GatewayStatus:
    """What the daemon left behind. No stage is being watched, and none says that it is."""
    store, now, stages = ModelStore(config.state_dir), time.time_ns(), {}
    with Storage(config) as storage:
        last = storage.journal.last_status() or GatewayStatus(config.gateway, now, now, False, {}, {}, ())
        alarms, outages = tuple(storage.journal.open_alarms()), tuple(storage.journal.outages())
        for name in config.stages:
            spec, version = config.spec(name), store.active(name)
            status = bare_status(spec, StageState.NO_DATA, _NOT_RUNNING)
            if version is None:
                needed_s = seconds_needed(spec, stored_seconds(storage, name))
                detail = f"{_NOT_RUNNING}. {collecting_detail(name, needed_s)}"
                status = replace(status, state=StageState.COLLECTING, detail=detail, data_needed_s=needed_s)
            scored = last.stages[name].windows_scored if name in last.stages else 0
            stages[name] = replace(status, model_version=version, windows_scored=scored)
    sources = {name: replace(each, link=LinkState.LOST, detail=_NOT_RUNNING) for name, each in last.sources.items()}
    return replace(last, running=False, stages=stages, sources=sources, alarms=alarms, outages=outages, warnings=())
