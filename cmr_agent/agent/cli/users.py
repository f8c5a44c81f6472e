"""`cmr-agent users`: who may sign in to the HMI and its API."""

import json
import sys
import time
from pathlib import Path

import click

from cmr_agent.agent.cli.options import config_option, json_option, load, parse_duration
from cmr_agent.domain.time import NEVER, nanos
lazy from cmr_agent.adapters.users import Role, Users

_ROLE = click.Choice(["viewer", "operator", "engineer"])


@click.group()
def command() -> None:
    """Manage who may sign in to the HMI and its API.

    Viewers look. Operators also acknowledge, shelve, judge alarms and take things out of service.
    Engineers also manage models. A running daemon sees changes at once.
    """


@command.command("list")
@config_option
@json_option
def list_(config_path: Path | None, as_json: bool) -> None:
    """List the users."""
    now = time.time_ns()
    rows = [
        {
            "name": user.name,
            "role": user.role,
            "password": user.password_hash is not None,
            "tokens": sum(now < token.expires for token in user.tokens),
        }
        for user in _users(config_path).all()
    ]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    elif not rows:
        click.echo("There are no users. Add one with `cmr-agent users add NAME --role operator`.", err=True)
    else:
        click.echo(f"{'NAME':<24} {'ROLE':<9} {'PASSWORD':<9} TOKENS")
        for row in rows:
            click.echo(f"{row['name']:<24} {row['role']:<9} {'yes' if row['password'] else 'no':<9} {row['tokens']}")


@command.command()
@click.argument("name")
@click.option("--role", type=_ROLE, default="viewer", show_default=True)
@click.option("--no-password", is_flag=True, help="For a script, which signs in with `users token`.")
@config_option
def add(name: str, role: str, no_password: bool, config_path: Path | None) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    _users(config_path).add(name, Role(role), None if no_password else _new_password())
    click.echo(f"Added {name} as {role}.")


@command.command()
@click.argument("name")
@config_option
def password(name: str, config_path: Path | None) -> None:
    """Set a user's password and sign them out everywhere."""
    _users(config_path).set_password(name, _new_password())
    click.echo(f"Changed the password of {name}.")


@command.command()
@click.argument("name")
@click.argument("role", type=_ROLE)
@config_option
def role(name: str, role: str, config_path: Path | None) -> None:
    """Change a user's role."""
    _users(config_path).set_role(name, Role(role))
    click.echo(f"The role of {name} is now {role}.")


@command.command()
@click.argument("name")
@config_option
def remove(name: str, config_path: Path | None) -> None:
    """Remove a user. Their entries in the journal stay."""
    _users(config_path).remove(name)
    click.echo(f"Removed {name}.")


@command.command()
@click.argument("name")
@click.option("--expires", metavar="DURATION", help="Such as 8h or 90d. Default: when revoked.")
@config_option
def token(name: str, expires: str | None, config_path: Path | None) -> None:
    """Print a new API token that acts as a user. It cannot be shown again."""
    now = time.time_ns()
    until = min(now + nanos(parse_duration(expires)), NEVER) if expires else NEVER
    click.echo(_users(config_path).issue_token(name, now, until))


@command.command()
@click.argument("name")
@config_option
def revoke(name: str, config_path: Path | None) -> None:
    """End all of a user's tokens and sessions."""
    _users(config_path).revoke(name)
    click.echo(f"Ended the tokens and sessions of {name}.")


def _users(config_path: Path | None) -> Users:
    return Users(load(config_path).state_dir)


def _new_password() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().rstrip("\r\n")
