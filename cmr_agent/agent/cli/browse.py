"""`cmr-agent browse`"""

from pathlib import Path
lazy import asyncio
lazy import json
lazy from dataclasses import asdict

import click
lazy from tqdm import tqdm

from cmr_agent.agent.cli.opcua_options import find_server, load_or_defaults
from cmr_agent.agent.cli.options import config_option
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.tables import table
lazy from cmr_agent.adapters.opcua import snippet
lazy from cmr_agent.adapters.opcua.browse import Variable, find_variables


@click.command("browse")
@click.argument("server")
@click.argument("search", default="")
@click.option("--under", default="", metavar="PATH", help="Start at this folder, such as /Plant/P3, or node id.")
@click.option("--toml", "form", flag_value="toml", help="Print a source's table, to paste into the configuration.")
@click.option("--csv", "form", flag_value="csv", help="Print a tag list, for a source's tags_file.")
@click.option("--json", "form", flag_value="json", help="Print JSON.")
@click.option("--security", type=click.Choice(["encrypt", "sign", "none"]), help="Default: the source's, or encrypt.")
@click.option("--username", help="Log in as this user.")
@click.option("--password-file", type=click.Path(dir_okay=False), help="The file that holds the user's password.")
@config_option
def command(
    server: str,
    search: str,
    under: str,
    form: str | None,
    security: str | None,
    username: str | None,
    password_file: str | None,
    config_path: Path | None,
) -> None:
    """List or search the tags of an OPC UA server.

    SERVER is an address such as opc.tcp://192.0.2.10:4840, or the name of a source.
    SEARCH is any part of a tag's path or node id, in any case; * and ? are wildcards.
    """
    config = load_or_defaults(config_path)
    password = {"file": password_file} if password_file else None
    name, settings = find_server(config, server, security=security, username=username, password=password)
    with tqdm(desc="Browsing", unit=" nodes", delay=1, leave=False, disable=None) as bar:
        variables = asyncio.run(find_variables(settings, config.state_dir, under, search, bar.update))
    if not variables:
        matching = f" that match {search!r}" if search else ""
        raise UserError(f"{settings.endpoint} shows no variables{matching} under {under or '/'} to this login.")
    if form == "toml":
        click.echo(snippet.source_table(name, settings, variables), nl=False)
    elif form == "csv":
        click.echo(snippet.tag_list(variables), nl=False)
    elif form == "json":
        click.echo(json.dumps([asdict(each) for each in variables], indent=2))
    else:
        click.echo(table(("PATH", "TYPE", "VALUE", "UNIT", "NODE"), map(_row, variables)))
        click.echo(f"{len(variables)} found. Add --toml for configuration to paste.", err=True)


def _row(variable: Variable) -> tuple[str, ...]:
    value = "" if variable.value is None else f"{variable.value:.7g}"
    quality = "" if variable.quality == "Good" else variable.quality
    return variable.path, variable.data_type, f"{value} {quality}".strip(), variable.unit, variable.node
