"""How often a trigger is followed by a miss, in the user's own calls."""

from msgspec import Struct
from sqlalchemy import func, select

from otelctx.storage.queries.scope import Filter, in_scope
from otelctx.storage.queries.tables import CALLS, Snapshot, filled

# A pause or a compaction would have brought these whatever came before, so they count neither way.
_EXPLAINED = ("ttl_expired", "compaction", "context_edit")


class TriggerRate(Struct, frozen=True):
    misses: int
    calls: int

    def __str__(self) -> str:
        return f"In this agent's data, {self.misses:,} of {self.calls:,} calls after such an event missed."


def trigger_rate(db: Snapshot, trigger: str, scope: Filter) -> TriggerRate:
    after = filled(CALLS.c.preceded_by), CALLS.c.preceded_by == trigger, in_scope(scope)
    query = select(CALLS.c.cause, func.count()).where(*after, CALLS.c.cause.not_in(_EXPLAINED))
    by_cause = dict(db.execute(query.group_by(CALLS.c.cause)).all())
    calls = sum(by_cause.values())
    return TriggerRate(calls - by_cause.get("", 0), calls)
