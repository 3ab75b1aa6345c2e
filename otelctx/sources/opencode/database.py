"""`opencode.db`. It also holds the user's credentials, so SQLite is told to refuse all but the tables of sessions."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from otelctx.sources.opencode.format import SessionInfo
from otelctx.sources.source import Damaged

TABLES = frozenset({"session", "message", "part"})

Stamps = dict[str, tuple[int, int]]  # by session: how many messages it has, and when the latest changed
StoredMessage = tuple[bytes, list[bytes]]  # as JSON, with its parts

_SESSIONS = """
    SELECT session.id, parent_id, directory, version, count(*), max(message.time_updated)
    FROM session JOIN message ON message.session_id = session.id
    GROUP BY session.id ORDER BY session.time_created, session.id"""
_MESSAGES = "SELECT id, CAST(data AS BLOB) FROM message WHERE session_id = ? ORDER BY time_created, id"
_PARTS = "SELECT message_id, CAST(data AS BLOB) FROM part WHERE session_id = ? ORDER BY id"


def changed_sessions(path: Path, stamps: Stamps) -> Iterator[tuple[SessionInfo, list[StoredMessage]]]:
    """Oldest first, so that a fork follows its parent. Brings `stamps` up to date."""
    try:
        with closing(connect(path)) as db:
            for id, parent_id, directory, version, *stamp in db.execute(_SESSIONS).fetchall():
                if stamps.get(id) != tuple(stamp):
                    stamps[id] = tuple(stamp)
                    yield SessionInfo(id, parent_id, directory, version), _messages(db, id)
    except sqlite3.Error as error:
        raise Damaged(f"not readable as OpenCode's database ({error})") from None


def connect(path: Path) -> sqlite3.Connection:
    # With no write-ahead log, OpenCode is not running. Even a read-only connection would then create one.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    db = sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)
    db.set_authorizer(_authorise)
    return db


def _authorise(action: int, table: str | None, *_: str | None) -> int:
    reads = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_FUNCTION)
    return sqlite3.SQLITE_OK if reads or (action == sqlite3.SQLITE_READ and table in TABLES) else sqlite3.SQLITE_DENY


def _messages(db: sqlite3.Connection, session: str) -> list[StoredMessage]:
    messages = db.execute(_MESSAGES, (session,)).fetchall()  # first, since a message is finished after its parts
    parts = defaultdict(list)
    for message, part in db.execute(_PARTS, (session,)):
        parts[message].append(part)
    return [(message, parts[id]) for id, message in messages]
