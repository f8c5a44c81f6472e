"""Options that several commands share."""

import re
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click

from cmr_agent.domain.errors import UserError
from cmr_agent.domain.tables import printable
from cmr_agent.domain.time import Nanos, from_datetime
lazy from cmr_agent.agent.control import local_user, send
lazy from cmr_agent.agent.logs import configure_logging
lazy from cmr_agent.config.load import load_config
lazy from cmr_agent.config.schema import Config
lazy from cmr_agent.domain.commands import Command


def _inherited(context: click.Context, option: click.Parameter, value: Path | None) -> Path | None:
    """`--config` may stand before or after a subcommand."""
    return value or (context.parent.params.get("config_path") if context.parent else None)


config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_inherited,
    help="Default: $CMR_AGENT_CONFIG, ./cmr-agent.toml, /etc/cmr-agent/cmr-agent.toml.",
)
stage_option = click.option("--stage", required=True, help="The name of a stage in the configuration.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def load(config_path: Path | None) -> Config:
    """Starts logging and reads the configuration."""
    configure_logging()
    return load_config(config_path)


def submit(config_path: Path | None, command: Command) -> None:
    """Sends a command to the running daemon and prints its answer."""
    click.echo(printable(send(load(config_path), command, local_user())))


def parse_time(text: str, zone: str | None = None) -> Nanos:
    """ISO 8601. Without an offset it is in `zone`, or else UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(f"{text!r} is not a time. Write it like 2026-03-01 or 2026-03-01T06:00+01:00.") from None
    try:
        return from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone or "UTC")))
    except ZoneInfoNotFoundError, ValueError:
        raise UserError(f"{zone!r} is not a time zone. Write it like Europe/Helsinki or UTC.") from None


def parse_duration(text: str) -> float:
    """Seconds, from the likes of 90s, 15m, 8h or 2d."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h|d)", text.strip())
    if not match:
        raise UserError(f"{text!r} is not a duration. Write it like 90s, 15m, 8h or 2d.")
    return float(match[1]) * _UNITS[match[2]]
