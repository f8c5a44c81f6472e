"""`cmr-agent alarms`: list alarms and act on them."""

from pathlib import Path

import click

from cmr_agent.agent.cli.options import config_option, json_option, load, parse_duration, submit
from cmr_agent.domain.tables import table
from cmr_agent.domain.time import iso
lazy from cmr_agent.adapters.codec import to_json
lazy from cmr_agent.adapters.storage import EntryFilter, Storage
lazy from cmr_agent.agent.current import current_status
lazy from cmr_agent.domain.alarms import Verdict
lazy from cmr_agent.domain.commands import Acknowledge, Judge, Shelve, Unshelve


@click.group(invoke_without_command=True)
@config_option
@json_option
@click.pass_context
def command(context: click.Context, config_path: Path | None, as_json: bool) -> None:
    """List the current alarms, or act on one."""
    if context.invoked_subcommand:
        return
    status = current_status(load(config_path))
    alarms = sorted(status.alarms, key=lambda alarm: -alarm.announced_at)
    if not status.running:
        click.echo("The daemon is not running, so nothing is being watched.", err=True)
    if as_json:
        click.echo(to_json(alarms))
        return
    rows = [
        [
            alarm.id,
            alarm.event_id,
            alarm.stage or alarm.source,
            alarm.kind,
            alarm.priority,
            f"shelved by {alarm.shelf.user} until {iso(alarm.shelf.until)}" if alarm.shelf else alarm.state,
            iso(alarm.explanation.onset if alarm.explanation else alarm.raised_at),
            alarm.message,
        ]
        for alarm in alarms
    ]
    click.echo(
        table(["ALARM", "EVENT", "WHERE", "KIND", "PRIORITY", "STATE", "SINCE", ""], rows) if rows else "No alarms."
    )


@command.command()
@config_option
@click.argument("event_id")
def ack(config_path: Path | None, event_id: str) -> None:
    """Acknowledge the event that the list shows, unless a newer one has replaced it."""
    submit(config_path, Acknowledge(event_id))


@command.command()
@config_option
@click.argument("alarm_id")
@click.option("--for", "duration", required=True, help="Such as 30m or 8h; at most 7d.")
@click.option("--reason", required=True)
def shelve(config_path: Path | None, alarm_id: str, duration: str, reason: str) -> None:
    """Silence an alarm for a while."""
    submit(config_path, Shelve(alarm_id, parse_duration(duration), reason))


@command.command()
@config_option
@click.argument("alarm_id")
def unshelve(config_path: Path | None, alarm_id: str) -> None:
    """End a shelf early."""
    submit(config_path, Unshelve(alarm_id))


@command.command()
@config_option
@click.argument("alarm_id")
@click.argument("verdict", type=click.Choice(["real", "false"]))
@click.option("--comment", default="")
def mark(config_path: Path | None, alarm_id: str, verdict: str, comment: str) -> None:
    """Mark an alarm real or false, for refits to use."""
    submit(config_path, Judge(alarm_id, Verdict(verdict), comment))


@command.command()
@config_option
@json_option
@click.option("--stage", help="Only this stage.")
@click.option("--limit", default=50, show_default=True, type=click.IntRange(1, 100_000))
def journal(config_path: Path | None, as_json: bool, stage: str | None, limit: int) -> None:
    """Show who did what, when and why, newest first."""
    with Storage(load(config_path)) as storage:
        entries = storage.lenient_history.entries(EntryFilter(stage=stage), limit).entries
    rows = ([iso(e.time), e.alarm and e.alarm.id, e.stage, e.action, e.user, e.text, e.reason] for e in entries)
    click.echo(to_json(entries) if as_json else table(["TIME", "ALARM", "STAGE", "ACTION", "BY", "", "REASON"], rows))
