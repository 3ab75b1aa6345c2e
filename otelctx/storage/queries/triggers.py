"""How often a trigger is followed by a miss, in the user's own calls."""

from collections.abc import Iterable

from msgspec import Struct

from otelctx.storage.queries.groups import Group

# A pause or a compaction would have brought these whatever came before, so they count neither way.
_EXPLAINED = ("ttl_expired", "compaction", "context_edit")


class TriggerRate(Struct, frozen=True):
    misses: int
    calls: int

    def __str__(self) -> str:
        return f"In this agent's data, {self.misses:,} of {self.calls:,} calls after such an event missed."


def trigger_rate(trigger: str, own: Iterable[Group]) -> TriggerRate:
    """`own` are one agent's calls."""
    after = [it for it in own if it.preceded_by == trigger and it.cause not in _EXPLAINED]
    return TriggerRate(sum([it.sums.calls for it in after if it.cause]), sum([it.sums.calls for it in after]))
