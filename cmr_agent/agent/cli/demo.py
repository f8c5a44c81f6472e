"""`cmr-agent demo`."""

import os
import sys

import click

lazy from cmr_agent.agent.demo import run_demo

_FAULTS = ("worn pump", "sticking valve", "replayed sensor", "compensated wear")


@click.command()
@click.option(
    "--fault",
    type=click.Choice([name.replace(" ", "-") for name in _FAULTS]),
    default="worn-pump",
    show_default=True,
    help="What goes wrong.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Of the HMI. Default: any free one.")
@click.option("--browser/--no-browser", default=True, help="Open the HMI, if there is a desktop.")
@click.option("--stay/--no-stay", default=None, help="Keep running after the alarm. Default: only on a terminal.")
def command(fault: str, port: int, browser: bool, stay: bool | None) -> None:
    """Watch a simulated plant and catch a fault, with no set-up.

    It all runs on 127.0.0.1 and in a temporary folder, which is removed at the end.
    """
    # The models are too small to share out, and math threads that wait for each other crawl on a busy machine.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")

    stay = sys.stdout.isatty() if stay is None else stay
    run_demo(fault.replace("-", " "), port, click.echo, browser=browser and stay, stay=stay)
