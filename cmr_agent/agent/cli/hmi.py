"""`cmr-agent hmi`."""

from pathlib import Path
lazy import asyncio

import click

from cmr_agent.agent.cli.options import config_option, load
lazy from cmr_agent.agent.fleet.service import serve


@click.command()
@config_option
def command(config_path: Path | None) -> None:
    """Serve one HMI for all the gateways that share a database.

    It needs no plant connection: only `database` and `[hmi]`. Commands reach each gateway through the
    database, and a gateway that goes silent raises an alarm.
    """
    config = load(config_path)

    asyncio.run(serve(config))
