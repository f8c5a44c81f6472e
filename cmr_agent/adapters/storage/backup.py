"""A gateway's whole state as one ZIP file: its folder, a snapshot of its journal, and its rows as a SQLite file."""

import json
import os
import shutil
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from cmr_agent.adapters.atomic import PARTIAL, locked, make_folder, replacing
from cmr_agent.adapters.storage import copying, database, journal, tables
from cmr_agent.adapters.storage.copying import Progress, copy_gateway
from cmr_agent.adapters.storage.database import Database, default_url
from cmr_agent.adapters.storage.engines import StorageError
from cmr_agent.adapters.storage.journal import Journal
from cmr_agent.adapters.storage.storage import Storage
from cmr_agent.config.schema import Config
from cmr_agent.domain.errors import UserError

FORMAT = 1
_MANIFEST = "cmr-agent-backup.json"
_REPLACED = "replaced-"
# At the top of the folder: what is copied another way, and what belongs to one run or one machine.
_LEFT_OUT = (journal.FILE_NAME, database.FILE_NAME, "reserve", "daemon.lock", "fleet", _REPLACED)


def back_up(config: Config, path: Path, progress: Progress = lambda _: None) -> None:
    if not config.state_dir.is_dir():
        raise UserError(f"There is nothing to back up: {config.state_dir} does not exist. Check state_dir.")
    if path.exists() and not _is_backup(path):
        raise UserError(f"{path} exists and is not a cmr-agent backup. Choose another name.")
    with (
        Storage(config) as storage,
        replacing(path, 0o600) as partial,
        TemporaryDirectory(prefix=PARTIAL, dir=path.parent) as scratch,
        zipfile.ZipFile(partial, "w", strict_timestamps=False) as archive,
    ):
        # The journal first: what leaves it meanwhile is in the database by the time that is read.
        with storage.journal.store.explained(), storage.journal.store.engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(Path(scratch, journal.FILE_NAME).absolute()),))
        with closing(Database(default_url(Path(scratch)))) as rows:
            rows.migrate()
            copy_gateway(storage.database, rows, config.gateway, progress)
        archive.writestr(_MANIFEST, json.dumps({"format": FORMAT, "gateway": config.gateway}))
        for name in (journal.FILE_NAME, database.FILE_NAME):
            archive.write(Path(scratch, name), name)
        in_use = _sqlite_files(storage.database.path.resolve()) if storage.database.path else ()
        _add_folder(archive, config.state_dir, config.state_dir, {path.resolve(), *in_use})


def restore(config: Config, path: Path, progress: Progress = lambda _: None) -> Path | None:
    """Everything is unpacked and checked before anything is replaced. Returns where the replaced files went."""
    make_folder(config.state_dir)
    with TemporaryDirectory(prefix=PARTIAL, dir=config.state_dir) as scratch:
        unpacked = Path(scratch)
        _unpack(path, unpacked, progress)
        # Opening it refuses a later version, and moves its rows to this gateway's name.
        with Storage(config.model_copy(update={"state_dir": unpacked, "database": None})) as restored:
            restored.database.migrate()
            restored.journal.outbox.keep_targets([])  # these were sent long ago
            if config.database is not None:
                _merge(config, restored, progress)
        if config.database is not None:
            (unpacked / database.FILE_NAME).unlink()
        return _swap(unpacked, config.state_dir)


def _merge(config: Config, restored: Storage, progress: Progress) -> None:
    """The database may have outlived the gateway, and then knows of alarms that the backup does not."""
    with closing(Database.of(config)) as target:
        if (config.state_dir / journal.FILE_NAME).exists():
            with suppress(StorageError), Storage(config) as present:  # its journal may be what is broken
                present.flush()
        copy_gateway(restored.database, target, config.gateway, progress)
        _catch_up(restored.journal, target)


def _catch_up(local: Journal, source: Database) -> None:
    with source.reading() as connection:
        for table in tables.EVENT_TABLES:
            for rows, _ in copying.batches(connection, table, local.gateway):
                copying.add(local.store, table, local.gateway, rows)
    local.prune()


def _is_backup(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return _MANIFEST in archive.namelist()
    return False


def _sqlite_files(path: Path) -> Iterator[Path]:
    return (path.with_name(path.name + suffix) for suffix in ("", "-wal", "-shm"))


def _add_folder(archive: zipfile.ZipFile, folder: Path, root: Path, skipped: set[Path]) -> None:
    """Under the lock that writers of a folder take, so that a model and the record of it go together."""
    with nullcontext() if folder == root else locked(folder):
        entries = [
            entry
            for entry in sorted(folder.iterdir())
            if not (entry.name.startswith(PARTIAL) or entry.resolve() in skipped)
            and not (folder == root and entry.name.startswith(_LEFT_OUT))
        ]
        for entry in entries:
            if entry.is_file() or entry.is_dir():
                with suppress(FileNotFoundError):
                    archive.write(entry, entry.relative_to(root))
    for entry in entries:
        if entry.is_dir():
            _add_folder(archive, entry, root, skipped | {folder.resolve()})


def _unpack(path: Path, folder: Path, progress: Progress) -> None:
    owner = folder.parent.stat()
    try:
        with zipfile.ZipFile(path) as archive:
            if json.loads(archive.read(_MANIFEST))["format"] > FORMAT:
                raise UserError(f"A newer cmr-agent made {path}. Upgrade this one.")
            for name in (journal.FILE_NAME, database.FILE_NAME):
                archive.getinfo(name)
            if (size := sum(member.file_size for member in archive.infolist())) > shutil.disk_usage(folder).free:
                raise UserError(f"{path} needs {size / 1e6:.0f} MB free in {folder.parent}. Make room first.")
            for member in archive.infolist():
                unpacked = Path(archive.extract(member, folder))
                unpacked.chmod((member.external_attr >> 16) & 0o777 | 0o600)
                progress(member.file_size)
    except zipfile.BadZipFile, KeyError, ValueError, EOFError:
        raise UserError(f"{path} is damaged, or is not a cmr-agent backup. Nothing was changed.") from None
    (folder / _MANIFEST).unlink()
    if os.geteuid() == 0:  # under sudo, the files are still the service's
        for unpacked in (folder, *folder.rglob("*")):
            os.chown(unpacked, owner.st_uid, owner.st_gid)


def _swap(unpacked: Path, state_dir: Path) -> Path | None:
    entries = sorted(unpacked.iterdir())
    # A log left beside a restored SQLite file would be played into it.
    present = [old for entry in entries for old in _sqlite_files(state_dir / entry.name) if old.exists()]
    aside = state_dir / f"{_REPLACED}{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{unpacked.name[-4:]}"
    for path in unpacked.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
    for old in dict.fromkeys(present):
        make_folder(aside)
        old.rename(aside / old.name)
    for entry in entries:
        entry.rename(state_dir / entry.name)
    return aside if present else None
