"""Findings on their way from a SQLite file to a database server.

The file stays a whole store, so that analysis reads its own writes. Triggers copy each finding that a transaction
writes, and the same transaction puts the copies in the outbox. They leave it only once the server has them.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from sqlite3 import Connection
from typing import Any, TypeVar

from msgspec import Struct, msgpack

from otelctx.settings import Settings
from otelctx.storage.errors import StoreError
from otelctx.storage.sqlite import schema
from otelctx.storage.sqlite.database import Database

T = TypeVar("T")
Row = dict[str, Any]

# What reports read, apart from roll-ups and chunks.
TABLES = ("calls", "states", "compactions", "alerts", "health", "hosts", "ignores")
LIMIT = 2**30  # bytes that may wait, which is about half a million calls
BATCH = 8 * 2**20  # bytes, about

# A version is the time in microseconds, but always rises. `start` counts the bytes of the entries before this one.
_CREATE = """
    CREATE TABLE IF NOT EXISTS outbox (
        version INTEGER PRIMARY KEY AUTOINCREMENT, start INTEGER NOT NULL, taken INTEGER NOT NULL, changes BLOB NOT NULL
    );
    CREATE TABLE IF NOT EXISTS writer AS SELECT hex(randomblob(16)) AS name;
    CREATE TEMP TABLE copied_replaced (at);
    CREATE TEMP TRIGGER replaced AFTER DELETE ON main.calls BEGIN INSERT INTO copied_replaced VALUES (old.at); END
"""
_FIRST = "(SELECT start FROM outbox ORDER BY version LIMIT 1)"
_END = "(SELECT start + length(changes) FROM outbox ORDER BY version DESC LIMIT 1)"
_WAITING = f"SELECT ifnull({_END} - {_FIRST}, 0)"
_ADD = f"""INSERT INTO outbox
    SELECT max(?, ifnull(max(seq), 0) + 1), ifnull({_END}, 0), 0, ? FROM sqlite_sequence WHERE name = 'outbox'"""

# By table, the names of its columns and its rows.
_Changes = dict[str, tuple[list[str], list[tuple[Any, ...]]]]
_decode = msgpack.Decoder(_Changes).decode


class Shipment(Struct, frozen=True):
    writer: str  # a random name for this file
    version: int  # of its last entry
    # By table, oldest first, each with its `version`. "replaced" has the times of the calls that these replace.
    rows: defaultdict[str, list[Row]]


class Outbox(Database):
    def __init__(self, path: Path, destination: str, settings: Settings) -> None:
        super().__init__(path, settings)
        self._destination = destination

    def write(self, work: Callable[[Connection], T], patience: float | None = None) -> T:
        """Raises `StoreError`, and writes nothing, if `work` adds findings while the outbox is full."""

        def copying(db: Connection) -> T:
            _start_copying(db)
            done = work(db)
            if changes := _copied(db):
                if db.execute(_WAITING).fetchone()[0] >= LIMIT:
                    raise StoreError(f"The outbox in {self.path} is full of findings for {self._destination}.")
                db.execute(_ADD, (time.time_ns() // 1000, msgpack.encode(changes)))
            return done

        return super().write(copying, patience)

    def latest(self) -> int:
        """The version of the newest entry, or 0 if nothing waits."""

        def find(db: Connection) -> int:
            made = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'outbox'").fetchone()
            return int(db.execute("SELECT ifnull(max(version), 0) FROM outbox").fetchone()[0]) if made else 0

        return self.read(find) or 0

    def take(self) -> Shipment | None:
        """The oldest entries. Every process is given the very same ones until they are removed."""

        def mark(db: Connection) -> tuple[str, list[tuple[int, bytes]]]:
            front = f"""version < ifnull(
                (SELECT version FROM outbox WHERE start >= {_FIRST} + {BATCH} ORDER BY version LIMIT 1), 1 << 62
            )"""
            if db.execute("SELECT taken FROM outbox ORDER BY version LIMIT 1").fetchone() == (0,):
                db.execute(f"UPDATE outbox SET taken = 1 WHERE {front}")
            taken = db.execute(f"SELECT version, changes FROM outbox WHERE taken AND {front} ORDER BY version")
            return db.execute("SELECT name FROM writer").fetchone()[0], taken.fetchall()

        writer, entries = self.write(mark)
        rows: defaultdict[str, list[Row]] = defaultdict(list)
        for version, changes in entries:
            for table, (columns, values) in _decode(changes).items():
                rows[table] += [dict(zip(columns, row, strict=True), version=version) for row in values]
        return Shipment(writer, entries[-1][0], rows) if entries else None

    def remove(self, batch: Shipment) -> None:
        self.write(lambda db: db.execute("DELETE FROM outbox WHERE version <= ?", (batch.version,)))


def _start_copying(db: Connection) -> None:
    """The triggers are temporary, so each new connection needs them."""
    if db.execute("SELECT 1 FROM sqlite_temp_master").fetchone():
        return
    schema.run(db, _CREATE)
    for table in TABLES:
        values = ", ".join(f'new."{name}"' for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,)))
        db.execute(f"CREATE TEMP TABLE copied_{table} AS SELECT * FROM {table} LIMIT 0")
        for event in ("INSERT", "UPDATE"):
            copy = f"INSERT INTO copied_{table} VALUES ({values})"
            db.execute(f"CREATE TEMP TRIGGER {event}_{table} AFTER {event} ON main.{table} BEGIN {copy}; END")


def _copied(db: Connection) -> _Changes:
    changes: _Changes = {}
    for table in (*TABLES, "replaced"):
        found = db.execute(f"SELECT * FROM copied_{table} ORDER BY rowid")
        if rows := found.fetchall():
            changes[table] = [column[0] for column in found.description], rows
            db.execute(f"DELETE FROM copied_{table}")
    if "calls" not in changes:
        changes.pop("replaced", None)  # they were pruned
    return changes
