"""How many calls there are in a month."""

from itertools import pairwise

from msgspec.structs import replace
from sqlalchemy import func, select

from otelctx.analysis.problems import rate
from otelctx.storage.queries.scope import Filter, facts
from otelctx.storage.queries.series import extent
from otelctx.storage.queries.tables import Snapshot
from otelctx.storage.queries.totals import call_count


def calls_per_month(db: Snapshot, scope: Filter) -> float | None:
    """As stated, or else at the rate of the latest month of calls in scope. None if they span too little time."""
    if not (ends := extent(db, scope)):
        return None
    last = ends[1]
    rows = facts(replace(scope, since=max(scope.start, last - rate.MONTH)), "at", "calls", step=rate.HOUR)
    hour = func.floor(rows.c.at / float(rate.HOUR)).label("hour")
    calls = dict(db.execute(select(hour, func.sum(rows.c.calls)).group_by(hour).order_by(hour)).all())
    times = [hour * rate.HOUR for hour in calls] or [last]
    pause = max((later - earlier for earlier, later in pairwise(times)), default=0)
    return rate.calls_per_month(sum(calls.values()), times[-1] - times[0], pause, scope.calls_per_month)


def per_month(db: Snapshot, scope: Filter, amount: float | None) -> float | None:
    """What an amount over all the calls in scope comes to in a month."""
    monthly = None if amount is None else calls_per_month(db, scope)
    return None if amount is None or monthly is None else amount * monthly / max(call_count(db, scope), 1)
