"""A store's three files, and what to do when something other than SQLite changes them while they are open.

Beside the database stand its write-ahead log (`-wal`) and the log's index (`-shm`). SQLite assumes that nobody else
touches any of them: https://sqlite.org/howtocorrupt.html. This module never opens one that exists, since closing it
again would release this process's locks on it.
"""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from otelctx.storage import disk

INDEX_BYTES = 32 * 2**10  # the least that SQLite makes


class _FileStatus(Struct, frozen=True, gc=False):
    """All zeros for a missing file."""

    inode: int = 0
    size: int = 0
    modified: int = 0


class Files:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._log, self._index = (Path(f"{os.path.realpath(path)}-{end}") for end in ("wal", "shm"))
        self._opened = _FileStatus()  # of the database, when the connection opened it
        self._used = self._side_files()  # when the connection last used them

    def size(self) -> int:
        return _status(self._path).size

    def log_size(self) -> int:
        return _status(self._log).size

    def stamp(self) -> object:
        """Changes with every write. Reading may leave an empty log behind, which does not count."""
        return [status for status in map(_status, (self._path, self._log)) if status.size]

    def frozen(self) -> bool:
        """Whether it must be read without side files: there is no log, and SQLite cannot make them."""
        if not os.access(self._log.parent, os.W_OK):
            return not self._log.exists()
        return not self.log_size() and disk.free(self._path) < INDEX_BYTES

    def make_ready_to_open(self) -> None:
        left = self._side_files()  # first, so that these are not the files of a process that creates it meanwhile
        if not self._path.exists():
            _delete(left)
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)  # SQLite gives the side files the same permissions
        self._opened = _status(self._path)

    def note_use(self) -> None:
        self._used = self._side_files()

    def replaced(self) -> bool:
        return _status(self._path).inode != self._opened.inode

    def disturbed(self) -> bool:
        """Whether the connection should be opened anew. Another process's checkpoint counts too, and is harmless."""
        now = self._side_files()
        if _status(self._path) != self._opened or any(map(_spoilt, self._used.values(), now.values())):
            return True
        self._used = now
        return False

    def make_safe_to_close(self) -> None:
        """Closing reads the index, and copies the log into the database."""
        with suppress(OSError):
            index, mapped = _status(self._index), self._used[self._index]
            if index.inode == mapped.inode and index.size < mapped.size:
                # The index is mapped into memory, so reading past its end raises SIGBUS. Zeros make SQLite rebuild it.
                os.truncate(self._index, 0)
                os.truncate(self._index, mapped.size)
            # In either case the log belongs to a database that has gone, and would damage its successor.
            if self.replaced():
                _delete(self._used)
            elif not self.size():
                os.truncate(self._log, 0)

    def _side_files(self) -> dict[Path, _FileStatus]:
        return {self._log: _status(self._log), self._index: _status(self._index)}


def _spoilt(before: _FileStatus, now: _FileStatus) -> bool:
    return now.inode != before.inode or now.size < before.size


def _delete(files: dict[Path, _FileStatus]) -> None:
    """Delete those that are still the files described."""
    for file, status in files.items():
        if status.inode and _status(file).inode == status.inode:
            file.unlink(missing_ok=True)


def _status(path: Path) -> _FileStatus:
    try:
        found = os.stat(path)  # noqa: PTH116 (this runs some twenty times for each call)
    except OSError:
        return _FileStatus()
    return _FileStatus(found.st_ino, found.st_size, found.st_mtime_ns)
