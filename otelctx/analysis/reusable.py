"""How many of a call's tokens were sent before, how many of those it could have read, and what a miss costs."""

from msgspec import Struct
from msgspec.structs import replace

from otelctx.analysis.causes import conditions
from otelctx.analysis.causes.evidence import BREAK_TOKENS, ESTIMATE_FLOOR, Evidence
from otelctx.records.call import Rates, Usage

FRAMING = 32  # tokens that providers put around the last block, and never cache
# A side call should have gone on from its conversation if it is this large a share of it. A judge that quotes only the
# last turns is not at fault, so it takes more where nothing says that the call is a summariser.
_SUMMARISER_SHARE, _SIDE_CALL_SHARE = 0.25, 0.75


class Reusable(Struct, frozen=True, gc=False):
    tokens: int
    exact: bool  # from the provider's counts, rather than from sizes

    def lost(self, read: int) -> int:
        return max(0, self.tokens - read) if self.exact or read < ESTIMATE_FLOOR * self.tokens else 0


def repeated(found: Evidence) -> int | None:
    """The tokens at the start of the prompt that the parent sent too, whether or not any cache could hold them."""
    if found.parent.sent is None:
        return None
    if found.link.kind == "side_call":
        return 0
    return min(found.usage.prompt, found.parent.sent if found.link.whole else found.tokens_before(found.shared))


def reusable(found: Evidence) -> Reusable | None:
    parent, link, rules = found.parent, found.link, found.rules
    if not rules.caches or parent.cached is None or parent.sent is None:
        return None
    if link.kind == "side_call":
        best = Reusable(parent.cached if _could_go_on(found) else 0, True)
    elif link.whole or rules.named_cache:
        best = Reusable(parent.cached, True)
    elif link.hidden:
        best = Reusable(found.tokens_before(found.common, found.common_characters + link.hidden), False)
    elif link.kind == "rewinds" and parent.cached:
        best = Reusable(min(found.tokens_before(found.shared), parent.cached), False)
    elif rules.needs_marker and not found.markers_hidden:
        best = Reusable(found.entry_before(found.shared), False)
    else:
        best = Reusable(found.shared_tokens, False)

    if found.seen and rules.needs_marker and link.kind != "side_call" and best.lost(found.read) <= FRAMING:
        best = _never_cached(found) or best
    elif not rules.needs_marker and link.whole and best.tokens < rules.minimum <= found.usage.prompt:
        best = Reusable(0, True)  # it has only now grown large enough
    return best if best.tokens <= found.usage.prompt else replace(best, tokens=found.usage.prompt)


def _could_go_on(found: Evidence) -> bool:
    """Whether a side call could have read its conversation's cache, and would have gained by it."""
    parent, idle = found.parent, found.idle
    alive = idle is None or idle <= (parent.lifetime or idle)
    share = _SUMMARISER_SHARE if found.request.worded else _SIDE_CALL_SHARE
    quotes_most = found.usage.prompt >= share * (parent.sent or 0)
    same_cache = (parent.family, parent.route) == (found.call.family, found.call.route)
    return same_cache and alive and quotes_most and parent.warm


def _never_cached(found: Evidence) -> Reusable | None:
    """The prefix that recurs but was never cached, for want of a marker or of size."""
    link, sent = found.link, found.parent.sent or 0
    if not found.new.markers and found.usage.prompt < min(found.rules.minimum, BREAK_TOKENS):
        return None  # too short to cache, and nobody asked for that
    if conditions.uncached(found):
        return Reusable(sent, True) if link.whole else Reusable(found.tokens_before(found.shared), False)
    if link.whole and sent - found.read > FRAMING and conditions.stops_short(found):
        unchanged = found.unchanged >= len(found.old_blocks)
        return Reusable(sent, True) if unchanged else Reusable(found.tokens_before(found.unchanged), False)
    # Two conversations that open alike would share that opening's entry, but for a change in the head.
    head_changed = found.parent.head != found.request.head and found.new.markers and not (found.read or link.partial)
    if not link.whole and (head_changed or conditions.overshoots(found)):
        at = found.unchanged if found.read else found.shared
        return Reusable(found.tokens_before(at, found.common_characters if at == found.common else 0), False)
    return None


def rebuild_usd(tokens: int, usage: Usage, rates: Rates | None) -> float | None:
    """What `tokens` of this call cost above the read rate. The earliest unread tokens are the ones written."""
    if not rates:
        return None
    written = min(tokens, usage.write or 0)
    long = min(written, usage.write_long)
    paid = long * rates.write_long + (written - long) * rates.write + (tokens - written) * rates.input
    return max(0.0, paid - tokens * rates.read)
