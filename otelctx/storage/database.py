"""The file itself: opening it safely, taking turns to write, and keeping its write-ahead log short."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar
from weakref import WeakSet

import msgspec

from otelctx.storage import schema

T = TypeVar("T")

PATIENCE = 20.0  # seconds that a write waits for its turn
LOG_LIMIT = 8 * 2**20


class StoreError(Exception):
    """The store cannot be used. The message is one line that names the file and the cause."""


class Database:
    def __init__(self, path: Path | None, bulk: bool = False) -> None:
        self.path = path
        self._bulk = bulk
        self._log = Path(f"{path and os.path.realpath(path)}-wal")
        self._connection: Connection | None = None
        self._current = False  # the open connection is known to be at the latest format
        self._locked_out = False
        self._damage = ""
        self._checkpoint_at = LOG_LIMIT

    def write(self, work: Callable[[Connection], T], patience: float | None = None) -> T:
        """Run `work` as one transaction, creating or upgrading the file if need be."""
        done = self._patiently(lambda: self._transact(work), PATIENCE if patience is None else patience)
        self._locked_out = False
        if not self._bulk:
            self._shorten_log()
        return done

    def busy(self) -> bool:
        """Whether a write would have to wait just now. Any other trouble is for the write to report."""
        with suppress(StoreError), _IN_USE:
            try:
                if self.path:
                    with closing(_connect(_address(self.path), timeout=0)) as db:
                        db.execute("BEGIN IMMEDIATE")
            except sqlite3.Error as error:
                return _code(error) == sqlite3.SQLITE_BUSY
        return False

    def look(self, work: Callable[[Connection], T], nothing: T) -> T:
        """A writer's quick read, on its own connection. Gives `nothing` until the file exists."""

        def attempt() -> T:
            if self._connection is None and self.path and not self.path.exists():
                return nothing
            with self._open() as db:
                db.execute("BEGIN")
                if self._current or self._format(db) == len(schema.MIGRATIONS):
                    self._current = True
                    return work(db)
            return self._transact(work)

        return self._patiently(attempt, PATIENCE)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One unchanging view of the store, which is neither created nor changed. A missing one reads as empty."""
        if self.path is None:
            with _IN_USE:
                yield self.write(lambda db: db)
            return
        with self._explained(), closing(_connect(":memory:")) as copy:
            if self.path.exists():
                with closing(self._open_read_only(self.path)) as db:
                    db.execute("BEGIN")
                    found = self._format(db)
                    if found == len(schema.MIGRATIONS):
                        yield db
                        return
                    if found:
                        db.backup(copy)
            schema.migrate(copy)
            yield copy

    def compact(self) -> None:
        """Hand the space of deleted rows back to the file system, a little at a time."""

        def release(db: Connection) -> int:
            # Python steps this pragma only once, which frees one page.
            for _ in range(min(2000, free := db.execute("PRAGMA freelist_count").fetchone()[0])):
                db.execute("PRAGMA incremental_vacuum(1)")
            return int(free - db.execute("PRAGMA freelist_count").fetchone()[0])

        while self.write(release):
            pass
        self.checkpoint()

    def checkpoint(self) -> None:
        self._checkpoint_at = 0
        self._shorten_log()

    def close(self) -> None:
        """Let go of the file until it is next needed."""
        with _IN_USE:
            if self.path and self._connection:
                self._connection.close()
                self._connection, self._current = None, False

    def _patiently(self, attempt: Callable[[], T], patience: float) -> T:
        if self._damage:
            raise StoreError(self._damage)
        # After one long wait, only try our luck: a stuck lock must not hold up the other outputs.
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
                    time.sleep(0.003)

    def _transact(self, work: Callable[[Connection], T]) -> T:
        db = self._open()
        # These settings cannot be made within a transaction.
        if not self._current and self.path and not self._format(db):
            self.path.chmod(0o600)  # it may have been there, empty
            if self._bulk:
                db.execute("PRAGMA page_size = 16384")  # quicker for large writes, and slower for single calls
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        if not self._current:
            db.execute("PRAGMA journal_mode = WAL")
        with db:
            db.execute("BEGIN IMMEDIATE")
            # Checked each time, since a newer otelctx may upgrade the file while this one runs.
            if schema.version(db) != len(schema.MIGRATIONS):
                self._format(db)
                schema.migrate(db)
            done = work(db)
        self._current = True
        return done

    def _open(self) -> Connection:
        if self._connection is None:
            if self.path and not self.path.exists():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # SQLite gives its side files the permissions of this one.
                self.path.touch(mode=0o600)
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
        return self._connection

    def _open_read_only(self, path: Path) -> Connection:
        # Where SQLite cannot make its side files and there are none, nobody is writing.
        still = not os.access(self._log.parent, os.W_OK) and not self._log.exists()
        return _connect(f"{_address(path)}?mode=ro&immutable={still:d}", timeout=PATIENCE)

    def _format(self, db: Connection) -> int:
        """The file's format, 0 if it is blank. Refuses a file that this otelctx does not understand."""
        size = self.path.stat().st_size if self.path else 0
        application, found, pages, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version, pragma_page_count"
        ).fetchone()
        if application != schema.APPLICATION_ID and (application or found or tables or (size and not pages)):
            raise StoreError(f"{self.path} is not an otelctx store. Set OTELCTX_DB to another file.")
        if found > len(schema.MIGRATIONS):
            raise StoreError(f"{self.path} was written by a newer otelctx (format {found}). Upgrade otelctx to use it.")
        return int(found)

    def _shorten_log(self) -> None:
        """Copy the log into the file, so that the next write starts it afresh.

        Writers are held off meanwhile. SQLite's own checkpoints let them in, so under load the log never ends; and
        up to SQLite 3.51.2 a write that races a checkpoint can be lost.
        """
        with suppress(OSError, sqlite3.Error, StoreError), _IN_USE:
            if not self.path:
                return
            size = self._log.stat().st_size
            if size <= self._checkpoint_at:
                self._checkpoint_at = min(self._checkpoint_at, size + LOG_LIMIT)
                return
            with self._open() as db, closing(_connect(_address(self.path))) as other:
                db.execute("BEGIN IMMEDIATE")
                self._checkpoint_at = size + LOG_LIMIT // 2  # if a long read is in the way, try again later
                for _ in range(20):
                    busy, logged, copied = other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                    if not busy and logged == copied:
                        self._checkpoint_at = LOG_LIMIT
                        return
                    time.sleep(0.005)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            if isinstance(error, msgspec.DecodeError) or _code(error) in (
                sqlite3.SQLITE_CORRUPT,
                sqlite3.SQLITE_NOTADB,
            ):
                self._damage = (
                    f"{self.path} is damaged or is not an otelctx store. Move it away, or set OTELCTX_DB to another."
                )
                raise StoreError(self._damage) from error
            cause = error.strerror if isinstance(error, OSError) else error
            raise StoreError(f"Cannot use the store {self.path}: {cause}.") from error


def _address(path: Path) -> str:
    if not path.is_file():
        raise StoreError(f"Cannot use the store {path}: it is not a file.")
    return path.absolute().as_uri()


def _connect(name: str, timeout: float = 0.005) -> Connection:
    # Short, since SQLite sleeps longer with each try and would miss the moment when a lock comes free.
    return sqlite3.connect(name, timeout, isolation_level=None, check_same_thread=False, uri=True)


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
