"""How long calls wait, and what an uncached token adds to that."""

from functools import cache

from sqlalchemy import select

from otelctx.analysis.latency import Delay, Percentiles, Timing, percentiles, seconds_per_token
from otelctx.storage.queries.calls import LATEST_FIRST
from otelctx.storage.queries.context import evenly
from otelctx.storage.queries.scope import MONTHS, Filter, in_scope
from otelctx.storage.queries.tables import CALLS, Snapshot, filled

# Of each model and route. After a fix the latest calls are all hits, and only the earlier misses show what one costs.
LATEST_CALLS, LATEST_MISSES = 300, 200


def delays(db: Snapshot, scope: Filter) -> Delay:
    """Learnt from anyone's calls before the scope's end, since a model is as slow for one tenant as for another."""
    call = CALLS.c

    def learn(model: str, route: str) -> float | None:
        kinds = select(*MONTHS.c["series", "variant"]).where(MONTHS.c.model == model, MONTHS.c.route == route)
        pairs = db.execute(kinds.distinct()).all()
        series, variants = {it.series for it in pairs}, {it.variant for it in pairs}
        timing = call.first_byte, call.duration, call.prompt - call.read, call.prompt, call.output
        latest = select(call.seq, call.reported, *timing).where(call.series.in_(series), call.at < scope.end)
        misses = latest.where(filled(call.faults), call.variant.in_(variants))
        found = {
            seq: Timing(*figures)
            for query, limit in ((latest, LATEST_CALLS), (misses, LATEST_MISSES))
            for seq, reported, *figures in db.execute(query.order_by(*LATEST_FIRST).limit(limit))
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
