"""`cmr-agent run`."""

from pathlib import Path
lazy import asyncio
lazy import os
lazy import signal

import click

from cmr_agent.agent.cli.options import config_option, load
lazy from cmr_agent.agent.daemon.service import Daemon
lazy from cmr_agent.config.load import load_config


@click.command()
@config_option
def command(config_path: Path | None) -> None:
    """Run the daemon: collect, score, alarm, and serve the HMI.

    SIGHUP reloads the configuration; SIGTERM stops it cleanly.
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the daemon takes it up, it would kill the process
    config = load(config_path)
    # A window is too small to share out, and idle math threads spin on cores that collecting needs.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")

    asyncio.run(Daemon(config, lambda: load_config(config_path)).run_with_signals())
