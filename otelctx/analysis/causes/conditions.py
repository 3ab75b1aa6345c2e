"""Tests for what makes an unchanged prefix miss: markers, size, time and timing."""

from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from otelctx.analysis.causes.evidence import ESTIMATE_FLOOR, Evidence, Rank, Suspect
from otelctx.analysis.causes.history import difference, under_marker
from otelctx.analysis.request import size_of
from otelctx.analysis.wording import duration


def uncached(found: Evidence) -> bool:
    return found.seen and not found.read and not found.usage.write


def no_marker(found: Evidence) -> Iterator[Suspect]:
    if found.rules.needs_marker and uncached(found) and not found.new.markers:
        foreign = found.new.foreign_marker
        detail = f"The request carries `{foreign}`, which this provider ignores." if foreign else "No marker was sent."
        idle, lifetime = found.idle or 0, found.rules.lifetime
        slow = lifetime and idle > lifetime
        if lifetime and slow:
            detail += f" Calls come {duration(idle)} apart, and a plain marker lasts only {duration(lifetime)}."
        # Where the parent was cached, a marker alone would only pay to write a prefix that has also changed.
        rank = Rank.CIRCUMSTANCE if found.parent.cached else Rank.DECISIVE
        yield Suspect(rank, None, detail, -1, "slow" if slow else "")


def below_minimum(found: Evidence) -> Iterator[Suspect]:
    prefix, minimum = found.usage.prompt, found.rules.minimum
    if not found.link.whole and not found.rules.needs_marker:
        prefix = found.shared_tokens
    elif found.new.markers and found.tokens_before(found.shared) < minimum:
        prefix = marked_tokens(found)
    if uncached(found) and prefix < minimum and not found.link.hidden:
        detail = f"The prefix has about {prefix:,} tokens, and {found.call.model} caches nothing under {minimum:,}."
        yield Suspect(Rank.DECISIVE, None, detail, -2)


def marked_tokens(found: Evidence) -> int:
    blocks = found.request.blocks
    return found.usage.prompt * size_of(blocks[: found.new.markers[-1].position + 1]) // max(size_of(blocks), 1)


def stops_short(found: Evidence) -> bool:
    """The history grows, but the last marker stays where it was."""
    old, new = found.old.markers, found.new.markers
    grew = found.link.kind == "continues" and len(found.request.blocks) > len(found.old_blocks)
    if found.markers_hidden:
        return grew and not found.usage.write and found.read == found.parent.cached
    return bool(grew and old and new) and new[-1].position <= old[-1].position < found.unchanged - 1


def overshoots(found: Evidence) -> bool:
    """Calls share a prefix, but both mark only beyond it, or well short of its end."""
    last = max((marker.position for marker in found.old.markers if marker.position < found.shared), default=-1)
    fresh = any(last < marker.position < found.shared for marker in found.new.markers)
    return found.link.kind == "shares_head" and not found.link.whole and bool(found.new.markers) and not fresh


def steps_back(found: Evidence) -> bool:
    old, new = found.old.markers, found.new.markers
    return found.link.whole and bool(old and new) and new[-1].position < old[-1].position < found.unchanged


def marker_misplaced(found: Evidence) -> Iterator[Suspect]:
    if not (found.seen and found.rules.needs_marker and found.new.markers):
        return
    last, change = found.new.markers[-1], difference(found)
    if change and under_marker(found, change):
        yield replace(change, where=found.old.markers[-1].where, detail=f"The marker never recurs. {change.detail}")
    elif stops_short(found) and found.read >= (found.parent.cached or 0) - found.rules.step:
        detail = "The last marker stays put while the history grows, so everything after it is paid in full."
        yield Suspect(Rank.CIRCUMSTANCE, last.where, detail, last.position, "short")
    elif steps_back(found):
        detail = "The last marker stands before the end of what was cached, so the rest could not be read."
        yield Suspect(Rank.CIRCUMSTANCE, last.where, detail, last.position, "short")
    elif overshoots(found) and found.read >= ESTIMATE_FLOOR * found.entry_before(found.shared):
        detail = "Calls share a long prefix, but no marker stands at its end."
        yield Suspect(Rank.CIRCUMSTANCE, last.where, detail, last.position, "shared")


def lookback_exceeded(found: Evidence) -> Iterator[Suspect]:
    rules, old = found.rules, found.old.markers
    if not (found.seen and rules.lookback and old and found.link.whole and found.link.diverges is None):
        return
    entry = old[-1].position - found.old_head_length + found.request.head_length
    marker = next((marker for marker in found.new.markers if marker.position >= entry), None)
    if not marker:
        return
    kinds = [block.kind for block in found.request.blocks[entry + 1 : marker.position + 1]]
    if rules.positions == "runs":
        distance = sum(1 if kind in ("tool_call", "tool_result") else len(list(run)) for kind, run in groupby(kinds))
    elif rules.positions == "turns":
        distance = kinds.count("user") + sum(kind == "tool_result" for kind, _ in groupby(kinds))
    else:
        distance = len(kinds)
    if distance >= rules.lookback:
        detail = f"The nearest marker is {distance} positions past the last entry, and searches only {rules.lookback}."
        yield Suspect(Rank.CIRCUMSTANCE, marker.where, detail, marker.position)


def ttl_expired(found: Evidence) -> Iterator[Suspect]:
    idle, lifetime, rules = found.idle, found.parent.lifetime, found.rules
    if not found.link.whole and found.seen:
        shared = [marker.lifetime for marker in found.old.markers if marker.position < found.shared]
        lifetime = shared[-1] if shared else lifetime
    if idle is None or not lifetime or idle <= lifetime:
        return
    if found.markers_hidden and idle <= (rules.longest_lifetime or 0):
        detail = (
            f"Probably expired: idle for {duration(idle)}. Entries last {duration(lifetime)} unless asked otherwise."
        )
        yield Suspect(Rank.DOUBTFUL, None, detail, -3)
        return
    if not rules.best_effort:
        yield Suspect(Rank.DECISIVE, None, f"Idle for {duration(idle)}; the entry's lifetime was {duration(lifetime)}.")
        return
    detail = (
        f"Probably expired: idle for {duration(idle)}, where entries usually last {duration(lifetime)}. "
        "This cache is best-effort, so elapsed time alone proves nothing."
    )
    beyond_any = rules.longest_lifetime and idle > rules.longest_lifetime
    yield Suspect(Rank.DECISIVE, None, detail) if beyond_any else Suspect(Rank.DOUBTFUL, None, detail, -3)


def concurrent_write(found: Evidence) -> Iterator[Suspect]:
    parent, idle = found.parent, found.idle
    readable_after = parent.duration if parent.first_byte is None else parent.first_byte
    if found.seen and not found.link.direct and idle is not None and idle < (readable_after or 0):
        call = f"The call on line {parent.line}" if parent.line else f"Call {parent.id}"
        yield Suspect(Rank.CIRCUMSTANCE, None, f"{call} was still writing the same prefix when this one started.", -1)
