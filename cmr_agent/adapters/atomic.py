"""Files that are whole or absent, whenever the process or the power fails."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL = ".partial-"


def write_atomically(path: Path, data: bytes | str, mode: int = 0o666) -> None:
    """`mode` is narrowed by the umask; pass 0o600 for a secret."""
    with replacing(path, mode) as partial:
        partial.write_bytes(data.encode() if isinstance(data, str) else data)


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yields an empty file with the same suffix, which takes the place of `path` if the block succeeds."""
    if _is_stream(path):
        yield path
        return
    partial = path.with_name(f"{PARTIAL}{secrets.token_hex(6)}{path.suffix}")
    try:
        os.close(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
        _give_to_owner_of_folder(partial)
        yield partial
        _sync(partial)
        partial.replace(path)
    except OSError as error:
        if error.errno and str(error.filename or partial) == str(partial):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            partial.unlink()
    _sync(path.parent)


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """Makes it and any missing parents, durably."""
    if folder.is_dir():
        return
    make_folder(folder.parent)
    folder.mkdir(mode, exist_ok=True)
    _give_to_owner_of_folder(folder)
    _sync(folder.parent)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Excludes other threads and processes. The kernel releases the lock if its holder dies."""
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _is_stream(path: Path) -> bool:
    """Such as a pipe or /dev/stdout, which can only be written in place."""
    return path.parent in (Path("/dev"), Path("/dev/fd")) or path.is_fifo() or path.is_char_device()


def _give_to_owner_of_folder(path: Path) -> None:
    """A command run with sudo must not leave files that the service's own user cannot change."""
    if os.geteuid() == 0:
        folder = path.parent.stat()
        with suppress(OSError):
            os.lchown(path, folder.st_uid, folder.st_gid)


def _sync(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
