"""The store's format: numbered migrations, and the runner that applies them."""

from sqlite3 import Connection

APPLICATION_ID = int.from_bytes(b"octx")

_MEASURES_1 = """
    calls INTEGER, refused INTEGER, unmeasured INTEGER, unpriced INTEGER, unseen INTEGER,
    prompt INTEGER, reported INTEGER, read INTEGER, write INTEGER, output INTEGER, cost INTEGER, saved INTEGER,
    breaks INTEGER, unpriced_breaks INTEGER, wasted INTEGER, waste INTEGER,
    rebuilds INTEGER, unpriced_rebuilds INTEGER, rebuilt INTEGER, rebuild_cost INTEGER"""

# A migration's number is its place in this list, from 1. Once released it never changes: add another.
MIGRATIONS = [
    f"""
    CREATE TABLE calls (
        seq INTEGER PRIMARY KEY,  -- the order of arrival
        id TEXT NOT NULL UNIQUE,
        at REAL NOT NULL,  -- when it started, or else when it was stored
        agent TEXT NOT NULL, model TEXT NOT NULL, conversation TEXT NOT NULL, thread TEXT NOT NULL,
        seen INTEGER NOT NULL, refused INTEGER NOT NULL, overdue INTEGER NOT NULL,
        tool_result INTEGER NOT NULL,  -- characters in the largest that this call added
        record BLOB NOT NULL, memo BLOB,
        prompt INTEGER, read INTEGER, write INTEGER, output INTEGER, cost REAL, saved REAL,
        problem TEXT NOT NULL DEFAULT '', cause TEXT NOT NULL DEFAULT '', expected INTEGER,
        lost INTEGER, lost_usd REAL
    );
    CREATE INDEX calls_by_time ON calls (agent, model, at);
    CREATE INDEX calls_by_conversation ON calls (conversation);
    CREATE INDEX calls_by_problem ON calls (problem, model, at) WHERE problem != '';
    CREATE INDEX calls_overdue ON calls (at) WHERE overdue;
    CREATE INDEX calls_by_tool_result ON calls (tool_result, at, agent, model) WHERE tool_result >= 4000;
    CREATE INDEX calls_sampled ON calls (agent, model, at) WHERE seq * 40503 % 65536 < 1024;

    -- Each call as figures that add up. Money is in whole nanodollars, so that taking a call away leaves no dust.
    CREATE VIEW facts AS SELECT
        seq, at, agent, model, conversation, problem, cause,
        1 AS calls, refused, prompt IS NULL AND NOT refused AS unmeasured,
        prompt IS NOT NULL AND cost IS NULL AS unpriced, NOT seen AS unseen,
        prompt, iif(read IS NULL, 0, prompt) AS reported, read, write, output,
        round(cost * 1e9) AS cost, round(saved * 1e9) AS saved,
        expected IS 0 AS breaks, expected IS 0 AND lost_usd IS NULL AS unpriced_breaks,
        iif(expected, 0, lost) AS wasted, iif(expected, 0, round(lost_usd * 1e9)) AS waste,
        expected IS 1 AS rebuilds, expected IS 1 AND lost_usd IS NULL AS unpriced_rebuilds,
        iif(expected, lost, 0) AS rebuilt, iif(expected, round(lost_usd * 1e9), 0) AS rebuild_cost
    FROM calls;

    -- Roll-ups of the calls up to `folded.seq`.
    CREATE TABLE folded (seq INTEGER NOT NULL);
    INSERT INTO folded VALUES (0);
    CREATE TABLE periods (
        span INTEGER, at INTEGER, agent TEXT, model TEXT, problem TEXT, cause TEXT, {_MEASURES_1},
        PRIMARY KEY (span, at, agent, model, problem)
    ) WITHOUT ROWID;
    CREATE TABLE conversations (
        conversation TEXT, agent TEXT, model TEXT, first REAL, last REAL, peak INTEGER, {_MEASURES_1},
        PRIMARY KEY (conversation, agent, model)
    ) WITHOUT ROWID;
    CREATE INDEX conversations_by_waste ON conversations (agent, model, waste, wasted, cost, prompt, first, last);
    CREATE INDEX conversations_by_cost ON conversations (agent, model, cost, prompt, first, last);
    CREATE INDEX conversations_by_recent ON conversations (agent, model, last, first);

    CREATE TABLE compactions (
        id TEXT NOT NULL UNIQUE, at REAL NOT NULL, agent TEXT NOT NULL, model TEXT, conversation TEXT NOT NULL,
        failed INTEGER NOT NULL, cost REAL, record BLOB NOT NULL
    );
    CREATE INDEX compactions_by_time ON compactions (at, agent, model, failed, cost);
    CREATE INDEX compactions_by_conversation ON compactions (conversation);
    CREATE TABLE alerts (
        id TEXT NOT NULL UNIQUE, at REAL NOT NULL, ended REAL, agent TEXT NOT NULL, model TEXT, conversation TEXT,
        kind TEXT NOT NULL, record BLOB NOT NULL
    );
    CREATE INDEX alerts_by_end ON alerts (ended);
    CREATE INDEX alerts_by_conversation ON alerts (conversation);
    CREATE TABLE health (at INTEGER, what TEXT, n INTEGER NOT NULL, PRIMARY KEY (at, what)) WITHOUT ROWID;

    -- What analysis and the importer need to go on from where they stopped.
    CREATE TABLE chunks (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE memo_keys (key INTEGER PRIMARY KEY, seq INTEGER NOT NULL);
    CREATE TABLE threads (id TEXT NOT NULL UNIQUE, at REAL NOT NULL, state BLOB NOT NULL);
    CREATE TABLE progress (key BLOB PRIMARY KEY, state BLOB NOT NULL) WITHOUT ROWID;
    """,
]


def version(db: Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: Connection) -> None:
    """Apply the migrations that are due, within the caller's write transaction."""
    done = version(db)
    for number, script in enumerate(MIGRATIONS[done:], done + 1):
        # `executescript` would commit first, and let another writer in.
        for statement in script.split(";\n"):
            db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {number}")
