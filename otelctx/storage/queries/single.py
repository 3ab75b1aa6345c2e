"""Single calls."""

from collections import Counter
from collections.abc import Iterator
from sqlite3 import Connection

from msgspec import Struct

from otelctx.records.prompt import Prompt
from otelctx.storage import prompts
from otelctx.storage.calls import StoredCall, decode
from otelctx.storage.queries.scope import EVERYTHING, WHEN, WHO, Filter, ask, parameters
from otelctx.storage.queries.totals import sources

TRAFFIC_SOURCES = 12
TRAFFIC_CALLS = 8000  # in all
SOURCE_CALLS = 1000  # for one
TRAFFIC_PROMPTS = 5  # for each source


class Traffic(Struct, frozen=True):
    """One agent's latest calls to one model, as advice replays them."""

    agent: str
    model: str
    calls: list[StoredCall]  # those with usage, oldest first
    left_out: int  # earlier calls in scope
    prompts: dict[int, Prompt]  # by `StoredCall.head`: the latest prompt with each of the commonest


def call(db: Connection, id: str) -> StoredCall | None:
    row = db.execute("SELECT record FROM calls WHERE id = ?", (id,)).fetchone()
    return decode(row[0]) if row else None


def prompt(db: Connection, id: str) -> Prompt | None:
    """A call's whole prompt as fingerprints, if its request was seen and answered."""
    row = db.execute("SELECT memo FROM calls WHERE id = ? AND seen AND memo IS NOT NULL", (id,)).fetchone()
    return prompts.unpack(db, row[0]).prompt if row else None


def calls(db: Connection, scope: Filter = EVERYTHING) -> Iterator[StoredCall]:
    """Every call, in the order of arrival."""
    sql = f"SELECT record FROM calls NOT INDEXED WHERE {WHEN} AND {WHO} ORDER BY seq"
    for (record,) in db.execute(sql, parameters(scope)):
        yield decode(record)


def overdue(db: Connection, scope: Filter = EVERYTHING, limit: int = 20) -> list[StoredCall]:
    """The last call of each strand that was left past its compact line, latest first."""
    rows = ask(
        db,
        f"""SELECT record FROM calls AS late WHERE seq IN (
            SELECT max(seq) FROM (
                SELECT seq, thread FROM calls INDEXED BY calls_overdue WHERE overdue AND {WHEN} AND {WHO}
                ORDER BY at DESC LIMIT 2000
            ) GROUP BY thread
        ) AND NOT EXISTS (
            SELECT 1 FROM calls WHERE conversation = late.conversation AND seq > late.seq
                AND thread = late.thread AND prompt IS NOT NULL
        ) AND NOT EXISTS (
            SELECT 1 FROM compactions INDEXED BY compactions_by_conversation
            WHERE conversation = late.conversation AND at > late.at AND NOT failed
        ) ORDER BY at DESC LIMIT :limit""",
        scope,
        limit=limit,
    )
    return [decode(record) for (record,) in rows]


def traffic(db: Connection, scope: Filter = EVERYTHING) -> list[Traffic]:
    """The latest calls of the costliest agents and models."""
    chosen = sources(db, scope)[:TRAFFIC_SOURCES]
    sql = f"""SELECT record FROM calls WHERE agent = :agent AND model = :model AND {WHEN}
        ORDER BY at DESC, seq DESC LIMIT :limit"""
    found, spare = [], TRAFFIC_CALLS
    # The smallest go first, and leave what they do not need of their share to the rest.
    for rank, source in enumerate(sorted(chosen, key=lambda source: source.totals.calls)):
        share = min(spare // (len(chosen) - rank), SOURCE_CALLS)
        rows = ask(db, sql, scope, agent=source.agent, model=source.model, limit=share)
        spare -= len(rows)
        measured = [call for (record,) in reversed(rows) if (call := decode(record)).usage]
        latest = {call.head: call.id for call in measured}
        heads = Counter(call.head for call in measured if call.head).most_common(TRAFFIC_PROMPTS)
        shown = {head: whole for head, _ in heads if (whole := prompt(db, latest[head]))}
        found.append(Traffic(source.agent, source.model, measured, source.totals.calls - len(rows), shown))
    return found
