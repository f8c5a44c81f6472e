"""The `cmr-agent` command. Command modules import anything heavy with `lazy import`."""

from importlib import import_module
from typing import Any

import click

from cmr_agent.domain.errors import UserError

# In the order that `--help` lists them.
_COMMANDS = {
    "demo": "demo",
    "init": "init",
    "backtest": "backtest",
    "import": "import_",
    "calibrate": "calibrate",
    "score": "score",
    "browse": "browse",
    "trust": "trust",
    "check": "check",
    "run": "run",
    "status": "status",
    "alarms": "alarms",
    "service": "service",
    "models": "models",
    "export": "export",
    "users": "users",
    "db": "db",
    "hmi": "hmi",
    "simulate": "simulate",
    "evaluate": "evaluate",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{_COMMANDS[cmd_name]}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{place}{error.strerror or error}.") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="cmr-agent")
def main() -> None:
    """Watches that the sensors of a plant still follow its actuators."""
