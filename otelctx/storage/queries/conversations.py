"""Conversations: the ranked list."""

import time
from collections import defaultdict
from collections.abc import Collection
from typing import Any, Literal

from msgspec import Struct, json
from sqlalchemy import ColumnElement, FromClause, Select, TableClause, func, select

from otelctx.records.logs import SessionLabel
from otelctx.storage.queries.scope import EVERYTHING, Filter, event_labelled, labelled, remembered, series, sums, tagged
from otelctx.storage.queries.search import matching
from otelctx.storage.queries.tables import (
    ALERTS,
    BATCH,
    CALLS,
    COMPACTIONS,
    CONVERSATIONS,
    Snapshot,
    batches,
    filled,
    paged,
    unindexed,
)
from otelctx.storage.queries.totals import Totals, call_count
from otelctx.storage.rows import LABELS, MEASURES, Measures, decode_alert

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
    thrash_episodes: int  # firing or ended
    thrash_usd: float | None  # what they burnt
    totals: Totals  # of its calls with the filter's labels, whatever the filter's times


def conversations(
    db: Snapshot,
    scope: Filter = EVERYTHING,
    order: Order = "waste",
    search: str = "",
    limit: int | None = 100,
    offset: int = 0,
) -> list[ConversationSummary]:
    """Those under way in scope that match the search."""
    rows = _rows(scope)
    row = rows.c
    rank = row[_RANKS[order]]
    query = select(row.conversation).where(row.series.in_(series(scope)), row.first < scope.end)
    query = query.where(tagged(rows, scope))
    few = bool(scope.tags) or call_count(db, scope) < FEW_CALLS
    if order == "recent" or few:
        query = query.where(row.last >= scope.start)
    else:
        # No measure is below zero, but saying so leads the planner to that measure's index.
        query = query.where(unindexed(row.last) >= scope.start, rank[0] >= 0)
    query = query.where(matching(rows, search, "first", "last"))
    among: Select[Any] | set[str] = query
    if limit and not few and (length := SHORTLIST * (offset + limit)) <= BATCH:
        among = {*db.scalars(query.order_by(*(column.desc() for column in rank)).limit(length))}

    totals = [func.max(row.last)] if order == "recent" else map(func.sum, rank)
    ranked = select(row.conversation).where(row.conversation.in_(among), labelled(rows, scope))
    ranked = ranked.group_by(row.conversation).order_by(*(total.desc() for total in totals), row.conversation)
    ids = db.scalars(paged(ranked, limit, offset)).all()
    return [summary for batch in batches(ids) for summary in _summaries(db, scope, batch)]


@remembered
def conversation(db: Snapshot, id: str) -> ConversationSummary | None:
    return next(iter(_summaries(db, EVERYTHING, [id])), None)


def _rows(scope: Filter) -> FromClause:
    """The totals by conversation know no tags, so under a filter by tag each call is a row."""
    if not scope.tags:
        return CONVERSATIONS
    call = CALLS.c
    extremes = call.at.label("first"), call.at.label("last"), call.prompt.label("peak")
    return select(*call[("conversation", "series", *LABELS, "tags", *MEASURES)], *extremes).subquery()


def _sessions(db: Snapshot, ids: Collection[str]) -> dict[str, SessionLabel]:
    key = CALLS.c["conversation", "session"]
    query = select(*key).where(CALLS.c.conversation.in_(ids), filled(CALLS.c.session)).group_by(*key)
    oldest_first = db.execute(query.order_by(func.max(CALLS.c.at), CALLS.c.session))
    return {id: json.decode(label, type=SessionLabel) for id, label in oldest_first}


def _summaries(db: Snapshot, scope: Filter, ids: Collection[str]) -> list[ConversationSummary]:
    """Those of the conversations that exist, in the order given."""

    def counts(events: TableClause, *conditions: ColumnElement[bool]) -> dict[str, int]:
        query = select(events.c.conversation, func.count()).where(events.c.conversation.in_(ids), *conditions)
        query = query.where(event_labelled(events, scope))
        return dict(db.execute(query.group_by(events.c.conversation)).all())

    rows = _rows(scope)
    row = rows.c
    chosen = row.conversation.in_(ids), labelled(rows, scope)
    agents, models, releases = defaultdict(set), defaultdict(set), defaultdict(set)
    labels = select(*row["conversation", "agent", "model", "release"]).where(*chosen).distinct()
    for id, agent, model, release in db.execute(labels):
        agents[id].add(agent)
        models[id].add(model)
        releases[id].add(release)
    sessions = _sessions(db, ids)
    compactions, firing = counts(COMPACTIONS), counts(ALERTS, ALERTS.c.ends > time.time())
    thrash = defaultdict(list)
    alerts = select(ALERTS.c.record).where(ALERTS.c.conversation.in_(ids), event_labelled(ALERTS, scope))
    for alert in map(decode_alert, db.scalars(alerts)):
        if alert.kind == "compaction_thrash":
            thrash[alert.conversation].append(alert.usd or 0)
    extremes = func.min(row.first), func.max(row.last), func.max(row.peak)
    query = select(row.conversation, *extremes, *sums(rows, MEASURES)).where(*chosen)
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
            thrash_episodes=len(thrash[id]),
            thrash_usd=sum(thrash[id]) or None,
            totals=Totals.of(Measures(*values)),
        )
        for id, first, last, peak, *values in db.execute(query.group_by(row.conversation))
    }
    return [found[id] for id in ids if id in found]
