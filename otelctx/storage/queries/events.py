"""Compactions and alerts."""

import time

from msgspec import Struct
from sqlalchemy import func, or_, select

from otelctx.analysis.revisions import alert_at
from otelctx.records.events import Alert, Compaction
from otelctx.storage.queries.scope import EVERYTHING, Filter, event_labelled, sums, timed
from otelctx.storage.queries.search import holds, in_conversation
from otelctx.storage.queries.tables import ALERTS, COMPACTIONS, Snapshot, paged
from otelctx.storage.rows import NANODOLLARS, decode_alert, decode_compaction


class CompactionTotals(Struct, frozen=True):
    count: int
    failed: int
    cost_usd: float | None
    unpriced: int  # compactions that `cost_usd` leaves out


def compactions(
    db: Snapshot, scope: Filter = EVERYTHING, limit: int | None = 500, offset: int = 0, search: str = ""
) -> list[Compaction]:
    """Those whose agent, conversation or session label holds the text searched for, latest first."""
    query = select(COMPACTIONS.c.record).where(timed(COMPACTIONS, scope), event_labelled(COMPACTIONS, scope))
    if text := search.strip():
        query = query.where(or_(holds(COMPACTIONS.c.agent, text), in_conversation(COMPACTIONS, text)))
    query = query.order_by(COMPACTIONS.c.at.desc(), COMPACTIONS.c.seq.desc())
    return [decode_compaction(record) for record in db.scalars(paged(query, limit, offset))]


def compaction_totals(db: Snapshot, scope: Filter = EVERYTHING) -> CompactionTotals:
    columns = [func.count(), *sums(COMPACTIONS, ("failed", "cost", "unpriced"))]
    query = select(*columns).where(timed(COMPACTIONS, scope), event_labelled(COMPACTIONS, scope))
    count, failed, cost, unpriced = list(db.execute(query).one())
    return CompactionTotals(count, failed, None if 0 < count == unpriced else cost / NANODOLLARS, unpriced)


def alerts(db: Snapshot, scope: Filter = EVERYTHING, limit: int | None = 200) -> list[Alert]:
    """Those that were firing at some time in scope, as they stand now: firing ones first, then the latest."""
    now, alert = time.time(), ALERTS.c
    query = select(alert.record).where(alert.at < scope.end, alert.ends >= scope.start, event_labelled(ALERTS, scope))
    query = query.order_by((alert.ends > now).desc(), alert.at.desc(), alert.seq.desc()).limit(limit)
    return [alert_at(decode_alert(record), now) for record in db.scalars(query)]
