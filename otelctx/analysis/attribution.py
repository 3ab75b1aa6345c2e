"""Stage 2: how much was lost, which suspect usage bears out, and what it cost."""

import re
from collections import OrderedDict

from msgspec import Struct
from msgspec.structs import replace

from otelctx.analysis import conditions
from otelctx.analysis.causes import CAUSES
from otelctx.analysis.evidence import Evidence, Rank, Suspect
from otelctx.analysis.memory import key
from otelctx.analysis.spans import span_of
from otelctx.records.call import Rates, Usage
from otelctx.records.findings import Break, Candidate
from otelctx.records.state import SmallLosses

BREAK_TOKENS = 2_000
BREAK_SHARE = 0.05
_NOISE = 32  # tokens of framing around the last block
_BEST_EFFORT_SLACK = 2_048
_ESTIMATE_FLOOR = 0.6  # a read above this share of an estimate shows that the estimate was high
_HOUR = 3_600
_PROBLEMS_TALLIED = 1_000


class Reusable(Struct, frozen=True, gc=False):
    tokens: int
    exact: bool  # from the provider's counts, rather than from sizes

    def lost(self, read: int) -> int:
        return max(0, self.tokens - read) if self.exact or read < _ESTIMATE_FLOOR * self.tokens else 0


class Loss(Struct, frozen=True, gc=False):
    """What attribution finds in one call."""

    idle: float | None = None
    reusable: int | None = None
    cache_break: Break | None = None
    drip: SmallLosses | None = None


def reusable(found: Evidence) -> Reusable | None:
    parent, link, rules = found.parent, found.link, found.rules
    if not rules.caches or parent.cached is None or parent.sent is None:
        return None
    if link.whole:
        best = Reusable(parent.cached, True)
    elif link.kind == "rewinds" and parent.cached:
        best = Reusable(min(found.tokens_before(found.shared), parent.cached), False)
    else:
        best = Reusable(found.entry_before(found.shared), False)
    if rules.named_cache:
        best = Reusable(parent.cached, True)
    elif found.seen and rules.needs_marker and best.lost(found.read) <= _NOISE:
        best = _repeated(found) or best
    elif (
        not rules.needs_marker and best.tokens < rules.minimum and (link.whole and found.usage.prompt >= rules.minimum)
    ):
        best = Reusable(0, True)  # it has only now grown large enough
    return best if best.tokens <= found.usage.prompt else replace(best, tokens=found.usage.prompt)


def _repeated(found: Evidence) -> Reusable | None:
    """The prefix that recurs but was never cached, for want of a marker or of size."""
    link, sent = found.link, found.parent.sent or 0
    if conditions.uncached(found):
        return Reusable(sent, True) if link.whole else Reusable(found.tokens_before(found.shared), False)
    if link.whole and sent - found.read > _NOISE and conditions.stops_short(found):
        unchanged = found.unchanged >= len(found.old_blocks)
        return Reusable(sent, True) if unchanged else Reusable(found.tokens_before(found.unchanged), False)
    if not link.whole and conditions.overshoots(found):
        at, new = found.unchanged if found.read else found.shared, found.request.blocks
        pair = at < min(len(found.old_blocks), len(new))
        span = span_of(found.old_blocks[at], new[at], found.text_of) if pair else None
        return Reusable(found.tokens_before(at, span.start if span else 0), False)
    return None


def rebuild_usd(tokens: int, usage: Usage, rates: Rates | None) -> float | None:
    """What `tokens` of this call cost above the read rate. The earliest unread tokens are the ones written."""
    if not rates:
        return None
    written = min(tokens, usage.write or 0)
    long = min(written, usage.write_long)
    paid = long * rates.write_long + (written - long) * rates.write + (tokens - written) * rates.input
    return max(0.0, paid - tokens * rates.read)


class Attributor:
    def __init__(self, excerpts: bool) -> None:
        self._excerpts = excerpts
        self._drips: OrderedDict[str, SmallLosses] = OrderedDict()

    def attribute(self, found: Evidence) -> Loss:
        if not (could := reusable(found)):
            return Loss(found.idle, None, None, found.parent.drip)
        broken, drip = self._blame(found, could) if found.read < could.tokens else (None, None)
        return Loss(found.idle, could.tokens, broken, drip or found.parent.drip)

    def _blame(self, found: Evidence, could: Reusable) -> tuple[Break | None, SmallLosses | None]:
        lost = could.lost(found.read)
        large = lost >= BREAK_TOKENS and lost > BREAK_SHARE * could.tokens
        if not large and (lost <= max(found.rules.step, _NOISE) or (found.read and not could.exact)):
            return None, None
        suspects = [
            (name, _weighed(name, suspect, found, could))
            for name, cause in CAUSES.items()
            for suspect in cause.test(found)
        ]
        suspects.sort(key=lambda pair: (pair[1].rank, pair[1].position))
        name, blamed = suspects[0]
        if _excused(name, blamed, found, lost):
            return None, None
        summarises = found.request.asks_for_summary or found.call.origin.compacting
        if name == "marker_misplaced" and summarises:
            name, blamed = "compaction", Suspect(Rank.DECISIVE, blamed.where, "The summariser stepped its marker back.")
        others = [Candidate(other, s.where, s.detail) for other, s in suspects[1:] if s.rank != Rank.UNEXPLAINED]
        broken = self._break(name, blamed, found, could, tuple(others))
        if large:
            return broken, None
        if not _adds_up(name, blamed, found, could):
            return None, None
        return self._add_up(broken, found.parent.drip)

    def _break(
        self, name: str, blamed: Suspect, found: Evidence, could: Reusable, also: tuple[Candidate, ...]
    ) -> Break:
        cause, lost = CAUSES[name], could.lost(found.read)
        fix = cause.fixes.get(blamed.variant, cause.fix)
        if blamed.variant in ("", "set", "shared") and name in found.rules.hints and found.seen:
            fix = f"{fix} {found.rules.hints[name]}"
        # A fault in the tools or the history moves along with them, and is still one problem.
        place = (
            blamed.where if name in ("system_changed", "params_changed") else re.sub(r"\[.*", "", blamed.where or "")
        )
        variant = blamed.variant if name in ("history_changed", "marker_misplaced") else ""
        return Break(
            problem=f"{key(found.call.origin.agent, name, place, variant):016x}",
            cause=name,
            expected=cause.expected,
            where=blamed.where,
            detail=blamed.detail,
            fix=fix,
            reusable_tokens=could.tokens,
            lost_tokens=lost,
            lost_usd=rebuild_usd(lost, found.usage, found.call.rates),
            also=also,
            position=max(0, blamed.position) if blamed.where and found.seen else None,
            excerpt=blamed.span.excerpt() if blamed.span and self._excerpts else None,
        )

    def _add_up(self, small: Break, inherited: SmallLosses | None) -> tuple[Break | None, SmallLosses]:
        """`inherited` comes with the parent, which may have been seen by another process."""
        known = (self._drips.pop(small.problem, None), inherited, SmallLosses(small.problem))
        before = max((drip for drip in known if drip and drip.problem == small.problem), key=lambda drip: drip.calls)
        drip = SmallLosses(
            small.problem, before.calls + 1, before.tokens + small.lost_tokens, before.usd + (small.lost_usd or 0)
        )
        self._drips[small.problem] = drip
        if len(self._drips) > _PROBLEMS_TALLIED:
            self._drips.popitem(last=False)
        if drip.calls < 2 or drip.tokens < BREAK_TOKENS:
            return None, drip
        if before.calls < 2 or before.tokens < BREAK_TOKENS:
            detail = f"{small.detail} Small losses over {drip.calls} calls add up to {drip.tokens:,} tokens."
            small = replace(small, detail=detail, earlier_tokens=before.tokens, earlier_usd=before.usd)
        return small, drip


def _weighed(name: str, suspect: Suspect, found: Evidence, could: Reusable) -> Suspect:
    """Demote a change that the read went past, or that cannot account for the loss."""
    # No cache crosses models, and neither expiry nor a server's edit has a place that the read could pass.
    exempt = name in ("model_changed", "ttl_expired") or (name == "context_edit" and not suspect.variant)
    if not found.seen or exempt or suspect.rank not in (Rank.CHANGE, Rank.DOUBTFUL):
        return suspect
    in_history = name in ("history_changed", "marker_misplaced", "context_edit")
    content = in_history or (name in ("tools_changed", "system_changed") and suspect.rank == Rank.CHANGE)
    position = max(0, suspect.position) + (found.old_head_length - found.request.head_length if in_history else 0)
    if content and found.rules.needs_marker and found.old.markers and position > found.old.markers[-1].position:
        return replace(suspect, rank=Rank.HARMLESS)
    if _read_past(found, position + content):
        if not _read_past(found, found.old_head_length):
            # Another conversation may have cached the new head. The history is lost all the same.
            return replace(suspect, position=found.request.head_length)
        # Changed content always voids what follows, so the read came from an older entry: two versions take turns.
        return replace(suspect, rank=Rank.DOUBTFUL if content or name == "route_changed" else Rank.HARMLESS)
    if in_history:
        explained = could.tokens - found.entry_before(position)
        if could.lost(found.read) - explained >= max(explained, BREAK_TOKENS):
            return replace(suspect, rank=Rank.HARMLESS)
    return suspect


def _read_past(found: Evidence, position: int) -> bool:
    # Sizes are estimates, and providers add text of their own.
    return found.read > found.tokens_before(position) * 1.25 + 600


def _excused(name: str, blamed: Suspect, found: Evidence, lost: int) -> bool:
    """Losses that are nobody's fault, or that the evidence is too thin to call losses."""
    rules, link, idle = found.rules, found.link, found.idle
    # A cache without markers sells no lifetime: it may keep an entry for a day, but no setting makes it.
    on_offer = (rules.needs_marker and rules.longest_lifetime) or _HOUR
    if link.kind == "shares_head" and idle is not None and idle > on_offer:
        return True  # a cold start
    if blamed.variant == "passing" and found.read >= 0.9 * found.tokens_before(blamed.position) - rules.step:
        return True  # what was not read was not sent again either
    if blamed.rank < Rank.DOUBTFUL:
        return link.kind == "rewinds" and blamed.rank == Rank.CIRCUMSTANCE
    if link.kind == "rewinds" or not (rules.known or found.parent.warm):
        return True
    if blamed.rank == Rank.UNEXPLAINED and not link.whole and idle is None:
        return True
    return rules.best_effort and lost <= max(rules.step, _BEST_EFFORT_SLACK)


def _adds_up(name: str, blamed: Suspect, found: Evidence, could: Reusable) -> bool:
    if name == "below_minimum":
        # Every short chat passes through here. Speak up if caching was asked for, or a fixed prefix just falls short.
        asked = bool(found.new.markers) and not found.rules.best_effort
        automatic = bool(found.new.markers) or not found.rules.needs_marker
        return asked or (automatic and found.link.kind == "shares_head" and 2 * could.tokens >= found.rules.minimum)
    cacheable = could.tokens >= found.rules.minimum and (found.rules.known or found.parent.warm)
    return cacheable and blamed.rank < Rank.DOUBTFUL and not CAUSES[name].expected
