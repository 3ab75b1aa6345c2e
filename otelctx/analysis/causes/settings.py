"""Why a prefix that was sent before was not there to read. None means that no setting could have kept it."""

from otelctx.analysis.cache.footprint import positions
from otelctx.analysis.cache.lengths import CacheEntry
from otelctx.analysis.causes.evidence import BREAK_TOKENS, Evidence, Suspect
from otelctx.analysis.wording import duration
from otelctx.records.prompt import Marker


def unread(found: Evidence, entry: CacheEntry) -> Suspect | None:
    """An entry was written, but this call could not read it."""
    now, prefix, markers = found.call.started or 0, entry.prefix, found.new.markers
    if not entry.reached and not markers:
        return _no_marker(found)
    if now >= prefix.expires:
        # An old turn's entry lapses while the conversation goes on, and only the pause that followed matters.
        pause, unused = now - prefix.sent, now - prefix.expires + prefix.lifetime
        return expired(found, pause if pause > prefix.lifetime else unused, prefix.lifetime)
    if entry.reached:
        return Suspect(
            "concurrent_write", None, "Another call was still writing the same prefix when this one started."
        )
    footprint = found.request.footprint
    last = footprint.position(entry.end - 1)
    if marker := next((marker for marker in markers if marker.position >= last), None):
        pairs = zip(footprint.blocks[last + 1 : marker.position + 1], footprint.blocks[last:], strict=False)
        distance, limit = sum(positions(*pair, found.rules) for pair in pairs), found.rules.lookback
        detail = f"The nearest marker is {distance} positions past the last entry, and searches only {limit}."
        return Suspect("lookback_exceeded", marker.where, detail, "", marker.position)
    if found.request.summarises:
        return Suspect("compaction", markers[-1].where, "The summariser stepped its marker back.")
    detail = "The last marker stands before the end of what was cached, so the rest could not be read."
    return _misplaced(markers[-1], detail, "short") if found.link.same_branch else None


def expired(found: Evidence, idle: float, lifetime: float) -> Suspect:
    if certainly_expires(found, idle):
        detail = f"Idle for {duration(idle)}; the entry's lifetime was {duration(lifetime)}."
    elif found.rules.best_effort:
        detail = (
            f"Probably expired: idle for {duration(idle)}, where entries usually last {duration(lifetime)}. "
            "This cache is best-effort, so elapsed time alone proves nothing."
        )
    else:
        detail = (
            f"Probably expired: idle for {duration(idle)}. Entries last {duration(lifetime)} unless asked otherwise."
        )
    return Suspect("ttl_expired", None, detail, "beyond" if idle > (found.rules.longest_lifetime or idle) else "")


def certainly_expires(found: Evidence, idle: float) -> bool:
    """Whether an entry is surely gone once its lifetime has passed. A span does not show which was asked for."""
    rules, lifetime_unknown = found.rules, found.call.seen and not found.shows("markers")
    return idle > (rules.longest_lifetime or idle) or not (rules.best_effort or lifetime_unknown)


def unwritten(found: Evidence) -> Suspect | None:
    """No entry ends where the shared prefix does."""
    rules, shared, markers, link = found.rules, found.lengths.shared, found.new.markers, found.link
    if not found.seen or not rules.caches:
        return None
    if rules.named_cache:
        detail = f"The `cachedContent` holds only the first {found.read:,} tokens, and all after them is paid in full."
        return Suspect("marker_misplaced", "cachedContent", detail, "named")
    if not found.shows("markers") and rules.needs_marker:
        detail = "Nothing was read or written, and this model caches only what a request asks it to."
        return Suspect("unknown", None, detail, "partial") if found.nothing_cached and shared >= BREAK_TOKENS else None
    marked = found.tokens_before(markers[-1].position + 1) if markers and found.nothing_cached else shared
    if min(shared, marked) < rules.minimum + rules.step * (not rules.needs_marker):
        return _below_minimum(found, shared, marked)
    if not rules.needs_marker or found.read >= (rules.maximum or shared):
        return None
    if not (markers and found.old.markers):
        return None if markers else _no_marker(found)
    footprint, last = found.request.footprint, markers[-1]
    if link.same_branch:
        detail = "The last marker stays put while the history grows, so everything after it is paid in full."
        return (
            _misplaced(last, detail, "short")
            if last.position < footprint.position(found.lengths.diverges - 1)
            else None
        )
    if any(mark.end == found.lengths.diverges for mark in footprint.marks(rules, True, None)):
        return None  # this call marks it, for the next
    if not found.lengths.usual and shared - found.lengths.readable < BREAK_TOKENS:
        return None  # two calls happened to pick the same example
    return _misplaced(last, "Calls share a long prefix, but no marker stands at its end.", "shared")


def _below_minimum(found: Evidence, shared: int, marked: int) -> Suspect | None:
    """Every short chat is, so speak up only if caching was asked for, or if a fixed prefix just falls short."""
    rules, markers = found.rules, found.new.markers
    asked = bool(markers) and not rules.best_effort and marked < rules.minimum
    near = (markers or not rules.needs_marker) and not found.link.same_branch and 2 * shared >= rules.minimum
    if not found.nothing_cached or not (asked or near or shared >= BREAK_TOKENS):
        return None
    prefix = marked if markers else shared
    detail = f"The prefix has about {prefix:,} tokens, and {found.call.model} caches nothing under {rules.minimum:,}."
    return Suspect("below_minimum", None, detail) if prefix < rules.minimum else None


def _no_marker(found: Evidence) -> Suspect:
    rules, foreign, idle = found.rules, found.new.foreign_marker, found.idle or 0
    detail = f"The request carries `{foreign}`, which this provider ignores." if foreign else "No marker was sent."
    if rules.maximum and found.lengths.shared > rules.maximum:
        detail += f" {found.call.model} caches at most {rules.maximum:,} tokens, so a marker saves only those."
    if rules.lifetime and rules.lifetime < idle <= (rules.longest_lifetime or 0):
        detail += f" Calls come {duration(idle)} apart, and a plain marker lasts only {duration(rules.lifetime)}."
        return Suspect("no_marker", None, detail, "slow")
    return Suspect("no_marker", None, detail)


def _misplaced(marker: Marker, detail: str, variant: str) -> Suspect:
    return Suspect("marker_misplaced", marker.where, detail, variant, marker.position)
