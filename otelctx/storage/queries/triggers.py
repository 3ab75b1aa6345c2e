"""How often a trigger is followed by a miss, in the user's own calls."""

from operator import attrgetter

from msgspec import Struct

from otelctx.storage.queries.groups import Group, groups, split
from otelctx.storage.queries.scope import Filter, remembered
from otelctx.storage.queries.tables import Snapshot

# A pause or a compaction would have brought these whatever came before, so they count neither way.
_EXPLAINED = ("ttl_expired", "compaction", "context_edit")


class TriggerRate(Struct, frozen=True):
    misses: int
    calls: int

    def __str__(self) -> str:
        return f"In this agent's data, {self.misses:,} of {self.calls:,} calls after such an event missed."


def trigger_rate(db: Snapshot, scope: Filter, agent: str, trigger: str) -> TriggerRate:
    after = [it for it in _followers(db, scope)[agent, trigger] if it.cause not in _EXPLAINED]
    return TriggerRate(sum([it.sums.calls for it in after if it.cause]), sum([it.sums.calls for it in after]))


@remembered
def _followers(db: Snapshot, scope: Filter) -> dict[tuple[str, str], list[Group]]:
    return split(groups(db, scope), attrgetter("agent", "preceded_by"))
