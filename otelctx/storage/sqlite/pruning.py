"""Deleting what is old, in steps short enough that running agents go on writing."""

import time
from functools import partial
from sqlite3 import Connection

from otelctx.storage import prompts
from otelctx.storage.sqlite import findings, rollups, state
from otelctx.storage.sqlite.database import Database
from otelctx.storage.sqlite.lists import AMONG, listed

CALLS_AT_ONCE = 5000
PAGES_AT_ONCE = 2000
PAUSE = 0.02  # seconds between steps, in which a waiting writer gets its turn


def prune(database: Database, before: float) -> int:
    """Delete everything from before that time, and say how many calls went."""
    sql = "SELECT seq FROM calls WHERE at < ? ORDER BY seq"
    old = database.read(lambda db: [seq for (seq,) in db.execute(sql, (before,))]) or []
    for start in range(0, len(old), CALLS_AT_ONCE):
        database.write(partial(_delete_calls, seqs=old[start : start + CALLS_AT_ONCE]))
        time.sleep(PAUSE)
    database.write(partial(_delete_rest, before=before))
    _sweep_chunks(database)
    while database.write(_release_pages):
        pass
    database.checkpoint()
    database.close()
    return len(old)


def _delete_calls(db: Connection, seqs: list[int]) -> None:
    rollups.delete_calls(db, seqs)
    db.execute(f"DELETE FROM states WHERE seq {AMONG}", listed(seqs))


def _delete_rest(db: Connection, before: float) -> None:
    for table in ("compactions", "health", "hosts", "branches"):
        db.execute(f"DELETE FROM {table} WHERE at < ?", (before,))
    # An alert on calls that have no time of their own never expires. It goes with the last of its conversation.
    gone = "resolved = 0 AND at < :before AND conversation NOT IN (SELECT conversation FROM conversations)"
    db.execute(f"DELETE FROM alerts WHERE ends < :before OR (conversation != '' AND {gone})", {"before": before})
    db.execute("DELETE FROM watched WHERE agent NOT IN (SELECT CAST(agent AS BLOB) FROM conversations)")
    db.execute("DELETE FROM state_keys WHERE seq NOT IN (SELECT seq FROM states)")


def _sweep_chunks(database: Database) -> None:
    """Calls share chunks. Find the unused ones without a lock, then spare any that a new call has since used."""

    def find(db: Connection) -> tuple[set[int], int]:
        return _unused(db, {name for (name,) in db.execute("SELECT id FROM chunks")}, 0), findings.last_seq(db)

    names, last = database.read(find) or (set(), 0)
    database.write(lambda db: db.execute(f"DELETE FROM chunks WHERE id {AMONG}", listed(_unused(db, names, last))))


def _unused(db: Connection, names: set[int], after: int) -> set[int]:
    """Those of `names` that no call after that `seq` needs."""
    unused = set(names)
    for (packed,) in db.execute("SELECT state FROM states WHERE seq > ?", (after,)):
        unused.difference_update(prompts.chunks_of(state.chunks(db), packed))
    return unused


def _release_pages(db: Connection) -> int:
    """Hand some free pages back to the file system, and say how many."""
    (free,) = db.execute("PRAGMA freelist_count").fetchone()
    # Python steps this pragma only once, which frees one page.
    for _ in range(min(PAGES_AT_ONCE, free)):
        db.execute("PRAGMA incremental_vacuum(1)")
    return int(free - db.execute("PRAGMA freelist_count").fetchone()[0])
