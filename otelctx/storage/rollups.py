"""Running totals by period and by conversation, which keep queries as quick on a million calls as on a few.

Writers append calls and fold them in now and then. Readers add the few that are not folded yet.
"""

from collections.abc import Sequence
from sqlite3 import Connection

BACKLOG = 200  # calls that may wait to be folded
SPANS = (30 * 86400, 86400, 3600, 300)  # seconds; each divides the one before

MEASURES = (
    *("calls", "refused", "unmeasured", "unpriced", "unseen"),
    *("prompt", "reported", "read", "write", "output", "cost", "saved"),
    *("breaks", "unpriced_breaks", "wasted", "waste"),
    *("rebuilds", "unpriced_rebuilds", "rebuilt", "rebuild_cost"),
)
COLUMNS = ", ".join(MEASURES)
SUMS = ", ".join(f"total({name}) AS {name}" for name in MEASURES)
_ADD = ", ".join(f"{name} = {name} + excluded.{name}" for name in MEASURES)
_SPANS = " UNION ALL ".join(f"SELECT {span} AS span" for span in SPANS)


def marks(db: Connection) -> tuple[int, int]:
    """The last `seq` that is folded in, and the last that was given out."""
    folded, last = db.execute("SELECT seq, (SELECT max(seq) FROM calls) FROM folded").fetchone()
    return folded, max(folded, last or 0)


def catch_up(db: Connection) -> None:
    folded, last = marks(db)
    if last > folded:
        fold(db, "seq > ?", (folded,))
        db.execute("UPDATE folded SET seq = ?", (last,))


def fold(db: Connection, where: str, values: Sequence[object], sign: int = 1) -> None:
    """Add the calls that `where` picks to the roll-ups, or with a `sign` of -1 take them out."""
    sums = ", ".join(f"{sign} * total({name}) AS {name}" for name in MEASURES)
    db.execute(
        f"""CREATE TEMP TABLE delta AS
        SELECT conversation, agent, model, problem, cause, min(at) AS first, max(at) AS last,
            ifnull(max(prompt), 0) AS peak, {sums}
        FROM facts WHERE {where} GROUP BY CAST(at / {SPANS[-1]} AS INTEGER), conversation, agent, model, problem""",
        values,
    )
    period = "span, CAST(first / span AS INTEGER) * span, agent, model, problem"
    db.execute(
        f"""INSERT INTO periods SELECT {period}, cause, {SUMS} FROM delta, ({_SPANS}) GROUP BY {period}
        ON CONFLICT DO UPDATE SET {_ADD}"""
    )
    db.execute(
        f"""INSERT INTO conversations SELECT conversation, agent, model, min(first), max(last), max(peak), {SUMS}
        FROM delta GROUP BY conversation, agent, model
        ON CONFLICT DO UPDATE SET {_ADD},
            first = min(first, excluded.first), last = max(last, excluded.last), peak = max(peak, excluded.peak)"""
    )
    if sign < 0:
        db.execute(
            f"DELETE FROM periods WHERE calls = 0"
            f" AND (span, at, agent, model, problem) IN (SELECT {period} FROM delta, ({_SPANS}))"
        )
        db.execute("DELETE FROM conversations WHERE calls = 0 AND conversation IN (SELECT conversation FROM delta)")
    db.execute("DROP TABLE delta")
