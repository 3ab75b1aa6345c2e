"""Conversations: the ranked list, and one in full."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Literal

from msgspec import Struct, json
from sqlalchemy import ColumnElement, TableClause, func, or_, select

from otelctx.analysis.revisions import alert_at
from otelctx.records.events import Alert, Compaction
from otelctx.records.logs import SessionLabel
from otelctx.records.stored import StoredCall
from otelctx.storage.queries.scope import EVERYTHING, MONTHS, Filter, labelled, series, sums
from otelctx.storage.queries.tables import ALERTS, CALLS, COMPACTIONS, CONVERSATIONS, Snapshot, filled, unindexed
from otelctx.storage.queries.totals import Totals, call_count
from otelctx.storage.rows import MEASURES, decode_alert, decode_call, decode_compaction

Order = Literal["waste", "cost", "recent"]

_RANKS: dict[Order, tuple[str, ...]] = {
    "waste": ("waste", "wasted", "cost", "prompt"),
    "cost": ("cost", "prompt"),
    "recent": ("last",),
}
# A conversation has a row for each series that it touches. Adding up every conversation would take longer as the
# store grows, so only those with the highest rows are added up: this many rows for each place in the list.
SHORTLIST = 10
FEW_CALLS = 50_000  # up to here, finding conversations by their times is quicker than walking down a ranking


class ConversationSummary(Struct, frozen=True):
    id: str
    agents: list[str]
    models: list[str]
    releases: list[str]  # for a coding agent, its versions
    session: SessionLabel | None  # the latest that an agent's log gave it
    first: float  # a call without a time counts from when it was stored
    last: float
    peak_tokens: int  # the largest prompt
    compactions: int
    open_alerts: int
    totals: Totals  # over its whole life, whatever the filter's times


class Timeline(Struct, frozen=True):
    conversation: ConversationSummary
    calls: list[StoredCall]  # oldest first; `idle` is the gap before each, and `context.lines` the four lines
    threads: list[str]  # the longest thread first, then subagents and side calls as they began
    compactions: list[Compaction]
    alerts: list[Alert]
    left_out: int  # earlier calls, past the limit


def conversations(
    db: Snapshot, scope: Filter = EVERYTHING, order: Order = "waste", search: str = "", limit: int = 100
) -> list[ConversationSummary]:
    """Those under way in scope whose id, agent, model or session label holds the text searched for."""
    row = CONVERSATIONS.c
    rank = row[_RANKS[order]]
    query = select(row.conversation).where(row.series.in_(series(scope)), row.first < scope.end)
    if order == "recent" or call_count(db, scope) < FEW_CALLS:
        query = query.where(row.last >= scope.start)
    else:
        # No measure is below zero, but saying so leads the planner to that measure's index.
        query = query.where(unindexed(row.last) >= scope.start, rank[0] >= 0)
    if text := search.strip():
        named = series(scope).where(or_(_holds(MONTHS.c.agent, text), _holds(MONTHS.c.model, text)))
        sessions = select(CALLS.c.conversation).where(filled(CALLS.c.session), _holds(CALLS.c.session, text))
        matches = _holds(row.conversation, text), unindexed(row.series).in_(named), row.conversation.in_(sessions)
        query = query.where(or_(*matches))
    shortlist = {*db.scalars(query.order_by(*(column.desc() for column in rank)).limit(SHORTLIST * limit))}

    totals = [func.max(row.last)] if order == "recent" else map(func.sum, rank)
    ranked = select(row.conversation).where(row.conversation.in_(shortlist), labelled(CONVERSATIONS, scope))
    ranked = ranked.group_by(row.conversation).order_by(*(total.desc() for total in totals), row.conversation)
    return _summaries(db, scope, db.scalars(ranked.limit(limit)).all())


def conversation(db: Snapshot, id: str) -> ConversationSummary | None:
    return next(iter(_summaries(db, EVERYTHING, [id])), None)


def timeline(db: Snapshot, id: str, limit: int = 2000) -> Timeline | None:
    """One conversation, with its latest `limit` calls."""

    def records(rows: TableClause) -> list[bytes]:
        latest = select(*rows.c["at", "seq", "record"]).where(rows.c.conversation == id).order_by(rows.c.seq.desc())
        return [record for _, _, record in sorted(db.execute(latest.limit(limit)))]

    if not (found := conversation(db, id)):
        return None
    calls = [decode_call(record) for record in records(CALLS)]
    lengths = Counter(call.thread for call in calls)
    return Timeline(
        conversation=found,
        calls=calls,
        threads=list(dict.fromkeys([*(thread for thread, _ in lengths.most_common(1)), *lengths])),
        compactions=[decode_compaction(record) for record in records(COMPACTIONS)],
        alerts=[alert_at(decode_alert(record), time.time()) for record in records(ALERTS)],
        left_out=found.totals.calls - len(calls),
    )


def _holds(name: ColumnElement[str], text: str) -> ColumnElement[bool]:
    return func.instr(func.lower(name), func.lower(text)) > 0


def _sessions(db: Snapshot, ids: Collection[str]) -> dict[str, SessionLabel]:
    key = CALLS.c["conversation", "session"]
    query = select(*key).where(CALLS.c.conversation.in_(ids), filled(CALLS.c.session)).group_by(*key)
    oldest_first = db.execute(query.order_by(func.max(CALLS.c.at), CALLS.c.session))
    return {id: json.decode(label, type=SessionLabel) for id, label in oldest_first}


def _summaries(db: Snapshot, scope: Filter, ids: Collection[str]) -> list[ConversationSummary]:
    """Those of the conversations that exist, in the order given."""

    def counts(events: TableClause, *conditions: ColumnElement[bool]) -> dict[str, int]:
        query = select(events.c.conversation, func.count()).where(events.c.conversation.in_(ids), *conditions)
        return dict(db.execute(query.group_by(events.c.conversation)).all())

    row = CONVERSATIONS.c
    chosen = row.conversation.in_(ids), labelled(CONVERSATIONS, scope)
    agents, models, releases = defaultdict(set), defaultdict(set), defaultdict(set)
    labels = select(*row["conversation", "agent", "model", "release"]).where(*chosen).distinct()
    for id, agent, model, release in db.execute(labels):
        agents[id].add(agent)
        models[id].add(model)
        releases[id].add(release)
    sessions = _sessions(db, ids)
    compactions, firing = counts(COMPACTIONS), counts(ALERTS, ALERTS.c.ends > time.time())
    extremes = func.min(row.first), func.max(row.last), func.max(row.peak)
    query = select(row.conversation, *extremes, *sums(CONVERSATIONS, MEASURES)).where(*chosen)
    found = {
        id: ConversationSummary(
            id=id,
            agents=sorted(agents[id]),
            models=sorted(models[id]),
            releases=sorted(releases[id] - {""}),
            session=sessions.get(id),
            first=first,
            last=last,
            peak_tokens=peak,
            compactions=compactions.get(id, 0),
            open_alerts=firing.get(id, 0),
            totals=Totals.of(values),
        )
        for id, first, last, peak, *values in db.execute(query.group_by(row.conversation))
    }
    return [found[id] for id in ids if id in found]
