"""`cmr-agent trust`"""

import re
import sys
from pathlib import Path
lazy import asyncio

import click

from cmr_agent.agent.cli.opcua_options import find_server, load_or_defaults
from cmr_agent.agent.cli.options import config_option
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.tables import table
lazy from cmr_agent.adapters.opcua import certificates, security
lazy from cmr_agent.adapters.opcua.certificates import (
    Identity,
    Role,
    TrustFolder,
    describe,
    read_certificate,
    thumbprint,
)
lazy from cmr_agent.adapters.opcua.errors import as_user_error
lazy from cmr_agent.adapters.opcua.publisher import server_identity
lazy from cmr_agent.adapters.opcua.session import Session
lazy from cmr_agent.config.schema import Config


@click.command("trust")
@click.argument("server", required=False)
@click.option("--thumbprint", help="Trust SERVER without asking, if its certificate has this thumbprint.")
@click.option("--client", metavar="THUMBPRINT|FILE", help="Let this client read from the agent's own server.")
@click.option("--remove", metavar="THUMBPRINT", help="Stop trusting this certificate.")
@click.option("--renew", type=click.Choice(["client", "server"]), help="Replace one of the agent's own certificates.")
@config_option
def command(
    server: str | None,
    thumbprint: str | None,
    client: str | None,
    remove: str | None,
    renew: Role | None,
    config_path: Path | None,
) -> None:
    """Show and trust OPC UA certificates.

    SERVER is an address such as opc.tcp://192.0.2.10:4840, or the name of a source.
    With no arguments, lists the agent's own certificates and those that it trusts or has rejected.
    """
    if sum(each is not None for each in (server, client, remove, renew)) > 1 or (thumbprint and not server):
        raise click.UsageError("Give one of SERVER [--thumbprint], --client, --remove and --renew.")
    config = load_or_defaults(config_path)
    if server:
        _trust_server(config, server, thumbprint)
    elif client:
        _trust_client(config, client)
    elif remove:
        _remove(config, remove)
    elif renew:
        _renew(config, renew)
    else:
        _list(config)


def _trust_server(config: Config, server: str, expected: str | None) -> None:
    _, settings = find_server(config, server)
    if settings.security == "none":
        settings = settings.model_copy(update={"security": "encrypt"})
    with as_user_error(settings.endpoint):
        endpoint = asyncio.run(Session(settings, config.state_dir).discover())
    certificate = security.server_chain(endpoint, settings)[0]
    actual = certificates.thumbprint(certificate)
    click.echo(table(("Server", settings.endpoint), certificates.describe(certificate).items()))
    if expected is not None and _digits(expected) != actual:
        raise UserError(f"The server's thumbprint is {actual}, not {_digits(expected)}. Nothing was trusted.")
    if problem := certificates.invalid_now(certificate):
        raise UserError(f"That certificate {problem}. Correct it on the server. Nothing was trusted.")
    folder = certificates.TrustFolder(config.state_dir, "servers")
    if expected is None and certificate not in folder.certificates().values():
        if not sys.stdin.isatty():
            raise UserError(f"If the server itself shows that thumbprint, run this again with --thumbprint {actual}.")
        click.confirm("Does the server itself show this thumbprint?", abort=True, err=True)
    click.echo(f"\nTrusted, in {folder.add(certificate)}.")
    if own := security.Credentials.load(settings, config.state_dir).application:
        click.echo(
            f"The server must trust ours in turn: {own.path}, thumbprint {certificates.thumbprint(own.certificate)}."
        )


def _trust_client(config: Config, client: str) -> None:
    rejected = TrustFolder(config.state_dir, "rejected").find(_digits(client))
    if not rejected and not Path(client).is_file():
        raise UserError(
            f"{client} is neither a file nor a rejected client's thumbprint. `cmr-agent trust` lists those."
        )
    added = TrustFolder(config.state_dir, "clients").add(read_certificate(rejected[0] if rejected else Path(client)))
    for path in rejected:
        path.unlink()
    click.echo(f"Trusted, in {added}.")


def _remove(config: Config, thumbprint: str) -> None:
    folders = TrustFolder(config.state_dir, "servers"), TrustFolder(config.state_dir, "clients")
    paths = [path for folder in folders for path in folder.find(_digits(thumbprint))]
    if not paths:
        raise UserError(f"No trusted certificate has the thumbprint {thumbprint}. `cmr-agent trust` lists them.")
    for path in paths:
        path.unlink()
        click.echo(f"Removed {path}. A session that is open now lasts until the agent restarts.")


def _renew(config: Config, role: Role) -> None:
    own = Identity.own(config.state_dir, role, renew=True)
    when = "at the next connect" if role == "client" else "from the next start"
    click.echo(
        f"Made {own.path}, thumbprint {thumbprint(own.certificate)}. It is used {when}: have its peers trust it."
    )


def _list(config: Config) -> None:
    own = [("own, as client", Identity.own(config.state_dir, "client"))]
    if config.publish and config.publish.security != "none":
        own.append(("own, as server", server_identity(config.publish, config.state_dir)))
    found = [(role, identity.path, identity.certificate) for role, identity in own]
    for role, folder in (
        ("trusted server", TrustFolder(config.state_dir, "servers")),
        ("trusted client", TrustFolder(config.state_dir, "clients")),
        ("rejected client", TrustFolder(config.state_dir, "rejected")),
    ):
        found += [(role, path, certificate) for path, certificate in folder.certificates().items()]
    columns = ("Thumbprint", "Valid until", "Subject")
    rows = [(role, *map(describe(certificate).get, columns), path) for role, path, certificate in found]
    click.echo(table(("ROLE", *map(str.upper, columns), "FILE"), rows))


def _digits(thumbprint: str) -> str:
    return re.sub(r"[\s:]", "", thumbprint).upper()
