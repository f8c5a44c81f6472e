"""Checks an engineer's command and applies it to the model store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from cmr_agent.adapters.model_store import ModelStore, Request
from cmr_agent.agent.calibration import read_version, version_event
from cmr_agent.agent.ids import new_id
from cmr_agent.agent.operating import checked_text
from cmr_agent.agent.refit.agenda import Agenda, Job
from cmr_agent.config.schema import Config
from cmr_agent.domain import commands
from cmr_agent.domain.alarms import Action, JournalEntry
from cmr_agent.domain.eligibility import within
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.records import Mark, ModelAction, PeriodLabel, Record
from cmr_agent.domain.time import DAY, SECOND, Nanos, iso, spoken

_FURTHEST_AHEAD = 366 * DAY
_CLOCK_SLACK = 120 * SECOND


@dataclass(frozen=True)
class Order:
    """Commit the records first and then call `carry_out`, so that no job starts without its mark."""

    records: Sequence[Record]
    carry_out: Callable[[], None]
    reply: str


class Engineer:
    def __init__(self, config: Config, store: ModelStore, user: str, now: Nanos) -> None:
        self._config, self._store, self._user, self._now = config, store, user, now

    def order(self, command: commands.EngineerCommand) -> Order:
        """Changes nothing itself. Raises UserError if the command is refused."""
        self._config.stage(command.stage)
        match command:
            case commands.MarkPeriod():
                return self._mark(command)
            case commands.DeclareBaseline(stage, reason):
                return self._declare(stage, _reason(reason))
            case commands.ActivateModel(stage, version):
                return self._activate(stage, version)
            case commands.RefitNow(stage, retrain):
                return self._refit(stage, Job.RETRAIN if retrain else Job.REFIT)

    def _mark(self, command: commands.MarkPeriod) -> Order:
        stage, start, end, label = command.stage, command.start, command.end, command.label
        reason = _reason(command.reason)
        if label is PeriodLabel.BASELINE:
            raise UserError("A baseline is declared, not marked. Use `cmr-agent models baseline`.")
        if not 0 <= start < end <= self._now + _FURTHEST_AHEAD:
            raise UserError("Give a period that ends after it starts, from 1970 to a year from now.")
        if label is not PeriodLabel.FAULTY and end > self._now + _CLOCK_SLACK:
            raise UserError(f"Nobody can vouch for the future. End the period by {iso(self._now)}.")
        mark = Mark(new_id(), stage, start, end, label, self._user, reason, self._now)
        period = f"{iso(start)} to {iso(end)}"
        if label is PeriodLabel.ACCEPTED_MODE:
            self._require_model(stage)
            text = f"Accepted {period} as a healthy mode of {stage}"
            reply = f"{text}. A model that knows it is being trained, and takes over if it passes the checks."
            return Order([mark, self._note(stage, text, reason)], self._requesting(stage, Job.ACCEPT), reply)
        text = f"Marked {period} of {stage} as {label}"
        return Order([mark, self._note(stage, text, reason)], lambda: None, f"{text}.{self._if_learned(mark)}")

    def _if_learned(self, mark: Mark) -> str:
        state = self._store.state(mark.stage)
        if mark.label is not PeriodLabel.FAULTY or state.active is None:
            return ""
        for version, cure in ((state.base, "Roll back, or calibrate again"), (state.active, "Refit now, or roll back")):
            if version and within(self._store.describe(mark.stage, version).periods, [(mark.start, mark.end)]):
                return f" The active model has already learned from that period. {cure}."
        return ""

    def _declare(self, stage: str, reason: str) -> Order:
        mark = Mark(new_id(), stage, self._now, self._now, PeriodLabel.BASELINE, self._user, reason, self._now)
        return Order(
            [mark, self._note(stage, f"Declared a new baseline for {stage}", reason)],
            lambda: self._store.declare_baseline(stage, Request(self._now, self._user, reason)),
            f"{stage} collects a new baseline for {spoken(Agenda(self._config).collecting_s(stage))}, and is not "
            "monitored until you approve the model fitted on it.",
        )

    def _activate(self, stage: str, version: int) -> Order:
        read_version(self._store, self._config.spec(stage), version)
        about = replace(self._store.describe(stage, version), created=self._now, user=self._user)
        text = f"Version {version} is the active and approved model of {stage}"
        return Order(
            [version_event(stage, about, ModelAction.APPROVED, "Activated by hand"), self._note(stage, text)],
            lambda: self._store.approve(stage, version, self._now),
            f"{text}.",
        )

    def _refit(self, stage: str, job: Job) -> Order:
        if self._store.state(stage).baseline:
            job, text = Job.BASELINE, f"Asked for a model of {stage} on the baseline collected so far"
        else:
            self._require_model(stage)
            text = f"Asked for a {job} of {stage}"
        return Order([self._note(stage, text)], self._requesting(stage, job), f"{text}.")

    def _require_model(self, stage: str) -> None:
        state = self._store.state(stage)
        if state.active is None:
            why = state.why_inactive or f"run `cmr-agent calibrate --stage {stage}` first"
            raise UserError(f"Stage {stage} has no active model: {why}.")

    def _requesting(self, stage: str, job: Job) -> Callable[[], None]:
        return lambda: self._store.request(stage, job.value, Request(self._now, self._user))

    def _note(self, stage: str, text: str, reason: str = "") -> JournalEntry:
        return JournalEntry(new_id(), self._config.gateway, self._now, Action.NOTED, stage, text, self._user, reason)


def _reason(text: str) -> str:
    if not (reason := checked_text(text)):
        raise UserError("Give a reason, so that the next engineer knows why.")
    return reason
