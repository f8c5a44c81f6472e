"""Which job each stage is waiting for, worked out from its stored state and the time."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from cmr_agent.adapters.model_store import Request, StageModels
from cmr_agent.agent.refit.schedule import schedules
from cmr_agent.config.schema import Config
from cmr_agent.domain.detector_settings import samples_needed
from cmr_agent.domain.time import DAY, NEVER, Nanos, nanos


class Job(StrEnum):
    BASELINE = "baseline"
    ACCEPT = "accept"
    RETRAIN = "retrain"
    REFIT = "refit"


@dataclass(frozen=True)
class Task:
    stage: str
    job: Job
    due: Nanos
    request: Request | None = None  # if a person asked for it

    @property
    def user(self) -> str | None:
        return self.request.user if self.request else None

    @property
    def precedence(self) -> tuple[bool, int, Nanos]:
        return self.request is None, list(Job).index(self.job), self.due


class Agenda:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.stages = tuple(config.stages)
        self._schedules = schedules(config.refit)
        self._after = lru_cache(maxsize=4096)(lambda job, time: self._schedules[job].after(time))

    def tasks(self, stage: str, state: StageModels, now: Nanos) -> Iterator[Task]:
        yield from (Task(stage, job, 0, state.requests[job]) for job in Job if job in state.requests)
        if state.baseline and not state.awaiting_approval:
            yield Task(stage, Job.BASELINE, self._baseline_due(stage, state.baseline.since, state))
        if state.active is not None:
            retrained = state.last_runs.get(Job.RETRAIN, 0)
            for job in (Job.RETRAIN, Job.REFIT):
                times = (state.approved_at, retrained, state.last_runs.get(job, 0))
                # A time far ahead was stamped by a wrong clock, and must not hold the schedule up.
                last = max((time for time in times if time <= now + DAY), default=0)
                yield Task(stage, job, self._after(job, last))

    def next_run(self, job: Job, tasks: list[Task], now: Nanos) -> str | None:
        due = min((task.due for task in tasks if task.job is job and not task.request), default=NEVER)
        return self._schedules[job].shown(max(due, now))

    def collecting_s(self, stage: str) -> float:
        spec = self._config.spec(stage)
        return max(self._config.refit.baseline_s, 1.1 * float(samples_needed(spec) * spec.period))

    def _baseline_due(self, stage: str, since: Nanos, state: StageModels) -> Nanos:
        # After a try with too little data, it collects for a quarter as long again.
        tried = state.last_runs.get(Job.BASELINE, since)
        return max(since + nanos(self.collecting_s(stage)), tried + (tried - since) // 4)
