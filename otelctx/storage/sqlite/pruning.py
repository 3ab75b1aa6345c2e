"""Deleting what is old, in steps short enough that running agents go on writing.

A step needs room on the disk for its log. So on a crowded disk steps are smaller, and each hands its space back at
once. Where not even the smallest would fit, the first are made in place, with no log.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from sqlite3 import Connection
from typing import Any, TypeVar

from otelctx.storage import prompts
from otelctx.storage.errors import DiskFull
from otelctx.storage.sqlite import rollups, state
from otelctx.storage.sqlite.database import Database, used_bytes
from otelctx.storage.sqlite.lists import AMONG, listed

T = TypeVar("T")

MOST_AT_ONCE = 5000  # rows or pages in a step
LOG_BYTES_EACH = 128 * 2**10  # at worst: a page of every table and index that a call is in
LEAST_ROOM = 2**20  # bytes that the smallest step needs
FREED_IN_PLACE = 8 * 2**20  # bytes, after which steps can go on with a log
PAUSE = 0.02  # seconds after a step, at most, in which a waiting writer gets its turn

# What goes after the calls: by table, a column to find its rows by, and which of them are old.
# An alert on calls that have no time of their own never expires. It goes with the last of its conversation.
_OLD = {
    "compactions": ("seq", "at < :before"),
    "health": ("at", "at < :before"),
    "hosts": ("host", "at < :before"),
    "branches": ("rowid", "at < :before"),
    "lessons": ("rowid", "at < :before"),
    "alerts": (
        "seq",
        """ends < :before OR (
            resolved = 0 AND at < :before AND conversation != ''
            AND conversation NOT IN (SELECT conversation FROM conversations)
        )""",
    ),
    "watched": ("rowid", "agent NOT IN (SELECT CAST(agent AS BLOB) FROM conversations)"),
    "state_keys": ("key", "seq NOT IN (SELECT seq FROM states)"),
}
_GIVEN = "IN (SELECT value FROM json_each(:given))"


def prune(database: Database, before: float) -> int:
    """Delete everything from before that time, and say how many calls went."""
    deleted, finished = 0, False
    database.checkpoint()
    with closing(database):
        if _is_cramped(database):
            deleted, finished = database.write_in_place(partial(_make_room, before=before))
        return deleted if finished else deleted + sum(steps(database, before))


def steps(database: Database, before: float) -> Iterator[int]:
    """Prune a step at a time, and yield how many calls each deleted. It is safe to stop or to write between any two."""
    logged = _Logged(database)
    yield from _deletions(logged, before)
    while logged.release_pages():
        yield 0
    database.checkpoint()


class _Logged:
    """Makes each step a transaction of its own."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def at_once(self) -> int:
        return max(1, min(MOST_AT_ONCE, self._database.free() // LOG_BYTES_EACH))

    def read(self, work: Callable[[Connection], T]) -> T | None:
        return self._database.read(work)

    def write(self, work: Callable[[Connection], T]) -> T:
        started = time.monotonic()
        done = self._transact(work)
        while self.at_once() < MOST_AT_ONCE and self.release_pages():
            pass
        time.sleep(min(PAUSE, time.monotonic() - started))
        return done

    def release_pages(self) -> int:
        return self._transact(partial(_release_pages, most=self.at_once()))

    def _transact(self, work: Callable[[Connection], T]) -> T:
        done = self._database.write(work)
        if self.at_once() < MOST_AT_ONCE:
            self._database.checkpoint()  # so that the next step writes over the log, and does not add to it
        return done


class _InPlace:
    """Makes every step within the caller's transaction."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    def at_once(self) -> int:
        return MOST_AT_ONCE

    def write(self, work: Callable[[Connection], T]) -> T:
        return work(self._db)

    read = write


def _is_cramped(database: Database) -> bool:
    with suppress(DiskFull):
        if database.free() >= LEAST_ROOM:
            database.read(lambda db: None)  # an older file is upgraded, if there is room for that
            return False
    return True


def _make_room(db: Connection, size: int, before: float) -> tuple[int, bool]:
    """Shrink a file that had `size` bytes. Says how many calls went, and whether the prune is finished."""
    deleted, finished = 0, True
    for calls in _deletions(_InPlace(db), before):
        deleted += calls
        if used_bytes(db) <= size - FREED_IN_PLACE:
            finished = False
            break
    while _release_pages(db, MOST_AT_ONCE):
        pass
    return deleted, finished


def _deletions(store: _Logged | _InPlace, before: float) -> Iterator[int]:
    """Rows are found without a lock, so each step checks again that those it was given are old."""

    def found(table: str, column: str, old: str) -> Iterator[Sequence[Any]]:
        sql = f"SELECT {column} FROM {table} WHERE {old} ORDER BY 1"
        return _split(store, store.read(lambda db: [it for (it,) in db.execute(sql, {"before": before})]) or [])

    def delete(db: Connection, sql: str, given: Sequence[Any]) -> None:
        db.execute(sql, {"before": before, "given": listed(given)[0]})

    for seqs in found("calls", "seq", "at < :before"):
        yield store.write(partial(_delete_calls, given=seqs, before=before))
    for table, (column, old) in _OLD.items():
        for given in found(table, column, old):
            store.write(partial(delete, sql=f"DELETE FROM {table} WHERE {column} {_GIVEN} AND ({old})", given=given))
            yield 0
    sweep = _ChunkSweep(store.read(lambda db: {name for (name,) in db.execute("SELECT id FROM chunks")}) or set())
    while store.read(sweep.spare_next):
        yield 0
    for names in _split(store, sorted(sweep.unused)):
        store.write(partial(sweep.delete, names=names))
        yield 0


def _split(store: _Logged | _InPlace, items: Sequence[T]) -> Iterator[Sequence[T]]:
    start = 0
    while part := items[start : start + store.at_once()]:
        yield part
        start += len(part)


def _delete_calls(db: Connection, given: Sequence[int], before: float) -> int:
    sql = f"SELECT seq FROM calls WHERE seq {AMONG} AND at < ?"
    seqs = [seq for (seq,) in db.execute(sql, (*listed(given), before))]
    rollups.delete_calls(db, seqs)
    db.execute(f"DELETE FROM states WHERE seq {AMONG}", listed(seqs))
    return len(seqs)


class _ChunkSweep:
    """Calls share chunks. This goes through the calls in order, and spares each chunk that one of them needs."""

    def __init__(self, names: set[int]) -> None:
        self.unused = names
        self._last: tuple[int, str] | None = None  # the `seq` and id of the last call looked at

    def spare_next(self, db: Connection) -> bool:
        """False once there are no more calls."""
        if self._last and not db.execute("SELECT 1 FROM states WHERE (seq, id) = (?, ?)", self._last).fetchone():
            self._last = None  # the file may have been replaced, so start again
        sql = "SELECT seq, id, state FROM states WHERE seq > ? ORDER BY seq LIMIT ?"
        calls = db.execute(sql, (self._last[0] if self._last else 0, MOST_AT_ONCE)).fetchall()
        for seq, id, packed in calls:
            self.unused.difference_update(prompts.chunks_of(state.chunks(db), packed))
            self._last = seq, id
        return len(calls) == MOST_AT_ONCE

    def delete(self, db: Connection, names: Sequence[int]) -> None:
        while self.spare_next(db):  # a new call may have taken one up again
            pass
        db.execute(f"DELETE FROM chunks WHERE id {AMONG}", listed(self.unused.intersection(names)))


def _release_pages(db: Connection, most: int) -> int:
    """Hand some free pages back to the file system, and say how many."""
    (free,) = db.execute("PRAGMA freelist_count").fetchone()
    # Python steps this pragma only once, which frees one page.
    for _ in range(min(most, free)):
        db.execute("PRAGMA incremental_vacuum(1)")
    return int(free - db.execute("PRAGMA freelist_count").fetchone()[0])
