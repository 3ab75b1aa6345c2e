"""Batches that a server has acknowledged and not yet stored, in a file of their own.

It is apart from the store so that the server can go on accepting while the store is locked or away.
"""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import msgpack

from otelctx.records import wire
from otelctx.records.call import Call
from otelctx.settings import Settings
from otelctx.storage import disk
from otelctx.storage.errors import StoreError
from otelctx.storage.rekeying import Rekeyer
from otelctx.storage.sqlite.files import Files

LIMIT = 2**30  # bytes

_CREATE = "CREATE TABLE IF NOT EXISTS batches (number INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, records BLOB)"


class Spooled(NamedTuple):
    number: int  # in order of arrival
    time: float
    records: list[bytes]
    size: int


class Spool:
    """Any thread may use it, but only one process. Its methods raise `StoreError`."""

    def __init__(self, path: Path, limit: int = LIMIT, *, settings: Settings | None = None) -> None:
        """`settings` give the key for any records that an older server left."""
        self.path, self._limit = path, limit
        self._files = Files(path)
        self._lock = threading.Lock()
        with self._using():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.touch(0o600)
            self._db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
            # A commit is in the system's hands when it returns, so it outlives the process. Like the store's own
            # writes, the last few may not outlive a power cut.
            self._db.executescript(
                f"""PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL;
                PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608;
                BEGIN EXCLUSIVE;
                {_CREATE};
                COMMIT"""
            )
            if self._db.execute("PRAGMA user_version").fetchone()[0] < wire.FIRST_KEYED:
                self._upgrade(Rekeyer(settings or Settings()))
            self.size = self._size_through(2**63 - 1)

    def append(self, time: float, records: list[bytes]) -> None:
        data = msgpack.encode(records)
        with self._using():
            self._require_room(len(data))
            self._db.execute("INSERT INTO batches VALUES (NULL, ?, ?)", (time, data))
            self.size += len(data)

    def try_room(self, size: int) -> None:
        """Write that many bytes, and take them out again."""
        with self._using():
            self._require_room(size)
            self._db.execute("CREATE TABLE IF NOT EXISTS trial AS SELECT zeroblob(?)", (size,))
            self._db.execute("DROP TABLE trial")

    def after(self, number: int) -> Spooled | None:
        with self._using():
            row = self._db.execute("SELECT * FROM batches WHERE number > ? ORDER BY 1 LIMIT 1", (number,)).fetchone()
        return Spooled(row[0], row[1], msgpack.decode(row[2]), len(row[2])) if row else None

    def remove_through(self, number: int) -> None:
        with self._using():
            size = self._size_through(number)
            self._db.execute("DELETE FROM batches WHERE number <= ?", (number,))
            self.size -= size

    def close(self) -> None:
        with self._using():
            self._db.close()

    def _require_room(self, size: int) -> None:
        if self.size + size > self._limit:
            raise StoreError(f"{self.path} is full: {self.size:,} bytes of calls wait to be stored.")
        # It stops before the store does, which must still be able to take what has been acknowledged.
        disk.require_room(self.path, size + self._files.log_size(), reserves=2)

    def _upgrade(self, rekeyer: Rekeyer) -> None:
        """The table is made anew, since its pages also hold what is left of batches that were removed."""
        with self._db as db:
            db.executescript(f"PRAGMA secure_delete = ON; BEGIN; ALTER TABLE batches RENAME TO old; {_CREATE}")
            for number, time, records in db.execute("SELECT * FROM old"):
                keyed = [_keyed(data, rekeyer) for data in msgpack.decode(records)]
                db.execute("INSERT INTO batches VALUES (?, ?, ?)", (number, time, msgpack.encode(keyed)))
            db.execute("DROP TABLE old")
            db.execute(f"PRAGMA user_version = {wire.FIRST_KEYED}")
        db.executescript("PRAGMA wal_checkpoint(TRUNCATE); PRAGMA secure_delete = FAST")

    def _size_through(self, number: int) -> int:
        sql = "SELECT total(length(records)) FROM batches WHERE number <= ?"
        return int(self._db.execute(sql, (number,)).fetchone()[0])

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise StoreError(f"Another server is using {self.path}. Give each its own OTELCTX_DB.") from None
            raise StoreError(f"Cannot use {self.path}: {getattr(error, 'strerror', error)}.") from None


def _keyed(data: bytes, rekeyer: Rekeyer) -> bytes:
    with suppress(wire.WireError):  # the server counts what it cannot read
        if (record := wire.decode(data, oldest=1)) and wire.version_of(data) < wire.FIRST_KEYED:
            return wire.encode(rekeyer.sent(record) if isinstance(record, Call) else record)
    return data
