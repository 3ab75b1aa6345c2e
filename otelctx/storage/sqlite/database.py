"""The file itself: opening it safely, taking turns to write, and keeping its write-ahead log short.

A store may be deleted, replaced or truncated under a running agent. Writers therefore close it when they go idle, and
while it is open they look at its files before each transaction.
"""

import os
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar
from urllib.parse import quote
from weakref import WeakSet

import msgspec

from otelctx.settings import Settings
from otelctx.storage import disk
from otelctx.storage.errors import DiskFull, StoreError
from otelctx.storage.sqlite.files import Files
from otelctx.storage.sqlite.schema import APPLICATION_ID, FORMAT
from otelctx.storage.sqlite.upgrade import upgrade

T = TypeVar("T")

PATIENCE = 20.0  # seconds that a write waits for its turn
RETRY = 0.005  # seconds between tries for a lock; SQLite's own waits grow, and miss the moment when it comes free
LOG_LIMIT = 8 * 2**20
CHECKPOINT_TRIES = 20
UPGRADE_ROOM = 2  # times the file's size: an upgrade may log every page, and add as many
LARGEST_IN_MEMORY = 2**30  # bytes of a file that is upgraded in place


class Database:
    """`path` is the file, or None for a database that lasts as long as this object.

    `settings` give the key with which an older file's hashes are keyed.
    """

    def __init__(self, path: Path | None, settings: Settings | None = None) -> None:
        self.path, self.settings = path, settings or Settings()
        self._files = path and Files(path)
        self._connection: Connection | None = None
        self._copy: tuple[object, Database] | None = None  # of a file in an older format, upgraded for reading
        self._locked_out = False
        self._checkpoint_at = LOG_LIMIT

    def write(self, work: Callable[[Connection], T], patience: float | None = None) -> T:
        """Run `work` as one transaction, creating or upgrading the file if need be."""
        done = self._patiently(lambda: self._transact(work), PATIENCE if patience is None else patience)
        self._locked_out = False
        self._shorten_log()
        return done

    def write_in_place(self, work: Callable[[Connection, int], T]) -> T:
        """A transaction for a full disk. `work` is also given the file's size, which it must not increase.

        It needs the file to itself. Its changes stay in memory until the commit, which overwrites the file with no
        log. So, unlike `write`, a kill or a power cut during the commit can damage the store.
        """
        assert self.path and self._files
        path, files = self.path, self._files

        def attempt() -> T:
            with closing(_connect(_address(path))) as db:
                db.execute("PRAGMA locking_mode = EXCLUSIVE")  # so the log's index needs no file
                found = self._format(db)
                if found != FORMAT and self.size() > LARGEST_IN_MEMORY:
                    self._require_room_to_upgrade()
                for setting in ("journal_mode = MEMORY", "temp_store = MEMORY", "cache_spill = OFF"):
                    db.execute(f"PRAGMA {setting}")
                try:
                    with db:
                        db.execute("BEGIN EXCLUSIVE")
                        if found != FORMAT:
                            upgrade(db, found, self.settings)
                        done = work(db, self.size())
                        if used_bytes(db) > self.size():
                            self._require_room_to_upgrade()
                        return done
                finally:
                    db.execute("PRAGMA journal_mode = WAL")

        self.close()
        try:
            return self._patiently(attempt, PATIENCE)
        except DiskFull:
            if not (log := files.log_size()):
                raise
            raise DiskFull(f"The disk is too full to copy the log into {path}. Free {_mib(log)} first.") from None

    def read(self, work: Callable[[Connection], T]) -> T | None:
        """A writer's look-up, which upgrades an older file. Gives None until the file exists."""

        def attempt() -> T | None:
            if not (db := self._undisturbed()) and self.path and not self.path.exists():
                return None
            with db or self._open() as db:
                db.execute("BEGIN")
                if _version(db) == FORMAT:
                    return work(db)
            return self._transact(work)

        return self._patiently(attempt, PATIENCE)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A connection for a report. The file is neither created nor changed, and a missing one reads as empty."""
        if self.path is None:
            with _IN_USE, self._explained():
                yield self.write(lambda db: db)
            return
        with self._explained():
            copy = Database(None)
            if self.path.exists():
                with closing(self._open_read_only(self.path)) as db:
                    if (found := self._format(db)) == FORMAT:
                        yield db
                        return
                    if found:
                        copy = self._upgraded_copy(db)
            with copy.reading() as db:
                yield db

    def stamp(self) -> object:
        return self._files and self._files.stamp()

    def size(self) -> int:
        return self._files.size() if self._files else 0

    def free(self) -> int:
        """Bytes left on its disk."""
        with self._explained():
            return disk.free(self.path) if self.path else sys.maxsize

    def require_room(self, adding: int) -> None:
        """Raises `DiskFull` if it should not grow by that many bytes. They go into the log, and then into the file."""
        if self.path and self._files:
            with self._explained():
                try:
                    disk.require_room(self.path, self._files.log_size() + 2 * adding)
                except DiskFull:
                    self.close()  # the last to close deletes the log, which may be room enough
                    disk.require_room(self.path, self._files.log_size() + 2 * adding)

    def checkpoint(self) -> None:
        """Move the log into the file now, even if other processes have it open."""
        self._checkpoint_at = 0
        self._shorten_log()

    def close(self) -> None:
        """Let go of the file until it is next needed."""
        with _IN_USE:
            if self._files and self._connection:
                self._files.make_safe_to_close()
                self._connection.close()
                self._connection = None

    def _patiently(self, attempt: Callable[[], T], patience: float) -> T:
        # After one long wait, try only once until a write succeeds: a stuck lock must not hold up the other outputs.
        deadline = time.monotonic() + (0 if self._locked_out else patience)
        while True:
            try:
                with _IN_USE:
                    return attempt()
            except _FAULTS as error:
                if _code(error) != sqlite3.SQLITE_BUSY:
                    raise self._explanation(error) from error
                if time.monotonic() > deadline:
                    self._locked_out = True
                    raise self._explanation(error) from error
                time.sleep(RETRY)

    def _transact(self, work: Callable[[Connection], T]) -> T:
        with self._using() as db:
            # These settings cannot be made within a transaction.
            if self.path and not _version(db):
                self.path.chmod(0o600)  # it may have been there, empty
                db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("BEGIN IMMEDIATE")
            # Under the lock, since another process may have just created or upgraded the file.
            found = 0
            if _version(db) != FORMAT:
                if found := self._format(db):
                    self._require_room_to_upgrade()
                upgrade(db, found, self.settings)
            done = work(db)
        if found and self.path:
            self._empty_log()
        if self._files and self._files.replaced():
            raise StoreError(f"The store {self.path} was deleted or replaced during a write.")
        return done

    def _empty_log(self) -> None:
        """An older format's pages stay in the file and its log until this, or else until the last user closes it."""
        with suppress(sqlite3.Error), self._using() as db:
            for _ in range(CHECKPOINT_TRIES):
                if not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    return

    def _require_room_to_upgrade(self) -> None:
        if self.free() < (needed := UPGRADE_ROOM * self.size()):
            raise DiskFull(f"Upgrading {self.path} needs {_mib(needed)} free on its disk. Make room, or prune more.")

    @contextmanager
    def _using(self) -> Iterator[Connection]:
        """The connection, opened anew if its files have changed. A transaction is committed unless the block raises."""
        db = self._undisturbed() or self._open()
        try:
            with db:
                yield db
        finally:
            if self._files:
                self._files.note_use()

    def _undisturbed(self) -> Connection | None:
        if self._connection and self._files and self._files.disturbed():
            self.close()
        return self._connection

    def _open(self) -> Connection:
        if self._files:
            self._files.make_ready_to_open()
        db = _connect(_address(self.path) if self.path else ":memory:")
        try:
            self._format(db)
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute("PRAGMA wal_autocheckpoint = 0")
            db.execute(f"PRAGMA journal_size_limit = {LOG_LIMIT // 2}")
            db.execute("PRAGMA cache_size = -16000")
            db.execute("PRAGMA temp_store = MEMORY")
        except BaseException:
            db.close()
            raise
        self._connection = db
        if self._files:
            self._files.note_use()
        _OPEN.add(self)
        return db

    def _open_read_only(self, path: Path) -> Connection:
        return _connect(f"{_address(path)}?mode=ro&immutable={Files(path).frozen():d}", timeout=PATIENCE)

    def _upgraded_copy(self, db: Connection) -> "Database":
        """Kept until the file changes, since a dashboard asks for it on every page."""
        with _IN_USE:
            if not self._copy or self._copy[0] != self.stamp():
                self._copy = self.stamp(), Database(None, self.settings)
                self._copy[1]._connection = scratch = _connect("")  # a private file that SQLite deletes
                db.backup(scratch)
            return self._copy[1]

    def _format(self, db: Connection) -> int:
        """The file's format, 0 if it is blank. Refuses a file that this otelctx does not understand."""
        size = self.size()
        application, found, pages, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version, pragma_page_count"
        ).fetchone()
        if application != APPLICATION_ID and (application or found or tables or (size and not pages)):
            raise StoreError(f"{self.path} is not an otelctx store. Set OTELCTX_DB to another file.")
        if found > FORMAT:
            raise StoreError(f"{self.path} was written by a newer otelctx (format {found}). Upgrade otelctx to use it.")
        return int(found)

    def _shorten_log(self) -> None:
        """Copy a long log into the file, so that the next write starts it afresh.

        The last connection to close does this too, but with several busy processes there may never be a last.
        Writers are held off meanwhile. SQLite's own checkpoints let them in, so under load the log never ends; and
        up to SQLite 3.51.2 a write that races a checkpoint can be lost.
        """
        size = self._files.log_size() if self._files else 0
        if not self.path or size <= self._checkpoint_at:
            self._checkpoint_at = min(self._checkpoint_at, size + LOG_LIMIT)
            return
        with suppress(OSError, sqlite3.Error, StoreError), _IN_USE, self._using() as db:
            db.execute("BEGIN IMMEDIATE")
            self._checkpoint_at = size + LOG_LIMIT // 2  # if a long read is in the way, try again later
            with closing(_connect(_address(self.path))) as other:
                for _ in range(CHECKPOINT_TRIES):
                    busy, logged, copied = other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                    if not busy and logged == copied:
                        self._checkpoint_at = LOG_LIMIT
                        return
                    time.sleep(RETRY)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _FAULTS as error:
            raise self._explanation(error) from error

    def _explanation(self, error: Exception) -> StoreError:
        if isinstance(error, msgspec.DecodeError) or _code(error) in _DAMAGED:
            advice = "Move it away, or set OTELCTX_DB to another."
            return StoreError(f"{self.path} is damaged or is not an otelctx store. {advice}")
        cause = error.strerror if isinstance(error, OSError) else error
        kind = DiskFull if getattr(error, "sqlite_errorcode", None) in _FULL else StoreError
        return kind(f"Cannot use the store {self.path}: {cause}.")


_FAULTS = (sqlite3.Error, OSError, msgspec.DecodeError)
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


def used_bytes(db: Connection) -> int:
    """The file's size, once its free pages are released."""
    pragmas = "pragma_page_count, pragma_freelist_count, pragma_page_size"
    return int(db.execute(f"SELECT (page_count - freelist_count) * page_size FROM {pragmas}").fetchone()[0])


def _mib(size: int) -> str:
    return f"{size // 2**20 + 1:,} MiB"


def _address(path: Path) -> str:
    if not path.is_file():
        raise StoreError(f"Cannot use the store {path}: it is not a file.")
    # `Path.as_uri` imports a module when it is first called, which the worker's thread must not do.
    return f"file:{quote(os.fsencode(path.absolute()), safe='')}"


def _connect(name: str, timeout: float = RETRY) -> Connection:
    return sqlite3.connect(name, timeout, isolation_level=None, check_same_thread=False, uri=True)


def _version(db: Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


# A child that inherits an open connection believes that it holds the parent's file locks, and can lose rows when
# the parent exits. So a fork waits for the transaction in hand, and both sides then open the file anew.
_IN_USE = threading.RLock()
_OPEN: WeakSet[Database] = WeakSet()


def _before_fork() -> None:
    _IN_USE.acquire()
    for database in list(_OPEN):
        database.close()


def _in_child() -> None:
    global _IN_USE
    _IN_USE = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=lambda: _IN_USE.release(), after_in_child=_in_child)
