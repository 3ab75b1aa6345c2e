"""How long calls wait, and what an uncached token adds to that."""

from functools import cache

from sqlalchemy import select, tuple_

from otelctx.analysis.latency import Delay, Percentiles, Timing, percentiles, seconds_per_token
from otelctx.storage.queries.calls import LATEST_FIRST
from otelctx.storage.queries.context import evenly
from otelctx.storage.queries.scope import MONTHS, Filter, in_scope
from otelctx.storage.queries.tables import CALLS, Snapshot, filled, together

# Of each model and route. After a fix the latest calls are all hits, and only the earlier misses show what one costs.
LATEST_CALLS, LATEST_MISSES = 300, 200


def delays(db: Snapshot, scope: Filter) -> Delay:
    """Learnt from anyone's calls before the scope's end, since a model is as slow for one tenant as for another."""
    call = CALLS.c

    def learn(model: str, route: str) -> float | None:
        own = MONTHS.c.model == model, MONTHS.c.route == route
        timing = call.first_byte, call.duration, call.prompt - call.read, call.prompt, call.output
        query = select(*call["at", "seq", "reported"], *timing).where(call.at < scope.end).order_by(*LATEST_FIRST)
        latest = query.where(call.series.in_(select(MONTHS.c.series).where(*own)))
        kinds = select(*MONTHS.c["variant", "series"]).where(*own, filled(MONTHS.c.faults))
        misses = query.where(filled(call.faults), tuple_(call.variant, call.series).in_(kinds))
        found = {
            seq: Timing(*figures)
            for rows in together(db, [latest.limit(LATEST_CALLS), misses.limit(LATEST_MISSES)])
            for _, seq, reported, *figures in sorted(rows, reverse=True)
            if reported
        }
        return seconds_per_token([*found.values()])

    learnt: Delay = db.info.setdefault(("delays", scope.end), cache(learn))  # for as long as this snapshot is open
    return learnt


def waits(db: Snapshot, scope: Filter) -> tuple[Percentiles | None, Percentiles | None]:
    """For the first token of a stream, and for a whole call. Of many calls, an even sample is read."""
    query = select(CALLS.c.first_byte, CALLS.c.duration).where(in_scope(scope), CALLS.c.prompt > 0, *evenly(db, scope))
    rows = db.execute(query).all()
    return percentiles(first for first, _ in rows), percentiles(whole for _, whole in rows)
