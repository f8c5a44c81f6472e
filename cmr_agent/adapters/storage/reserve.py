"""Disk space set aside, so that alarms and acknowledgements can still be written when the disk is full."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

SIZE = 8 * 2**20


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._released = False

    def claim(self) -> None:
        try:
            with self._path.open("ab") as file:
                os.posix_fallocate(file.fileno(), 0, SIZE)
            self._released = False
        except OSError:
            self.release()

    def release(self) -> None:
        self._released = True
        with suppress(OSError):
            self._path.unlink()

    def has_room(self) -> bool:
        """Whether samples and scores may be written. The space that a release frees is not for them."""
        if self._released:
            with suppress(OSError):
                if shutil.disk_usage(self._path.parent).free > 4 * SIZE:
                    self.claim()
        return not self._released
