"""`opencode.db`. It also holds the user's credentials, so SQLite is told to refuse all but the tables of sessions.

Version 2 has tables of its own. On an upgrade it copies each message under the same id, and leaves the old tables. The
copy of a compaction loses its usage, so where there are both, the older record is read.
"""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from otelctx.sources.opencode.format import SessionInfo
from otelctx.sources.source import Damaged


class _Layout(NamedTuple):
    sessions: str
    messages: str
    parts: str
    type: str  # a column of the messages, or NULL
    message_order: str
    part_order: str


_LAYOUTS = (
    _Layout("session", "message", "part", "NULL", "time_created, id", "id"),
    _Layout("session_v2", "session_message", "session_part", "type", "seq", "ordinal"),
)
TABLES = frozenset(table for layout in _LAYOUTS for table in layout[:3])
_LIKE_CALLS = re.compile(r"message|usage|(^|_)(call|step|turn|request|response)s?($|_)", re.IGNORECASE)

Stamps = dict[str, tuple[int, int]]  # by session: how many messages it has, and when the latest changed


class StoredMessage(NamedTuple):
    data: bytes  # JSON
    parts: list[bytes]
    type: str | None = None  # only in version 2
    id: str = ""


class SessionTables:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type != 'index'")}
        self._layouts = [it for it in _LAYOUTS if {it.sessions, it.messages} <= self._tables]

    def sessions(self) -> list[tuple[SessionInfo, tuple[int, int]]]:
        """Each with its stamp. Oldest first, so that a fork follows its parent."""
        found: dict[str, tuple[SessionInfo, tuple[int, int]]] = {}
        created = {}
        for layout in self._layouts:
            query = f"""
                SELECT s.id, parent_id, directory, version, s.time_created, count(*), max(m.time_updated)
                FROM {layout.sessions} s JOIN {layout.messages} m ON m.session_id = s.id GROUP BY s.id"""
            for id, parent_id, directory, version, created[id], count, updated in self._db.execute(query):
                before = found[id][1] if id in found else (0, 0)
                found[id] = SessionInfo(id, parent_id, directory, version), (before[0] + count, max(before[1], updated))
        return [found[id] for id in sorted(found, key=lambda id: (created[id], id))]

    def messages(self, session: str) -> list[StoredMessage]:
        found: dict[str, StoredMessage] = {}
        for layout in self._layouts:
            of_session, parts = "WHERE session_id = ? ORDER BY", defaultdict(list)
            query = f"SELECT id, CAST(data AS BLOB), {layout.type} FROM {layout.messages} {of_session} "
            # First, since a message is finished after its parts.
            messages = self._db.execute(query + layout.message_order, (session,)).fetchall()
            if layout.parts in self._tables:
                query = f"SELECT message_id, CAST(data AS BLOB) FROM {layout.parts} {of_session} {layout.part_order}"
                for message, part in self._db.execute(query, (session,)):
                    parts[message].append(part)
            for id, data, kind in messages:
                found.setdefault(id, StoredMessage(data, parts[id], kind, id))
        return list(found.values())

    def unread(self) -> Iterator[tuple[str, int]]:
        """The tables that look as if they hold calls and are not read, each with its number of rows."""
        unread = sorted(filter(_LIKE_CALLS.search, self._tables - {layout.messages for layout in self._layouts}))
        if not (self._layouts or unread):
            raise Damaged("not readable as OpenCode's database (it has no table of messages)")
        for table in filter(str.isidentifier, unread):
            yield f"table {table}", self._db.execute(f'SELECT count(*) FROM "{table}"').fetchone()[0]


@contextmanager
def reading(path: Path) -> Iterator[SessionTables]:
    try:
        with closing(connect(path)) as db:
            yield SessionTables(db)
    except (sqlite3.Error, TypeError) as error:  # a column may hold a value of any type
        raise Damaged(f"not readable as OpenCode's database ({error})") from None


def connect(path: Path) -> sqlite3.Connection:
    # With no write-ahead log, OpenCode is not running. Even a read-only connection would then create one.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    db = sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)
    db.set_authorizer(_authorise)
    return db


def _authorise(action: int, table: str | None, column: str | None, *_: str | None) -> int:
    """The rows of any table may be counted, which reads no column."""
    allowed = action == sqlite3.SQLITE_READ and (table in TABLES or table == "sqlite_master" or not column)
    harmless = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_FUNCTION)
    return sqlite3.SQLITE_OK if allowed or harmless else sqlite3.SQLITE_DENY
