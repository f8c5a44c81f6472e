"""`cmr-agent models`."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from cmr_agent.agent.cli.options import config_option, json_option, load, parse_time, stage_option
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import iso
lazy from cmr_agent.adapters.codec import to_plain
lazy from cmr_agent.adapters.model_store import ModelStore
lazy from cmr_agent.adapters.storage import Storage
lazy from cmr_agent.agent.calibration import report_text
lazy from cmr_agent.agent.control import local_user
lazy from cmr_agent.agent.refit import listing
lazy from cmr_agent.agent.refit.agenda import Agenda, Job
lazy from cmr_agent.agent.refit.desk import await_requests, submit
lazy from cmr_agent.agent.refit.listing import comparison, history_table, outcome_sentence
lazy from cmr_agent.config.schema import Config
lazy from cmr_agent.domain.commands import ActivateModel, DeclareBaseline, EngineerCommand, MarkPeriod, RefitNow
lazy from cmr_agent.domain.records import PeriodLabel

some_stage_option = click.option("--stage", help="Only this stage.")
reason_option = click.option("--reason", required=True, help="Why, for the journal.")
wait_option = click.option("--no-wait", is_flag=True, help="Leave the job to the daemon and return.")


def period_options(function: Callable[..., None]) -> Callable[..., None]:
    function = click.option("--timezone", metavar="ZONE", help="Of times with no offset. Default: UTC.")(function)
    function = click.option("--end", metavar="TIME", help="Default: now.")(function)
    return click.option("--start", metavar="TIME", required=True, help="Such as 2026-03-01T06:00+01:00.")(function)


@click.group("models", invoke_without_command=True)
@config_option
@some_stage_option
@json_option
@click.pass_context
def command(context: click.Context, /, **options: Any) -> None:
    """List, compare and roll back models, and steer what they learn."""
    if context.invoked_subcommand is None:
        context.invoke(list_versions, **options)
    else:
        context.default_map = {context.invoked_subcommand: {key: value for key, value in options.items() if value}}


@command.command("list")
@config_option
@some_stage_option
@json_option
def list_versions(config_path: Path | None, stage: str | None, as_json: bool) -> None:
    """Show each stage's versions, its last refit and the next."""
    config, store = _open(config_path, stage)
    agenda, now, found = Agenda(config), time.time_ns(), {}
    with Storage(config) as storage:
        for name in [stage] if stage else config.stages:
            state, versions, events = store.state(name), store.versions(name), storage.journal.model_events(name)
            tasks = list(agenda.tasks(name, state, now))
            upcoming = {job: agenda.next_run(job, tasks, now) for job in (Job.REFIT, Job.RETRAIN)}
            found[name] = {
                "active": state.active,
                "approved": state.approved,
                "awaiting_approval": state.awaiting_approval,
                "next_refit": upcoming[Job.REFIT],
                "next_retrain": upcoming[Job.RETRAIN],
                "versions": [to_plain(each) for each in versions],
            }
            if not as_json:
                lines = [f"{name}: {state.why_inactive}" if state.why_inactive else name]
                lines += [listing.versions_table(versions, state) if versions else "No model yet."]
                lines += [f"Latest, {iso(event.time)}: {listing.outcome_sentence(event)}" for event in events[-1:]]
                lines += [f"Next {job}: {when}" for job, when in upcoming.items() if when]
                click.echo("\n".join(lines) + "\n")
    if as_json:
        click.echo(json.dumps({"stages": found}, indent=2))


@command.command()
@config_option
@stage_option
@json_option
def history(config_path: Path | None, stage: str, as_json: bool) -> None:
    """Show refits, refusals with their reasons, and marked periods."""
    with Storage(_open(config_path, stage)[0]) as storage:
        events, marks = storage.lenient_history.model_events(stage), storage.lenient_history.marks(stage)
    plain = {"events": list(map(to_plain, events)), "marks": list(map(to_plain, marks))}
    click.echo(json.dumps(plain, indent=2) if as_json else history_table(events, marks))


@command.command()
@config_option
@stage_option
@click.argument("version", type=int)
def show(config_path: Path | None, stage: str, version: int) -> None:
    """Print the report of one version."""
    click.echo(report_text(_open(config_path, stage)[1].read(stage, version)))


@command.command()
@config_option
@stage_option
@click.argument("versions", type=int, nargs=-1)
def compare(config_path: Path | None, stage: str, versions: tuple[int, ...]) -> None:
    """Set versions side by side. Default: the approved one and the newest."""
    store = _open(config_path, stage)[1]
    state = store.state(stage)
    chosen = versions if len(versions) > 1 else (state.approved, *(versions or [state.latest]))
    numbers = dict.fromkeys(filter(None, chosen))
    if not numbers:
        raise UserError(f"Stage {stage} has no model yet. Run `cmr-agent calibrate --stage {stage}`.")
    click.echo(comparison([store.describe(stage, number) for number in numbers], state))


@command.command()
@config_option
@stage_option
@click.argument("version", type=int)
def activate(config_path: Path | None, stage: str, version: int) -> None:
    """Use a version, and approve it as the reference for drift."""
    _submit(load(config_path), ActivateModel(stage, version))


@command.command()
@config_option
@stage_option
def rollback(config_path: Path | None, stage: str) -> None:
    """Activate the version that was in use before this one."""
    config, store = _open(config_path, stage)
    previous = store.state(stage).previous
    if previous is None:
        raise UserError(f"Stage {stage} has no earlier version. Run `cmr-agent calibrate --stage {stage}`.")
    _submit(config, ActivateModel(stage, previous))


@command.command()
@config_option
@stage_option
@click.argument("label", type=click.Choice(["healthy", "faulty"]))
@period_options
@reason_option
def mark(config_path: Path | None, stage: str, label: str, reason: str, **period: Any) -> None:
    """Vouch for a period, or keep it from being learned."""
    _submit(load(config_path), _marking(stage, label, reason, **period))


@command.command()
@config_option
@stage_option
@period_options
@reason_option
@wait_option
def accept(config_path: Path | None, stage: str, reason: str, no_wait: bool, **period: Any) -> None:
    """Teach the model an unfamiliar but healthy way of running."""
    _submit(load(config_path), _marking(stage, "accepted_mode", reason, **period), wait=not no_wait)


@command.command()
@config_option
@stage_option
@reason_option
def baseline(config_path: Path | None, stage: str, reason: str) -> None:
    """Start afresh after maintenance: close alarms, collect, retrain, await approval."""
    _submit(load(config_path), DeclareBaseline(stage, reason))


@command.command()
@config_option
@stage_option
@click.option("--retrain", is_flag=True, help="Train new weights too.")
@wait_option
def refit(config_path: Path | None, stage: str, retrain: bool, no_wait: bool) -> None:
    """Refit now, with the usual guards. Fails if no new version comes of it."""
    _submit(load(config_path), RefitNow(stage, retrain), wait=not no_wait)


def _open(config_path: Path | None, stage: str | None) -> tuple[Config, ModelStore]:
    config = load(config_path)
    if stage is not None:
        config.stage(stage)
    return config, ModelStore(config.state_dir)


def _marking(stage: str, label: str, reason: str, start: str, end: str | None, timezone: str | None) -> EngineerCommand:
    until = parse_time(end, timezone) if end else time.time_ns()
    return MarkPeriod(stage, parse_time(start, timezone), until, PeriodLabel(label), reason)


def _submit(config: Config, order: EngineerCommand, *, wait: bool = False) -> None:
    asked_at = time.time_ns()
    click.echo(submit(config, order, local_user()), err=wait)
    for event in await_requests(config, order.stage, asked_at)[-1:] if wait else ():
        if event.version is None:
            raise UserError(outcome_sentence(event))
        click.echo(outcome_sentence(event))
