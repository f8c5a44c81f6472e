"""`cmr-agent service`: take a stage or a sensor out of service, and put it back."""

from pathlib import Path

import click

from cmr_agent.agent.cli.options import config_option, parse_duration, stage_option, submit
lazy from cmr_agent.domain.commands import ReturnToService, TakeOutOfService

_tag_option = click.option("--tag", help="One effect only; the others are still scored.")


@click.group()
def command() -> None:
    """Take a stage or a sensor out of service, or put it back."""


@command.command()
@config_option
@stage_option
@_tag_option
@click.option("--for", "duration", required=True, help="Such as 8h or 3d; at most 90d.")
@click.option("--reason", required=True)
def out(config_path: Path | None, stage: str, tag: str | None, duration: str, reason: str) -> None:
    """Stop scoring it for a while. Its samples are still recorded."""
    submit(config_path, TakeOutOfService(stage, parse_duration(duration), reason, tag))


@command.command()
@config_option
@stage_option
@_tag_option
def back(config_path: Path | None, stage: str, tag: str | None) -> None:
    """Put it back in service early."""
    submit(config_path, ReturnToService(stage, tag))
