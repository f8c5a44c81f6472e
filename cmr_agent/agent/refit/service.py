"""Runs refits for the daemon, one at a time and off the event loop."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import structlog

from cmr_agent.adapters.executor import open_executor, result_of
from cmr_agent.adapters.model_store import ModelStore, StageModels
from cmr_agent.adapters.storage import Storage
from cmr_agent.agent.refit.agenda import Agenda, Job, Task
from cmr_agent.agent.refit.engineering import Engineer
from cmr_agent.agent.refit.refitter import Outcome, Refitter, without_version
from cmr_agent.config.schema import Config
from cmr_agent.domain.commands import EngineerCommand
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.records import Record
from cmr_agent.domain.status import RefitStatus
from cmr_agent.domain.time import DAY, HOUR, Clock, Nanos

log = structlog.get_logger()

Done = Coroutine[Any, Any, Any]

_STOP_WITHIN_S = 5


@dataclass(frozen=True)
class _Failure:
    task: Task
    time: Nanos
    wait: Nanos
    reason: str


class RefitService:
    def __init__(
        self,
        config: Config,
        store: ModelStore,
        storage: Storage,
        *,
        commit: Callable[[Sequence[Record]], Done],
        set_drift: Callable[[str, str | None, str | None], Done],
        close_alarms: Callable[[str, str, str], Done],
        clock: Clock = time.time_ns,
        poll_s: float = 2.0,
    ) -> None:
        self._store, self._history, self._clock, self._poll_s = store, storage.history, clock, poll_s
        self._commit, self._set_drift, self._close_alarms = commit, set_drift, close_alarms
        self._status = RefitStatus()
        self._running: tuple[str, ...] = ()
        self._outcomes: Counter[str] = Counter()
        self._failures: dict[tuple[str, Job], _Failure] = {}
        self._followed: dict[str, object] = {}
        self._wake, self._stopping = asyncio.Event(), threading.Event()
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        self._config, self._agenda = config, Agenda(config)
        self._store.keep = config.refit.keep_versions
        self._failures = {}
        self._wake.set()

    def status(self) -> RefitStatus:
        return replace(self._status, running=self._running, outcomes=dict(self._outcomes))

    def warnings(self) -> tuple[str, ...]:
        """While refits fail nobody is looking for drift, and that must not go unseen."""
        stages: dict[str, list[str]] = {}
        for failure in self._failures.values():
            if failure.task.request is None:
                stages.setdefault(failure.reason, []).append(failure.task.stage)
        return tuple(f"Refits and drift checks fail for {', '.join(names)}: {why}" for why, names in stages.items())

    async def handle(self, command: EngineerCommand, user: str) -> str:
        order = await asyncio.to_thread(Engineer(self._config, self._store, user, self._clock()).order, command)
        await self._commit(order.records)
        try:
            await asyncio.to_thread(order.carry_out)
        except OSError as error:
            raise UserError(f"Cannot write to {error.filename}: {error.strerror}. Put that right and repeat.") from None
        await self._look()
        self._wake.set()
        return order.reply

    async def run(self) -> None:
        # Not the loop's own threads, which would hold up the daemon's exit during a long read.
        worker = threading.Thread(daemon=True)
        try:
            while True:
                self._wake.clear()
                if self._first_due(await self._look()) and not worker.is_alive():
                    loop = asyncio.get_running_loop()
                    worker = threading.Thread(target=self._work, args=(loop,), name="refits", daemon=True)
                    worker.start()
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._poll_s):
                        await self._wake.wait()
        finally:
            self._stopping.set()
            if worker.is_alive():
                await asyncio.to_thread(worker.join, _STOP_WITHIN_S)

    async def _look(self) -> list[Task]:
        states, tasks = await asyncio.to_thread(self._survey)
        now = self._clock()
        self._status = RefitStatus(
            self._agenda.next_run(Job.REFIT, tasks, now),
            self._agenda.next_run(Job.RETRAIN, tasks, now),
            awaiting_approval={
                stage: each.awaiting_approval for stage, each in states.items() if each.awaiting_approval
            },
        )
        for stage, state in states.items():
            await self._follow(stage, state)
        return tasks

    async def _follow(self, stage: str, state: StageModels) -> None:
        """Brings alarms into line with what a person decided, even in another process or while the daemon was down."""
        decision = state.baseline, state.approved_at
        if self._followed.get(stage) == decision or stage not in self._config.stages:
            return
        self._followed[stage] = decision
        self._failures = {key: each for key, each in self._failures.items() if key[0] != stage}
        if state.baseline:
            await self._close_alarms(stage, state.baseline.user, f"New baseline: {state.baseline.reason}")
        elif state.approved_at >= max(state.last_runs.values(), default=1):
            await self._set_drift(stage, None, None)

    def _survey(self) -> tuple[dict[str, StageModels], list[Task]]:
        agenda, now, states = self._agenda, self._clock(), {}
        for stage in agenda.stages:
            with suppress(UserError, OSError):  # the stage's own status reports it
                states[stage] = self._store.state(stage)
        tasks = [task for stage, state in states.items() for task in agenda.tasks(stage, state, now)]
        return states, [self._after_failure(task, now) for task in tasks]

    def _after_failure(self, task: Task, now: Nanos) -> Task:
        failure = self._failures.get((task.stage, task.job))
        if failure is None or failure.time > now or task.request not in (None, failure.task.request):
            return task
        return replace(task, due=max(task.due, failure.time + failure.wait))

    def _first_due(self, tasks: list[Task]) -> Task | None:
        now = self._clock()
        return min((task for task in tasks if task.due <= now), key=lambda task: task.precedence, default=None)

    def _work(self, loop: asyncio.AbstractEventLoop) -> None:
        """Does all that is due with one executor, so that many stages share a worker's start-up."""
        task = self._first_due(self._survey()[1])
        if task is None:
            return
        try:
            self._running = (task.stage,)
            with open_executor(self._config.compute) as executor:
                while task and not self._stopping.is_set():
                    self._running = (task.stage,)
                    outcome = self._perform(task, executor)
                    asyncio.run_coroutine_threadsafe(self._conclude(task, outcome), loop).result()
                    task = self._first_due(self._survey()[1])
        except Exception as error:
            if task and not self._stopping.is_set():
                asyncio.run_coroutine_threadsafe(self._fail(task, error), loop).result()
        finally:
            self._running = ()

    def _perform(self, task: Task, executor: Executor) -> Outcome:
        config = self._config

        def compute(work: Callable[..., Any], *arguments: Any) -> Any:
            return result_of(executor.submit(work, *arguments), config.refit.timeout_s, self._stopping)

        return Refitter(config, self._store, self._history, task.stage, self._clock(), task.user, compute).run(task.job)

    async def _conclude(self, task: Task, outcome: Outcome) -> None:
        drift = outcome.drift
        if drift and drift.reported:
            await self._set_drift(task.stage, drift.text, drift.tag)
        elif drift and drift.gone:
            await self._set_drift(task.stage, None, None)
        await self._record(outcome)
        await asyncio.to_thread(self._store.note_run, task.stage, task.job.value, outcome.event.time, task.request)
        self._failures.pop((task.stage, task.job), None)
        self._wake.set()

    async def _fail(self, task: Task, error: Exception) -> None:
        """A scheduled job is tried again later. One that a person asked for is answered."""
        if not isinstance(error, UserError | OSError):
            log.error("refit failed", stage=task.stage, exc_info=error)
        now, reason, last = self._clock(), str(error) or repr(error), self._failures.get((task.stage, task.job))
        self._failures[task.stage, task.job] = _Failure(task, now, min(2 * last.wait, DAY) if last else HOUR, reason)
        await self._record(Outcome(without_version(task.stage, task.job, now, task.user, reason)))
        if task.request:
            with suppress(UserError, OSError):
                await asyncio.to_thread(self._store.note_run, task.stage, task.job.value, now, task.request)

    async def _record(self, outcome: Outcome) -> None:
        event = outcome.event
        await self._commit([event])
        self._outcomes[event.action.value] += 1
        log.info(f"{event.job} {event.action}", stage=event.stage, version=event.version, reason=event.reason)
