"""Deleting what is old, in steps short enough that running agents go on writing."""

import time
from functools import partial
from sqlite3 import Connection

from otelctx.storage import prompts, rollups
from otelctx.storage.database import Database
from otelctx.storage.sql import AMONG, listed

STEP = 5000  # rows a transaction


def prune(database: Database, before: float) -> int:
    """Delete everything from before that time, and say how many calls went."""
    with database.reading() as db:
        old = [seq for (seq,) in db.execute("SELECT seq FROM calls WHERE at < ? ORDER BY seq", (before,))]
    for start in range(0, len(old), STEP):
        database.write(partial(_delete_calls, seqs=old[start : start + STEP]))
        time.sleep(0.02)  # waiting writers poll for their turn
    database.write(lambda db: _delete_events(db, before))
    _sweep_chunks(database)
    database.compact()
    return len(old)


def _delete_calls(db: Connection, seqs: list[int]) -> None:
    rollups.catch_up(db)
    rollups.fold(db, f"seq {AMONG}", listed(seqs), -1)
    touched = db.execute(f"DELETE FROM calls WHERE seq {AMONG} RETURNING conversation", listed(seqs))
    db.execute(
        f"""UPDATE conversations AS whole SET (first, last, peak) = (
            SELECT min(at), max(at), ifnull(max(prompt), 0) FROM calls INDEXED BY calls_by_conversation
            WHERE (conversation, agent, model) = (whole.conversation, whole.agent, whole.model)
        ) WHERE conversation {AMONG}""",
        listed({conversation for (conversation,) in touched}),
    )


def _delete_events(db: Connection, before: float) -> None:
    for table in ("compactions", "health", "threads"):
        db.execute(f"DELETE FROM {table} WHERE at < ?", (before,))
    db.execute(
        """DELETE FROM alerts WHERE ended < :before OR (ended IS NULL AND at < :before AND NOT EXISTS (
            SELECT 1 FROM conversations WHERE conversation = alerts.conversation
        ))""",
        {"before": before},
    )
    db.execute("DELETE FROM memo_keys WHERE NOT EXISTS (SELECT 1 FROM calls WHERE calls.seq = memo_keys.seq)")


def _sweep_chunks(database: Database) -> None:
    """Calls share chunks. Find the unused ones at leisure, then spare any that were taken up in the meantime."""
    with database.reading() as db:
        unused = {name for (name,) in db.execute("SELECT id FROM chunks")}
        _spare(db, unused, 0)
        _, last = rollups.marks(db)

    def delete(db: Connection) -> None:
        _spare(db, unused, last)
        db.execute(f"DELETE FROM chunks WHERE id {AMONG}", listed(unused))

    database.write(delete)


def _spare(db: Connection, unused: set[int], after: int) -> None:
    for (memo,) in db.execute("SELECT memo FROM calls WHERE seq > ? AND memo IS NOT NULL", (after,)):
        if not unused:
            return
        unused.difference_update(prompts.chunks_of(db, memo))
