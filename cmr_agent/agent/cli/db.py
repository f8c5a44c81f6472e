"""`cmr-agent db`: looking after what is stored."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click
lazy from tqdm import tqdm

from cmr_agent.agent.cli.options import config_option, json_option, load, stage_option
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.tables import table
from cmr_agent.domain.time import iso
lazy from cmr_agent.adapters.storage import Storage
lazy from cmr_agent.adapters.storage.backup import back_up, restore
lazy from cmr_agent.adapters.storage.copying import copy_gateway
lazy from cmr_agent.adapters.storage.database import REVISION, Database, default_url
lazy from cmr_agent.adapters.storage.exchange import Exchange
lazy from cmr_agent.adapters.storage.inventory import drop_imports, holdings
lazy from cmr_agent.agent.control import daemon_lock
lazy from cmr_agent.config.suggest import closest


@click.group()
def command() -> None:
    """Look at, back up, restore and move the stored data."""


@command.command()
@config_option
@json_option
def status(config_path: Path | None, as_json: bool) -> None:
    """Show what is stored for each stage, and what waits in the spool."""
    with Storage(load(config_path)) as storage:
        spooled = sum(size for _, size in storage.journal.spool.totals().values())
        place, found = storage.database.place, holdings(storage.database, storage.gateway)
    rows = [each._asdict() | {"start": iso(each.start), "end": iso(each.end)} for each in found]
    if as_json:
        click.echo(json.dumps({"database": place, "spool_bytes": spooled, "stored": rows}, indent=2))
        return
    click.echo(f"In {place}, with {spooled / 1e6:.1f} MB more in the spool:")
    cells = ([*each[:3], iso(each.start), iso(each.end), each.rows, f"{each.bytes / 1e6:.1f}"] for each in found)
    click.echo(table(("STAGE", "KIND", "ORIGIN", "FROM", "TO", "ROWS", "MB"), cells))


@command.command()
@config_option
def migrate(config_path: Path | None) -> None:
    """Create or upgrade the schema. Every command does this by itself if its database user may."""
    with closing(Database.of(load(config_path))) as database:
        database.migrate()
    click.echo(f"Schema {REVISION} is in {database.place}.")


@command.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@config_option
def backup(file: Path, config_path: Path | None) -> None:
    """Write this gateway's whole state to FILE: data, alarms, models, users and certificates.

    The daemon may be running. The file holds private keys, and only its owner can read it.
    """
    config = load(config_path)
    with _progress("Backing up") as progress:
        back_up(config, file, progress)
    click.echo(f"Wrote {file} ({file.stat().st_size / 1e6:.1f} MB).")


@command.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@config_option
def restore_backup(file: Path, config_path: Path | None) -> None:
    """Bring back a backup. Stop the daemon first.

    Nothing is deleted: files that it replaces are moved to a folder in state_dir, and a database given
    by URL gets only the rows that it lacks.
    """
    config = load(config_path)
    with daemon_lock(config.state_dir), _progress("Restoring") as progress:
        aside = restore(config, file, progress)
    click.echo(f"Restored {file} to {config.state_dir}." + (f" What it replaced is in {aside}." if aside else ""))


@command.command()
@click.option("--from", "source", metavar="URL", help="Default: the SQLite database in state_dir.")
@config_option
def move(source: str | None, config_path: Path | None) -> None:
    """Copy this gateway's history into the database that the configuration now names.

    Set `database`, restart the daemon, then run this. The old database is left as it is, and running
    it again copies only what is missing.
    """
    config = load(config_path)
    with closing(Database(source or default_url(config.state_dir))) as old, closing(Database.of(config)) as new:
        if old.place == new.place:
            raise UserError(f"The configuration still names {old.place}. Set `database` to the new one first.")
        if old.path and not old.path.exists():
            raise UserError(f"There is no database at {old.path}. Name the old one with --from.")
        with _progress("Copying") as progress:
            copy_gateway(old, new, config.gateway, progress)
    click.echo(f"Copied the history of {config.gateway} from {old.place} to {new.place}.")


@command.command()
@config_option
def tidy(config_path: Path | None) -> None:
    """Apply the retention settings now, and give SQLite's free space back to the disk."""
    with Storage(load(config_path)) as storage:
        storage.tidy()
    click.echo(f"Tidied {storage.database.place}.")


@command.command("drop-imports")
@stage_option
@config_option
@click.confirmation_option(prompt="Delete all imported history of this stage?")
def drop_stage_imports(stage: str, config_path: Path | None) -> None:
    """Delete a stage's imported history, which retention never does. What was recorded live stays."""
    config = load(config_path)
    with closing(Database.of(config)) as database:
        if not drop_imports(database, config.gateway, stage):
            raise UserError(f"Stage {stage} has no imported history. See `cmr-agent db status`.")
    click.echo(f"Deleted the imported history of {stage}.")


@command.command()
@click.argument("gateway")
@config_option
def retire(gateway: str, config_path: Path | None) -> None:
    """Take a stopped GATEWAY off the fleet HMI. Its history stays, and it returns if it is started."""
    with closing(Database.of(load(config_path))) as database:
        exchange = Exchange(database)
        if not exchange.forget(gateway):
            raise UserError(f"There is no gateway {gateway!r} in the fleet. {closest(gateway, exchange.heard())}")
    click.echo(f"Retired {gateway}.")


@contextmanager
def _progress(title: str) -> Iterator[Callable[[int], object]]:
    with tqdm(desc=title, unit="B", unit_scale=True, delay=1, leave=False, disable=None) as bar:
        yield bar.update
