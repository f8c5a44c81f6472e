from pathlib import Path
lazy import asyncio

import click

from cmr_agent.adapters.files.options import ReadOptions
from cmr_agent.agent.cli.file_options import file_options, opened
from cmr_agent.domain.errors import UserError
lazy from cmr_agent.adapters.atomic import write_atomically
lazy from cmr_agent.adapters.files.writer import check_output
lazy from cmr_agent.adapters.opcua.browse import find_variables
lazy from cmr_agent.adapters.opcua.snippet import source_table
lazy from cmr_agent.agent.logs import configure_logging
lazy from cmr_agent.agent.proposal.proposal import Proposal, from_recording, from_variables
lazy from cmr_agent.agent.proposal.text import configuration, summary
lazy from cmr_agent.config.load import parse_config
lazy from cmr_agent.config.opcua import OpcUaSettings


@click.command("init")
@click.argument("origins", metavar="FILE... | opc.tcp://HOST:PORT", nargs=-1, required=True)
@click.option(
    "--out",
    "--config",
    "out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="cmr-agent.toml",
    show_default=True,
    help="The configuration to write.",
)
@click.option("--force", is_flag=True, help="Replace it if it exists.")
@click.option("--security", help="For a server: as in the configuration. An unsecured link needs --security none.")
@click.option("--under", default="", metavar="PATH", help="For a server: only the variables below this folder.")
@file_options
def command(
    origins: tuple[str, ...], out: Path, force: bool, security: str | None, under: str, reading: ReadOptions
) -> None:
    """Propose a configuration from sample files or from an OPC UA server's variables."""
    paths = [Path(origin) for origin in origins]
    check_output(out, paths)
    if out.is_file() and not force:
        raise UserError(f"{out} exists. Choose another name with --out, or replace it with --force.")
    if "://" in origins[0]:
        if len(origins) > 1 or not origins[0].startswith("opc.tcp://"):
            raise UserError(
                "Give files, or one OPC UA server such as opc.tcp://plc:4840. Modbus has no tag list to read."
            )
        proposal, following = _from_server(origins[0], security, under, out), "`cmr-agent check` and `cmr-agent run`"
    else:
        with opened(paths, None, reading) as recording:
            proposal, following = from_recording(recording), "`cmr-agent backtest FILE`"
    write_atomically(out, configuration(proposal))
    click.echo(summary(proposal))
    click.echo(f"Wrote {out}. Check its causes and effects, then run {following}.")


def _from_server(endpoint: str, security: str | None, under: str, out: Path) -> Proposal:
    configure_logging()
    source = {"protocol": "opcua", "endpoint": endpoint, "tags": {}} | ({"security": security} if security else {})
    config = parse_config({"sources": {"plc": source}}, out.absolute().parent, "The server")
    settings = config.sources["plc"]
    assert isinstance(settings, OpcUaSettings)
    variables = asyncio.run(find_variables(settings, config.state_dir, under=under))
    proposal = from_variables(variables)
    proposal.sources = source_table("plc", settings, [each for each in variables if each.name in proposal.used])
    return proposal
