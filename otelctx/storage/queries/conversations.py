"""Conversations: the ranked list, and one in full."""

import heapq
from collections import Counter
from sqlite3 import Connection
from typing import Literal

from msgspec import Struct, json

from otelctx.records.events import Alert, Compaction
from otelctx.storage.calls import StoredCall, decode
from otelctx.storage.events import decode_alert, decode_compaction
from otelctx.storage.queries.scope import EVERYTHING, FOLDED, WHEN, WHO, Filter, ask
from otelctx.storage.queries.totals import Totals, sources
from otelctx.storage.rollups import COLUMNS, SUMS
from otelctx.storage.sql import listed

Order = Literal["waste", "cost", "recent"]

# Each has an index of its name.
_RANKS: dict[Order, tuple[str, ...]] = {
    "waste": ("waste", "wasted", "cost", "prompt"),
    "cost": ("cost", "prompt"),
    "recent": ("last",),
}
_FEW_CALLS = 5_000
_NAMED = "conversation IN (SELECT value FROM json_each(:ids))"


class Conversation(Struct, frozen=True):
    id: str
    agents: list[str]
    models: list[str]
    first: float  # a call without a time counts from when it was stored
    last: float
    peak_tokens: int  # the largest prompt
    compactions: int
    open_alerts: int
    totals: Totals  # over its whole life, whatever the filter's times


class Timeline(Struct, frozen=True):
    conversation: Conversation
    calls: list[StoredCall]  # oldest first; `idle` is the gap before each, and `context.lines` the four lines
    threads: list[str]  # the longest strand first, then subagents and side calls as they began
    compactions: list[Compaction]
    alerts: list[Alert]
    left_out: int  # earlier calls, past the limit


def conversations(
    db: Connection, scope: Filter = EVERYTHING, order: Order = "waste", search: str = "", limit: int = 100
) -> list[Conversation]:
    """Those under way in scope whose id, agent or model holds the text searched for."""
    rank = _RANKS[order]
    needle = search.strip().replace("!", "!!").replace("%", "!%").replace("_", "!_")
    like, rows = f"%{needle}%", []

    def found(*columns: str) -> str:
        return "({})".format(" OR ".join(f"{column} LIKE :like ESCAPE '!'" for column in columns)) if needle else "1"

    for source in sources(db, scope):
        # Walking down the ranking is quick when many conversations are in scope; otherwise go by their times.
        index = "recent" if source.totals.calls < _FEW_CALLS and (scope.since or scope.until) else order
        sql = f"""SELECT {", ".join(rank)}, conversation FROM conversations INDEXED BY conversations_by_{index}
            WHERE agent = :agent AND model = :model AND last >= :since AND first < :until
                AND {found(":agent", ":model", "conversation")}
            ORDER BY {" DESC, ".join(rank)} DESC LIMIT :limit"""
        rows += ask(db, sql, scope, agent=source.agent, model=source.model, like=like, limit=3 * limit)
    # A conversation has a row for each agent and model, so take more than enough before adding them up.
    ids = {row[-1] for row in heapq.nlargest(3 * limit, rows)}
    fresh = f"""SELECT conversation FROM calls NOT INDEXED
        WHERE seq > {FOLDED} AND {WHEN} AND {WHO} AND {found("agent", "model", "conversation")}"""
    ids.update(id for (id,) in ask(db, fresh, scope, like=like))
    return _summed(db, scope, ids, order, limit)


def timeline(db: Connection, id: str, limit: int = 2000) -> Timeline | None:
    """One conversation, with its latest `limit` calls."""

    def records(table: str) -> list[bytes]:
        latest = f"SELECT rowid AS n, at, record FROM {table} WHERE conversation = ? ORDER BY rowid DESC LIMIT ?"
        return [record for (record,) in db.execute(f"SELECT record FROM ({latest}) ORDER BY at, n", (id, limit))]

    if not (found := _summed(db, EVERYTHING, {id}, "recent", 1)):
        return None
    calls = [decode(record) for record in records("calls")]
    lengths = Counter(call.thread for call in calls)
    return Timeline(
        conversation=found[0],
        calls=calls,
        threads=list(dict.fromkeys([*(thread for thread, _ in lengths.most_common(1)), *lengths])),
        compactions=[decode_compaction(record) for record in records("compactions")],
        alerts=[decode_alert(record) for record in records("alerts")],
        left_out=found[0].totals.calls - len(calls),
    )


def _summed(db: Connection, scope: Filter, ids: set[str], order: Order, limit: int) -> list[Conversation]:
    rows = ask(
        db,
        f"""SELECT *,
            (SELECT count(*) FROM compactions WHERE conversation = id_),
            (SELECT count(*) FROM alerts INDEXED BY alerts_by_conversation WHERE conversation = id_ AND ended IS NULL)
        FROM (
            SELECT conversation AS id_, json_group_array(DISTINCT agent), json_group_array(DISTINCT model),
                min(first), max(last) AS last, ifnull(max(peak), 0), {SUMS}
            FROM (
                SELECT conversation, agent, model, first, last, peak, {COLUMNS} FROM conversations WHERE {_NAMED}
                UNION ALL
                SELECT conversation, agent, model, at, at, prompt, {COLUMNS} FROM facts
                WHERE seq > {FOLDED} AND +{_NAMED}
            ) WHERE {WHO} GROUP BY conversation
        ) ORDER BY {" DESC, ".join(_RANKS[order])} DESC, id_ LIMIT :limit""",
        scope,
        ids=listed(ids)[0],
        limit=limit,
    )
    return [
        Conversation(id, json.decode(agents), json.decode(models), first, last, peak, shed, alerts, Totals.of(sums))
        for id, agents, models, first, last, peak, *sums, shed, alerts in rows
    ]
