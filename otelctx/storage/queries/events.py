"""Compactions and alerts."""

import time

from msgspec import Struct
from sqlalchemy import ColumnElement, FromClause, and_, func, or_, select

from otelctx.analysis.revisions import alert_at
from otelctx.records.events import Alert, Compaction
from otelctx.storage.queries.scope import EVERYTHING, Filter, labelled, sums, timed
from otelctx.storage.queries.tables import ALERTS, COMPACTIONS, Snapshot
from otelctx.storage.rows import NANODOLLARS, decode_alert, decode_compaction


class CompactionTotals(Struct, frozen=True):
    count: int
    failed: int
    cost_usd: float | None
    unpriced: int  # compactions that `cost_usd` leaves out


def compactions(db: Snapshot, scope: Filter = EVERYTHING, limit: int | None = 500) -> list[Compaction]:
    """Latest first."""
    query = select(COMPACTIONS.c.record).where(timed(COMPACTIONS, scope), _labelled(COMPACTIONS, scope))
    query = query.order_by(COMPACTIONS.c.at.desc(), COMPACTIONS.c.seq.desc()).limit(limit)
    return [decode_compaction(record) for record in db.scalars(query)]


def compaction_totals(db: Snapshot, scope: Filter = EVERYTHING) -> CompactionTotals:
    columns = [func.count(), *sums(COMPACTIONS, ("failed", "cost", "unpriced"))]
    query = select(*columns).where(timed(COMPACTIONS, scope), _labelled(COMPACTIONS, scope))
    count, failed, cost, unpriced = list(db.execute(query).one())
    return CompactionTotals(count, failed, None if 0 < count == unpriced else cost / NANODOLLARS, unpriced)


def alerts(db: Snapshot, scope: Filter = EVERYTHING, limit: int | None = 200) -> list[Alert]:
    """Those that were firing at some time in scope, as they stand now: firing ones first, then the latest."""
    now, alert = time.time(), ALERTS.c
    query = select(alert.record).where(alert.at < scope.end, alert.ends >= scope.start, _labelled(ALERTS, scope))
    query = query.order_by((alert.ends > now).desc(), alert.at.desc(), alert.seq.desc()).limit(limit)
    return [alert_at(decode_alert(record), now) for record in db.scalars(query)]


def _labelled(events: FromClause, scope: Filter) -> ColumnElement[bool]:
    """An event takes its labels from a call. Of one that had no call, only the agent is known."""
    return or_(labelled(events, scope), and_(events.c.model == "", labelled(events, Filter(agent=scope.agent))))
