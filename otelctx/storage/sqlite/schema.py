"""The tables of the current format. `storage/queries/tables.py` says what the queries expect of them.

To change a released format:

1. Raise `FORMAT`, and teach `upgrade.py` the one before. It keys every hash, which suits only formats 1 and 2.
2. In a record that is stored by position, add fields last, with a default.
3. On release, run `python -m tests.storage.test_format`, and commit the new folder in `tests/storage/formats/`.
"""

from sqlite3 import Connection

from otelctx.storage.rows import INDEXED_SLOTS, LABELS, MEASURES, ROLLED_UP, SCATTER, SLOTS, SPANS

APPLICATION_ID = int.from_bytes(b"octx")
FORMAT = 3

_LABELS = ", ".join(f"{name} TEXT NOT NULL" for name in LABELS)
_MEASURES = ", ".join(f"{name} INTEGER NOT NULL" for name in MEASURES)
_ROLLED_UP = f"series INTEGER, variant INTEGER, {_LABELS}, route TEXT, faults TEXT, cause TEXT, preceded_by TEXT"

_TABLES = f"""
    CREATE TABLE calls (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, at REAL NOT NULL,
        series INTEGER NOT NULL, {_LABELS}, route TEXT NOT NULL, conversation TEXT NOT NULL, thread TEXT NOT NULL,
        tags TEXT NOT NULL, first_byte REAL, duration REAL,
        parent TEXT, link TEXT, idle REAL, lifetime INTEGER, reusable_tokens INTEGER,
        overdue INTEGER NOT NULL, tool_result INTEGER NOT NULL,
        faults TEXT NOT NULL, variant INTEGER NOT NULL, cause TEXT NOT NULL, preceded_by TEXT NOT NULL,
        session TEXT NOT NULL, {_MEASURES}, record BLOB NOT NULL
    );
    CREATE INDEX calls_by_time ON calls (series, at, seq, tags);
    CREATE INDEX calls_by_conversation ON calls (conversation);
    CREATE INDEX calls_by_variant ON calls (variant, series, at, seq, tags) WHERE faults > '';
    CREATE INDEX calls_tagged ON calls (at) WHERE tags > '';
    CREATE INDEX calls_by_session ON calls (conversation, session, at) WHERE session > '';
    CREATE INDEX calls_overdue ON calls (at) WHERE overdue = 1;
    CREATE INDEX calls_by_tool_result ON calls (tool_result, at, series) WHERE tool_result > 0;
    CREATE INDEX calls_by_size ON calls (prompt, at, series);
    CREATE INDEX calls_sampled ON calls (series, at) WHERE seq * {SCATTER} % {SLOTS} < {INDEXED_SLOTS};

    CREATE TABLE periods (
        span INTEGER, at INTEGER, {_ROLLED_UP}, {_MEASURES}, PRIMARY KEY (span, at, series, variant)
    ) WITHOUT ROWID;
    -- Each tag is rolled up by itself, so that one with a million values slows no question about another.
    CREATE TABLE tag_days (
        tag TEXT, value TEXT, at INTEGER, {_ROLLED_UP}, {_MEASURES}, PRIMARY KEY (tag, value, at, series, variant)
    ) WITHOUT ROWID;
    CREATE VIEW call_tags AS SELECT key AS tag, value, seq, at, tags, {", ".join((*ROLLED_UP, *MEASURES))}
        FROM calls CROSS JOIN json_each(nullif(tags, ''));
    CREATE TABLE conversations (
        conversation TEXT, series INTEGER, {_LABELS}, first REAL, last REAL, peak INTEGER, {_MEASURES},
        PRIMARY KEY (conversation, series)
    ) WITHOUT ROWID;
    CREATE INDEX conversations_by_waste ON conversations (series, waste, wasted, cost, prompt, first, last);
    CREATE INDEX conversations_by_cost ON conversations (series, cost, prompt, first, last);
    CREATE INDEX conversations_by_time ON conversations (series, last, first);

    CREATE TABLE compactions (
        seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, at REAL NOT NULL, {_LABELS}, conversation TEXT NOT NULL,
        tags TEXT NOT NULL, failed INTEGER NOT NULL, unpriced INTEGER NOT NULL, cost INTEGER NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX compactions_by_time ON compactions (at, {", ".join(LABELS)}, tags, failed, unpriced, cost);
    CREATE INDEX compactions_by_conversation ON compactions (conversation);
    CREATE TABLE alerts (
        seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, at REAL NOT NULL, {_LABELS}, conversation TEXT NOT NULL,
        tags TEXT NOT NULL, resolved INTEGER NOT NULL, ends REAL NOT NULL, record BLOB NOT NULL
    );
    CREATE INDEX alerts_open ON alerts (seq) WHERE resolved = 0;
    CREATE INDEX alerts_by_end ON alerts (ends);
    CREATE INDEX alerts_by_conversation ON alerts (conversation);
    CREATE TABLE ignores (problem TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE health (at INTEGER, what TEXT, n INTEGER NOT NULL, PRIMARY KEY (at, what)) WITHOUT ROWID;
    CREATE TABLE hosts (
        service TEXT, host TEXT, at REAL NOT NULL, skipped INTEGER NOT NULL, key_id INTEGER NOT NULL,
        PRIMARY KEY (service, host)
    ) WITHOUT ROWID;

    -- What analysis and imports need in order to go on. A state has the `seq` of its call.
    CREATE TABLE states (seq INTEGER PRIMARY KEY, id TEXT NOT NULL, branch TEXT NOT NULL, state BLOB NOT NULL);
    CREATE TABLE state_keys (key INTEGER PRIMARY KEY, seq INTEGER NOT NULL);
    CREATE TABLE chunks (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE branches (id TEXT NOT NULL UNIQUE, at REAL NOT NULL, state BLOB NOT NULL);
    CREATE TABLE lessons (id TEXT PRIMARY KEY, at REAL NOT NULL, state BLOB NOT NULL);
    CREATE TABLE watched (service BLOB, agent BLOB, state BLOB NOT NULL, PRIMARY KEY (service, agent));
    CREATE TABLE cursors (key BLOB PRIMARY KEY, state BLOB NOT NULL) WITHOUT ROWID;

    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT};
"""


def create(db: Connection) -> None:
    run(db, _TABLES)
    for span in SPANS:
        db.execute(f"CREATE VIEW periods_{span} AS SELECT * FROM periods WHERE span = {span}")


def run(db: Connection, script: str) -> None:
    """Run statements within the caller's transaction, which `executescript` would commit first."""
    for statement in script.split(";\n"):
        db.execute(statement)
