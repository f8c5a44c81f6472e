"""One job on one stage, from stored history to an outcome. Synchronous, with the time passed in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from cmr_agent.adapters.model_store import ModelStore, StageModels, Superseded, Version
from cmr_agent.adapters.storage import History
from cmr_agent.agent.calibration import describe_model, fit_model, read_version, version_event
from cmr_agent.agent.ids import new_id
from cmr_agent.agent.refit.agenda import Job
from cmr_agent.agent.refit.archive import Archive
from cmr_agent.agent.refit.sampling import length, periods_of, reference_sample, sample_runs, unpack_sample
from cmr_agent.agent.refit.trial import DriftReading, Finding, Trial, enough_to_split, run_trial
from cmr_agent.config.schema import Config
from cmr_agent.domain.detector_settings import samples_needed
from cmr_agent.domain.eligibility import alarm_span, within, without
from cmr_agent.domain.records import ModelAction, ModelEvent, PeriodLabel
from cmr_agent.domain.stage import StageSpec
from cmr_agent.domain.time import Nanos, nanos, spoken
from cmr_agent.domain.windowing import CYCLE_LEEWAY
from cmr_agent.domain.windows import Run

_MOST_REAL_ALARMS = 10
_WINDOWS_AROUND_ALARM = 16
_LEAST_MODE_WINDOWS = 8


@dataclass(frozen=True)
class Outcome:
    event: ModelEvent
    drift: DriftReading | None = None  # None where there was too little recent data to tell


def here(work: Callable[..., Any], *arguments: Any) -> Any:
    return work(*arguments)


def without_version(
    stage: str, job: Job, now: Nanos, user: str | None, reason: str, action: ModelAction = ModelAction.SKIPPED
) -> ModelEvent:
    return ModelEvent(new_id(), stage, now, action, None, job.value, reason, user)


class Refitter:
    """`compute` runs the heavy part: in this process, unless it hands the call to an executor."""

    def __init__(
        self,
        config: Config,
        store: ModelStore,
        history: History,
        stage: str,
        now: Nanos,
        user: str | None = None,
        compute: Callable[..., Any] = here,
    ) -> None:
        self._config, self._store, self._stage = config, store, stage
        self._now, self._user, self._compute = now, user, compute
        self._archive = Archive(history, config, stage)
        self._spec: StageSpec = self._archive.spec
        self._state: StageModels = store.state(stage)

    def run(self, job: Job) -> Outcome:
        """Raises UserError if a model or the history cannot be read."""
        try:
            return self._baseline() if job is Job.BASELINE else self._renew(job)
        except Superseded:
            return self._skipped(job, "An engineer chose another model while it ran")

    def _baseline(self) -> Outcome:
        if self._state.baseline is None:
            raise Superseded
        runs = self._archive.runs(self._archive.past.for_calibration((self._state.baseline.since, self._now)))
        if length(runs) < samples_needed(self._spec):
            return self._skipped(Job.BASELINE, self._shortfall("the new baseline", runs, samples_needed(self._spec)))
        model = self._compute(fit_model, runs, self._spec, self._config.stage(self._stage).detector)
        about = Version(self._now, Job.BASELINE.value, self._state.baseline.user, periods=periods_of(runs))
        about = self._add(model, about, "await_approval", reference_sample(runs, self._spec))
        return Outcome(version_event(self._stage, about, ModelAction.CREATED, "It awaits an engineer's approval"))

    def _renew(self, job: Job) -> Outcome:
        state, store, spec = self._state, self._store, self._spec
        if state.active is None or state.approved is None or state.base is None:
            return self._skipped(job, "The stage has no active model")
        active, approved = (read_version(store, spec, version) for version in (state.active, state.approved))
        trial = Trial(spec, self._config.stage(self._stage), approved, active, None, real_alarms=self._real_alarms())
        if job is Job.REFIT:
            trial = replace(trial, base=read_version(store, spec, state.base))
        else:
            trial = replace(trial, reference=unpack_sample(store.read_sample(self._stage, state.approved)))
        since = store.describe(self._stage, state.approved).created
        trial, shortfall = self._with_mode(trial, since) if job is Job.ACCEPT else self._with_recent_data(trial, since)
        if shortfall and not trial.recent:
            return self._skipped(job, shortfall)
        finding: Finding = self._compute(run_trial, trial)
        return Outcome(self._settle(job, trial, finding, shortfall), finding.drift)

    def _with_recent_data(self, trial: Trial, approved_since: Nanos) -> tuple[Trial, str]:
        settings, archive, now = self._config.refit, self._archive, self._now
        needed, quarantined = enough_to_split(self._spec), now - nanos(settings.quarantine_s)
        # Slow stages and machines that mostly stand still look as far back as it takes.
        lookback = nanos(max(settings.lookback_s, 2 * float(needed * self._spec.period)))
        start = max(quarantined - lookback, approved_since)
        watched = within(archive.monitored(start), [(start, now)])
        eligible = archive.runs(archive.past.for_refit(watched, (start, quarantined), approved_since))

        unalarmed = without(watched, archive.past.suspect(drift=False))
        span = nanos(settings.drift_over_s)
        while length(recent := archive.runs(within(unalarmed, [(now - span, now)]))) < samples_needed(self._spec):
            if now - span <= start:
                recent = []
                break
            span *= 2
        if length(eligible) < needed:
            return replace(trial, recent=recent), self._shortfall("the eligible data", eligible, needed)
        return replace(trial, recent=recent, eligible=eligible), ""

    def _with_mode(self, trial: Trial, approved_since: Nanos) -> tuple[Trial, str]:
        """Nothing else that is new is learned with it, so that accepting a mode cannot approve a drift."""
        accepted = self._archive.runs(self._archive.past.vouched(PeriodLabel.ACCEPTED_MODE, since=approved_since))
        needed = max(_LEAST_MODE_WINDOWS * self._spec.window, enough_to_split(self._spec) - length(trial.reference))
        if length(accepted) < needed:
            return trial, self._shortfall("the accepted mode", accepted, needed)
        share = length(trial.reference) * len(self._spec.channels)
        return replace(trial, accepted=sample_runs(accepted, self._spec, share)), ""

    def _real_alarms(self) -> dict[str, list[Run]]:
        reach = nanos(self._spec.window_s * _WINDOWS_AROUND_ALARM * (CYCLE_LEEWAY if self._spec.trigger else 1))
        latest = sorted(self._archive.past.real_alarms(), key=lambda alarm: alarm.raised_at)[-_MOST_REAL_ALARMS:]
        spans = {alarm.id: (alarm_span(alarm)[0] - reach, alarm.raised_at + reach) for alarm in latest}
        found = {alarm: self._archive.runs([span], any_quality=True) for alarm, span in spans.items()}
        return {alarm: runs for alarm, runs in found.items() if runs}

    def _settle(self, job: Job, trial: Trial, finding: Finding, shortfall: str) -> ModelEvent:
        details: dict[str, Any] = {"checks": finding.checks, "drift": finding.drift and finding.drift.level}
        if finding.model is None:
            if self._store.state(self._stage).choice != self._state.choice:
                raise Superseded
            action = ModelAction.REFUSED if finding.refusal else ModelAction.SKIPPED
            event = without_version(self._stage, job, self._now, self._user, finding.refusal or shortfall, action)
            return replace(event, details=details)
        parent = self._state.base if job is Job.REFIT else None
        about = Version(self._now, job.value, self._user, parent, finding.learned, details)
        sample = None if parent else reference_sample([*trial.reference, *trial.eligible, *trial.accepted], self._spec)
        about = self._add(finding.model, about, "approve" if job is Job.ACCEPT else "activate", sample)
        action = ModelAction.APPROVED if job is Job.ACCEPT else ModelAction.ACTIVATED
        return version_event(self._stage, about, action, "; ".join(check["text"] for check in finding.checks))

    def _add(
        self, model: bytes, about: Version, then: Literal["approve", "activate", "await_approval"], sample: bytes | None
    ) -> Version:
        about = describe_model(model, about)
        number = self._store.add(self._stage, model, about, then, sample=sample, unchanged_since=self._state)
        return self._store.describe(self._stage, number)

    def _skipped(self, job: Job, reason: str) -> Outcome:
        return Outcome(without_version(self._stage, job, self._now, self._user, reason))

    def _shortfall(self, what: str, runs: list[Run], needed: int) -> str:
        have, need = (spoken(float(samples * self._spec.period)) for samples in (length(runs), needed))
        return f"Too little data: {what} has {have} of the {need} needed"
