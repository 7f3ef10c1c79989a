"""Machine code that is kept between processes.

Any fault here is only a miss: the code is compiled again. No process takes a lock. An entry appears by a rename,
and starts with a checksum of its key and contents, so one that is torn, altered or misplaced is never run.
"""

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

from stridewise import settings

LIMIT = 256 << 20
SHELVES = 128  # folders that each hold an equal share of the limit, so a write never lists the whole cache
BLOCK = 4096  # the least that a file costs
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_USER = os.geteuid() if hasattr(os, "geteuid") else None  # on Windows, the profile's access list does this job


class Entry:
    """The place of whatever is made from `recipe`, which must say all that decides the contents."""

    def __init__(self, recipe: str) -> None:
        self._key = hashlib.sha256(recipe.encode()).digest()
        root = settings.cache_folder() / ("kernels" if _USER is None else f"kernels-{_USER}")
        self._folders = root, root / f"{self._key[0] % SHELVES:02x}"
        self.path = self._folders[-1] / self._key.hex()

    def read(self) -> bytes | None:
        try:
            self._check_folders()
            with open(self.path, "rb", opener=_open_plain) as file:
                _require_private(self.path, status := os.fstat(file.fileno()))
                if not stat.S_ISREG(status.st_mode):
                    return None
                checksum, contents = file.read(_CHECKSUM_BYTES), file.read(LIMIT // SHELVES)
        except OSError:
            return None
        if checksum != self._checksum(contents):
            return None
        with suppress(OSError):
            os.utime(self.path)  # what was used longest ago is dropped first
        return contents

    def write(self, contents: bytes) -> None:
        draft = self.path.with_suffix(f".{os.urandom(8).hex()}")
        try:
            for folder in self._folders:
                folder.mkdir(0o700, parents=True, exist_ok=True)
            self._check_folders()
            with open(draft, "xb", opener=_open_plain) as file:
                file.write(self._checksum(contents) + contents)
            draft.replace(self.path)
            _trim(self.path.parent)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            if settings.verbose():
                settings.log(f"could not keep a kernel on disk: {error}")

    def _checksum(self, contents: bytes) -> bytes:
        return hashlib.sha256(self._key + contents).digest()

    def _check_folders(self) -> None:
        for folder in self._folders:
            _require_private(folder, folder.lstat())


def _open_plain(path: str, flags: int) -> int:
    """Follows no link, waits on no pipe, and makes a file for its owner alone."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0), 0o600)


def _require_private(path: Path, status: os.stat_result) -> None:
    if _USER is not None and (status.st_uid != _USER or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
        raise PermissionError(f"another user could write to {path}")


def _trim(shelf: Path) -> None:
    """Drop the oldest files until the rest fit. The drafts of processes that were killed go the same way."""
    files = []
    for file in os.scandir(shelf):
        with suppress(OSError):  # another process may be trimming too
            status = file.stat(follow_symlinks=False)
            files.append((status.st_mtime_ns, -(-status.st_size // BLOCK) * BLOCK, file.path))
    room = LIMIT // SHELVES
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            with suppress(OSError):
                os.unlink(path)
