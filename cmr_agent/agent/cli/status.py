"""`cmr-agent status`."""

from collections.abc import Iterator
from pathlib import Path

import click

from cmr_agent.agent.cli.options import config_option, json_option, load
from cmr_agent.domain.figures import figure
from cmr_agent.domain.tables import printable, table
from cmr_agent.domain.time import SECOND, spoken
lazy from cmr_agent.adapters.codec import to_json
lazy from cmr_agent.agent.current import current_status
lazy from cmr_agent.domain.status import GatewayStatus, StageStatus


@click.command()
@config_option
@json_option
def command(config_path: Path | None, as_json: bool) -> None:
    """Show whether each stage is really being watched."""
    status = current_status(load(config_path))
    click.echo(to_json(status) if as_json else "\n\n".join(_sections(status)))


def _sections(status: GatewayStatus) -> Iterator[str]:
    yield _headline(status)
    yield table(
        ["STAGE", "STATE", "SCORE", "THRESHOLD", "MODEL", "WINDOWS", "GAPS", ""],
        (_stage_row(name, stage) for name, stage in status.stages.items()),
    )
    if status.sources:
        yield table(
            ["SOURCE", "LINK", "SAMPLES", "LOST", "RECONNECTS", "CLOCK", ""],
            (
                [
                    name,
                    each.link,
                    each.samples,
                    each.lost_samples,
                    each.reconnects,
                    _offset(each.clock_offset_s),
                    each.detail,
                ]
                for name, each in status.sources.items()
            ),
        )
    if notes := list(_notes(status)):
        yield "\n".join(map(printable, notes))


def _headline(status: GatewayStatus) -> str:
    watched = sum(stage.state.scoring for stage in status.stages.values())
    active = sum(alarm.active for alarm in status.alarms)
    unseen = sum(alarm.state.calls_for_attention for alarm in status.alarms)
    alarms = f"Alarms: {active} active, {unseen} unacknowledged."
    if not status.running:
        return f"{status.gateway}: NOT WATCHING, the daemon is not running. {alarms}"
    uptime = spoken((status.time - status.started_at) // SECOND)
    verdict = "watching" if watched else "NOT WATCHING: scoring"
    return f"{status.gateway}: {verdict} {watched} of {len(status.stages)} stages, up {uptime}. {alarms}"


def _stage_row(name: str, stage: StageStatus) -> list[object]:
    remarks = [stage.detail]
    if stage.provisional:
        remarks.append("Provisional threshold")
    if stage.shadow:
        remarks.append(f"In shadow: {figure(stage.shadow_alarms_per_week or 0, 2)} alarms a week")
    if stage.windows_skipped:
        remarks.append(f"{stage.windows_skipped} windows skipped, {stage.lag_s:.0f} s behind")
    score, threshold = (None if value is None else figure(value) for value in (stage.score, stage.threshold))
    gaps = f"{stage.gap_slots / stage.slots:.1%}" if stage.slots else None
    remark = ". ".join(each.rstrip(".") for each in remarks if each)
    return [name, stage.state, score, threshold, stage.model_version, stage.windows_scored, gaps, remark]


def _offset(seconds: float | None) -> str | None:
    return None if seconds is None else f"{seconds:+.2f} s"


def _notes(status: GatewayStatus) -> Iterator[str]:
    yield from status.warnings
    for name, source in status.sources.items() if status.running else ():
        yield from (f"{name}: {warning}" for warning in source.warnings)
        yield from (f"{name}: {tag}: {problem}" for tag, problem in list(source.tag_problems.items())[:10])
    storage = status.storage
    if not storage.ok:
        yield f"Storage: {storage.detail} {storage.spool_records} records are waiting."
    if storage.dropped_samples or storage.dropped_scores:
        yield f"Storage has dropped {storage.dropped_samples} samples and {storage.dropped_scores} scores."
    if status.running and status.refits.next_run:
        yield f"Next refit: {status.refits.next_run}"
