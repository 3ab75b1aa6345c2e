"""How often a trigger is followed by a miss, in the user's own calls."""

from msgspec import Struct
from sqlalchemy import func, select

from otelctx.storage.queries.scope import Filter, facts
from otelctx.storage.queries.tables import Snapshot

# A pause or a compaction would have brought these whatever came before, so they count neither way.
_EXPLAINED = ("ttl_expired", "compaction", "context_edit")


class TriggerRate(Struct, frozen=True):
    misses: int
    calls: int

    def __str__(self) -> str:
        return f"In this agent's data, {self.misses:,} of {self.calls:,} calls after such an event missed."


def trigger_rate(db: Snapshot, trigger: str, scope: Filter) -> TriggerRate:
    rows = facts(scope, "preceded_by", "cause", "calls")
    after = rows.c.preceded_by == trigger, rows.c.cause.not_in(_EXPLAINED)
    by_cause = dict(db.execute(select(rows.c.cause, func.sum(rows.c.calls)).where(*after).group_by(rows.c.cause)).all())
    calls = sum(by_cause.values())
    return TriggerRate(calls - by_cause.get("", 0), calls)
