"""The file itself: opening it safely, taking turns to write, and keeping its write-ahead log short.

A writer lets go of the file after every write. A store that is deleted, replaced or truncated under a running agent is
then simply found as it is by the next write. An open connection would go on writing to the file that was deleted,
or copy its log over the file that took its place.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple, TypeVar
from urllib.parse import quote
from weakref import WeakSet

import msgspec

from otelctx.storage.errors import StoreError
from otelctx.storage.sqlite.schema import APPLICATION_ID, FORMAT
from otelctx.storage.sqlite.upgrade import upgrade

T = TypeVar("T")

PATIENCE = 20.0  # seconds that a write waits for its turn
RETRY = 0.005  # seconds between tries for a lock; SQLite's own waits grow, and miss the moment when it comes free
LOG_LIMIT = 8 * 2**20
CHECKPOINT_TRIES = 20


class _FileStatus(NamedTuple):
    inode: int = 0
    size: int = 0
    modified: int = 0


class Database:
    """`path` is the file, or None for a database that lasts as long as this object."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._log, self._log_index = (Path(f"{path and os.path.realpath(path)}-{end}") for end in ("wal", "shm"))
        self._connection: Connection | None = None
        self._opened = _FileStatus()  # of the file, when the connection opened it
        self._mapped = _FileStatus()  # of the log's index, when the connection last used it
        self._copy: tuple[object, Database] | None = None  # of a file in an older format, upgraded for reading
        self._locked_out = False
        self._checkpoint_at = LOG_LIMIT

    def write(self, work: Callable[[Connection], T], patience: float | None = None) -> T:
        """Run `work` as one transaction, creating or upgrading the file if need be."""
        try:
            done = self._patiently(lambda: self._transact(work), PATIENCE if patience is None else patience)
            self._locked_out = False
            self._shorten_log()
            return done
        finally:
            self.close()

    def read(self, work: Callable[[Connection], T]) -> T | None:
        """A writer's look-up, which upgrades an older file. Gives None until the file exists."""

        def attempt() -> T | None:
            if self.path and not self.path.exists():
                return None
            with self._using() as db:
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
        """Changes with every write. Reading may leave an empty log behind, which does not count."""
        return [status for status in (_status(self.path), _status(self._log)) if status.size]

    def size(self) -> int:
        return _status(self.path).size

    def checkpoint(self) -> None:
        """Move the log into the file now, even if other processes have it open."""
        self._checkpoint_at = 0
        self.write(lambda db: None)

    def close(self) -> None:
        """Let go of the file until it is next needed."""
        with _IN_USE:
            if self.path and self._connection:
                if self._index_was_cut():
                    # Closing reads the index. Zeros tell SQLite to rebuild it, where a short file raises SIGBUS.
                    with suppress(OSError):
                        os.truncate(self._log_index, 0)
                        os.truncate(self._log_index, self._mapped.size)
                self._connection.close()
                self._connection = None

    def _patiently(self, attempt: Callable[[], T], patience: float) -> T:
        # After one long wait, try only once until a write succeeds: a stuck lock must not hold up the other outputs.
        deadline = time.monotonic() + (0 if self._locked_out else patience)
        with self._explained():
            while True:
                try:
                    with _IN_USE:
                        return attempt()
                except sqlite3.OperationalError as error:
                    if _code(error) != sqlite3.SQLITE_BUSY:
                        raise
                    if time.monotonic() > deadline:
                        self._locked_out = True
                        raise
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
            if _version(db) != FORMAT:
                upgrade(db, self._format(db))
            done = work(db)
        if _status(self.path).inode != self._opened.inode:
            raise StoreError(f"The store {self.path} was deleted or replaced during a write.")
        return done

    @contextmanager
    def _using(self) -> Iterator[Connection]:
        """The connection, opened anew if its files have changed. A transaction is committed unless the block raises."""
        if self._connection and (_status(self.path) != self._opened or self._index_was_cut()):
            self.close()
        db = self._connection or self._open()
        try:
            with db:
                yield db
        finally:
            self._mapped = _status(self._log_index)

    def _index_was_cut(self) -> bool:
        """SQLite maps the log's index into memory, and the system kills a process that reads past its end."""
        now = _status(self._log_index)
        return now.inode == self._mapped.inode and now.size < self._mapped.size

    def _open(self) -> Connection:
        if self.path and not self.path.exists():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)  # SQLite gives its side files the permissions of this one
        self._opened = _status(self.path)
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
        _OPEN.add(self)
        return db

    def _open_read_only(self, path: Path) -> Connection:
        # Where SQLite cannot make its side files and there are none, nobody is writing.
        still = not os.access(self._log.parent, os.W_OK) and not self._log.exists()
        return _connect(f"{_address(path)}?mode=ro&immutable={still:d}", timeout=PATIENCE)

    def _upgraded_copy(self, db: Connection) -> "Database":
        """Kept until the file changes, since a dashboard asks for it on every page."""
        with _IN_USE:
            if not self._copy or self._copy[0] != self.stamp():
                self._copy = self.stamp(), Database(None)
                self._copy[1]._connection = scratch = _connect("")  # a private file that SQLite deletes
                db.backup(scratch)
            return self._copy[1]

    def _format(self, db: Connection) -> int:
        """The file's format, 0 if it is blank. Refuses a file that this otelctx does not understand."""
        size = _status(self.path).size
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
        size = _status(self._log).size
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
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            if isinstance(error, msgspec.DecodeError) or _code(error) in _DAMAGED:
                advice = "Move it away, or set OTELCTX_DB to another."
                raise StoreError(f"{self.path} is damaged or is not an otelctx store. {advice}") from error
            cause = error.strerror if isinstance(error, OSError) else error
            raise StoreError(f"Cannot use the store {self.path}: {cause}.") from error


_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _status(path: Path | None) -> _FileStatus:
    try:
        found = path and path.stat()
    except OSError:
        return _FileStatus()
    return _FileStatus(found.st_ino, found.st_size, found.st_mtime_ns) if found else _FileStatus()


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
