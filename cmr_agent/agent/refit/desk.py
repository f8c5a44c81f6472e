"""Engineers' commands from the command line: by way of the daemon if one runs, and directly if not."""

import time
from collections.abc import Callable
from typing import Any

from cmr_agent.adapters.executor import open_executor, result_of
from cmr_agent.adapters.model_store import ModelStore
from cmr_agent.adapters.storage import Storage
from cmr_agent.agent.control import NotRunning, ask_status, send
from cmr_agent.agent.refit.agenda import Job
from cmr_agent.agent.refit.engineering import Engineer
from cmr_agent.agent.refit.refitter import Refitter
from cmr_agent.config.schema import Config
from cmr_agent.domain.commands import EngineerCommand
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.records import ModelEvent

_POLL_S = 0.5


def submit(config: Config, command: EngineerCommand, user: str) -> str:
    try:
        return send(config, command, user)
    except NotRunning:
        order = Engineer(config, _store(config), user, time.time_ns()).order(command)
    with Storage(config) as storage:
        if not storage.journal.commit(order.records):
            raise UserError(f"Cannot write to the journal in {config.state_dir}. Free some space and repeat.")
    order.carry_out()
    return order.reply


def await_requests(config: Config, stage: str, since: int) -> list[ModelEvent]:
    """The outcomes of the jobs that people have asked for. With no daemon to do them, they are done here."""
    store = _store(config)
    while requests := store.state(stage).requests:
        try:
            ask_status(config)
            time.sleep(_POLL_S)
        except NotRunning:
            _perform(config, store, stage, next(job for job in Job if job in requests))
    with Storage(config) as storage:
        return [event for event in storage.journal.model_events(stage) if event.time >= since and event.user]


def _perform(config: Config, store: ModelStore, stage: str, job: Job) -> None:
    request, now = store.state(stage).requests[job], time.time_ns()
    try:
        with Storage(config) as storage, open_executor(config.compute) as executor:

            def compute(work: Callable[..., Any], *arguments: Any) -> Any:
                return result_of(executor.submit(work, *arguments), config.refit.timeout_s)

            outcome = Refitter(config, store, storage.history, stage, now, request.user, compute).run(job)
            storage.journal.commit([outcome.event])
    finally:
        store.note_run(stage, job.value, now, request)


def _store(config: Config) -> ModelStore:
    return ModelStore(config.state_dir, config.refit.keep_versions)
