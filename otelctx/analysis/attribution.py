"""How much a call lost, which cause the usage bears out, and what it cost.

Say the parent left 30,000 tokens in the cache, and this call read 4,000 of them. Then 26,000 were lost, and each test
in `causes` offers its suspects:

    suspect                          at token    weighed against the read
    a tool's description changed        1,000    the read went past it, so it is doubtful
    the system prompt changed           4,100    blamed: the earliest change that the read stopped at
    an old message changed             20,000    listed under `also`

Had the entry certainly expired, that would be blamed instead, since nothing could have been read. Had there been no
loss, no change would have been reported at all.
"""

import re
from collections import OrderedDict
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from otelctx.analysis.causes import CAUSES, server
from otelctx.analysis.causes.evidence import BREAK_TOKENS, Evidence, Rank, Suspect
from otelctx.analysis.causes.triggers import TRIGGERS, trigger
from otelctx.analysis.memory import hex_key
from otelctx.analysis.reusable import FRAMING, Reusable, rebuild_usd, repeated, reusable
from otelctx.records.findings import Break, Candidate
from otelctx.records.state import SmallLosses

BREAK_SHARE = 0.05
_BEST_EFFORT_SLACK = 2_048  # tokens; such caches often read this far short with nothing wrong
_COLD_AFTER = 3_600  # seconds, where no lifetime can be chosen
_PROBLEMS_TALLIED = 1_000
# Places are estimated from characters, and providers add text of their own, such as their instructions for tool use.
_PLACE_ERROR, _PROVIDERS_TEXT = 1.25, 600
_STOPPED_AT = 0.9  # of the estimated tokens before a place, for a read to have reached it
_IN_HISTORY = ("history_changed", "marker_misplaced", "context_edit")
_SHIPPED = ("model_changed", "tools_changed", "system_changed", "params_changed", "markers_changed", "history_changed")

Part = Literal["new", "unavoidable", "deliberate", "lost", "unjudged"]
Blame = tuple[str, Suspect]  # a cause, and what points to it


class Loss(Struct, frozen=True, gc=False):
    """What attribution finds in one call."""

    idle: float | None = None
    reusable: int | None = None
    repeated: int | None = None  # tokens that the parent sent too; None if the two could not be compared
    missed: int = 0  # reusable tokens that were not read
    part: Part = "unavoidable"  # of the ledger, for `missed`
    usd: float | None = 0.0  # what `missed` cost beyond reading it
    cache_break: Break | None = None
    small_losses: SmallLosses | None = None
    trigger: str | None = None


class Attributor:
    def __init__(self) -> None:
        self._small: OrderedDict[str, SmallLosses] = OrderedDict()

    def attribute(self, found: Evidence) -> Loss:
        loss = Loss(
            found.idle, repeated=repeated(found), small_losses=found.parent.small_losses, trigger=trigger(found)
        )
        if not (could := reusable(found)):
            return loss
        missed = could.lost(found.read)
        # An estimate of what was sent before may be high, so it goes no further than what the usage bears out.
        estimated = not could.exact and (found.read or found.link.hidden)
        sent_before = min(could.tokens, found.read + missed) if estimated else loss.repeated
        loss = replace(loss, reusable=could.tokens, missed=missed, repeated=sent_before)
        large = missed >= BREAK_TOKENS and missed > BREAK_SHARE * could.tokens
        if not large and (missed <= max(found.rules.step, FRAMING) or (found.read and not could.exact)):
            return loss

        (name, blamed), *others = _ranked(found, could)
        if excuse := _excuse(name, blamed, found, could, large):
            return replace(loss, part=excuse)
        if name == "ttl_expired" and (alive := _change_in_live_part(found, others)):
            others, ((name, blamed), could) = [(name, blamed), *others], alive
        name, blamed = _deliberate(name, blamed, found)
        part: Part = "deliberate" if CAUSES[name].expected else "lost"
        loss = replace(loss, part=part, usd=_usd(missed, found))
        if blamed.rank >= Rank.DOUBTFUL and not blamed.certain and _within_slack(found, missed):
            return loss
        broken = _break(name, blamed, found, could, [pair for pair in others if pair[1] is not blamed])
        if large:
            return replace(loss, cache_break=broken)
        if part == "deliberate" or (blamed.rank >= Rank.DOUBTFUL and not blamed.certain):
            return loss
        reported, small_losses = self._add_up(broken, found.parent.small_losses)
        return replace(loss, cache_break=reported, small_losses=small_losses)

    def _add_up(self, small: Break, inherited: SmallLosses | None) -> tuple[Break | None, SmallLosses]:
        """Small losses become a break once they repeat and add up to one.

        `inherited` comes with the parent, which may have been seen by another process.
        """
        known = (self._small.pop(small.problem, None), inherited, SmallLosses(small.problem))
        before = max((each for each in known if each and each.problem == small.problem), key=lambda each: each.calls)
        total = SmallLosses(
            small.problem, before.calls + 1, before.tokens + small.lost_tokens, before.usd + (small.lost_usd or 0)
        )
        self._small[small.problem] = total
        if len(self._small) > _PROBLEMS_TALLIED:
            self._small.popitem(last=False)
        if total.calls < 2 or total.tokens < BREAK_TOKENS:
            return None, total
        if before.calls < 2 or before.tokens < BREAK_TOKENS:
            detail = f"{small.detail} Small losses over {total.calls} calls add up to {total.tokens:,} tokens."
            small = replace(small, detail=detail, earlier_tokens=before.tokens, earlier_usd=before.usd)
        return small, total


def _ranked(found: Evidence, could: Reusable) -> list[Blame]:
    """Every suspect, the one to blame first."""
    tests = {"history_changed": CAUSES["history_changed"]} if found.link.kind == "side_call" and found.seen else CAUSES
    shown = [(name, cause) for name, cause in tests.items() if not cause.needs or found.shows(cause.needs)]
    pairs = [(name, _weighed(name, each, found, could)) for name, cause in shown for each in cause.test(found)]
    if verdict := server.verdict(found):
        pairs.append(verdict)
    return sorted(pairs, key=lambda pair: (pair[1].rank, pair[1].position))


def _weighed(name: str, suspect: Suspect, found: Evidence, could: Reusable) -> Suspect:
    """Demote a change that the read went past, or that cannot account for the loss."""
    # No cache crosses models, and neither expiry nor a server's edit has a place that the read could pass.
    exempt = name in ("model_changed", "ttl_expired") or (name == "context_edit" and not suspect.variant)
    if not found.seen or exempt or suspect.rank not in (Rank.CHANGE, Rank.DOUBTFUL):
        return suspect
    if found.link.partial and not found.link.hidden and name in ("tools_changed", "system_changed"):
        return replace(suspect, rank=Rank.HARMLESS)
    in_history = name in _IN_HISTORY
    content = in_history or (name in ("tools_changed", "system_changed") and suspect.rank == Rank.CHANGE)
    position = max(0, suspect.position) + (found.old_head_length - found.request.head_length if in_history else 0)
    past_markers = found.rules.needs_marker and found.old.markers and position > found.old.markers[-1].position
    if content and past_markers and not found.link.hidden:
        return replace(suspect, rank=Rank.HARMLESS)
    if _read_past(found, position + content):
        if not _read_past(found, found.old_head_length):
            # Another conversation may have cached the new head. The history is lost all the same.
            return replace(suspect, position=found.request.head_length)
        # Changed content always voids what follows, so the read came from an older entry: two versions take turns.
        rank = Rank.DOUBTFUL if content or name == "route_changed" else Rank.HARMLESS
        return replace(suspect, rank=rank, certain=content)
    if in_history and not found.link.hidden:
        # A change near the end does not explain a miss that reaches back to the start.
        explained = could.tokens - found.entry_before(position)
        if could.lost(found.read) - explained >= max(explained, BREAK_TOKENS):
            return replace(suspect, rank=Rank.HARMLESS)
    return suspect


def _read_past(found: Evidence, position: int) -> bool:
    return found.read > found.tokens_before(position) * _PLACE_ERROR + _PROVIDERS_TEXT


def _excuse(name: str, blamed: Suspect, found: Evidence, could: Reusable, large: bool) -> Part | None:
    """Where a miss goes in the ledger if it is nobody's fault, or if the evidence is too thin to call it a loss."""
    rules, link, idle = found.rules, found.link, found.idle
    # A cache without markers sells no lifetime: it may keep an entry for a day, but no setting makes it.
    longest = (rules.needs_marker and rules.longest_lifetime) or _COLD_AFTER
    if idle is not None and idle > longest and (not link.same_branch or name == "no_marker"):
        return "unavoidable"  # a cold start
    if blamed.variant == "passing" and found.read >= _STOPPED_AT * found.tokens_before(blamed.position) - rules.step:
        return "new"  # what was not read was not sent again either
    if link.kind == "rewinds" and blamed.rank >= Rank.CIRCUMSTANCE:
        return "unavoidable"  # the entry that it goes back to may be long gone
    if blamed.rank == Rank.UNEXPLAINED and not link.whole and idle is None:
        return "unjudged"  # with no times, this may be a cold start
    if large:
        return None
    if name == "below_minimum":
        # Every short chat passes through here. Speak up if caching was asked for, or a fixed prefix just falls short.
        asked = bool(found.new.markers) and not rules.best_effort
        automatic = bool(found.new.markers) or not rules.needs_marker
        near = automatic and link.kind == "shares_head" and 2 * could.tokens >= rules.minimum
        return None if asked or near else "unavoidable"
    return None if could.tokens >= rules.minimum and (rules.known or found.parent.warm) else "unavoidable"


def _within_slack(found: Evidence, missed: int) -> bool:
    return found.rules.best_effort and missed <= max(found.rules.step, _BEST_EFFORT_SLACK)


def _change_in_live_part(found: Evidence, others: list[Blame]) -> tuple[Blame, Reusable] | None:
    """Under two lifetimes, the head's entry may outlive the history's. A change is to blame for missing that one."""
    live = [marker.position for marker in found.old.markers if marker.lifetime >= (found.idle or 0)]
    could = Reusable(found.entry_before(live[-1] + 1) if live else 0, exact=False)
    if could.lost(found.read) < BREAK_TOKENS:
        return None
    changes = (pair for pair in others if pair[1].rank == Rank.CHANGE and pair[1].position <= live[-1])
    return next(((pair, could) for pair in changes), None)


def _deliberate(name: str, blamed: Suspect, found: Evidence) -> Blame:
    """Some changes are made on purpose."""
    if name == "marker_misplaced" and found.request.summarises:
        return "compaction", Suspect(Rank.DECISIVE, blamed.where, "The summariser stepped its marker back.")
    before, now = found.parent.release, found.call.origin.release
    if name in _SHIPPED and found.seen and before and now and before != now:
        detail = f"{CAUSES[name].title} between releases {before} and {now}. {blamed.detail}"
        return "deploy", replace(blamed, detail=detail, variant="")
    return name, blamed


def _usd(tokens: int, found: Evidence) -> float | None:
    usd, rates = rebuild_usd(tokens, found.usage, found.call.rates), found.call.rates
    if usd and rates and found.link.kind == "side_call":  # with the fix, it would read all the history, not just some
        return max(0.0, usd - max(0, (found.parent.cached or 0) - tokens) * rates.read)
    return usd


def _break(name: str, blamed: Suspect, found: Evidence, could: Reusable, others: list[Blame]) -> Break:
    cause, lost, variant = CAUSES[name], could.lost(found.read), blamed.variant
    toolless = name == "tools_changed" and found.seen and not found.new.tools and found.link.same_branch
    if toolless or (name in ("tools_changed", "system_changed") and found.request.summarises):
        variant = "summariser"
    fix = cause.fixes.get(variant, cause.fix)
    if variant in cause.hinted and name in found.rules.hints and found.seen:
        fix = f"{fix} {found.rules.hints[name]}"
    if variant == "never" and not found.new.markers and "no_marker" in found.rules.hints:
        fix = f"{found.rules.hints['no_marker']} {fix}"
    if variant in ("replicas", "routing") and "routing" in found.rules.hints:
        fix = f"{fix} {found.rules.hints['routing']}"
    # A fault in the tools or the history moves along with them, and is still one problem.
    place = blamed.where if name in ("system_changed", "params_changed") else re.sub(r"\[.*", "", blamed.where or "")
    by_server, lead = variant == "verdict", None
    if not found.seen and (by_server or name == "unknown"):
        # The user can act only on what came before it, so that is the problem.
        lead = trigger(found)
        place, fix = lead or "", TRIGGERS[lead].fix if lead else CAUSES["unknown"].fix
    return Break(
        problem=hex_key(found.call.origin.agent, name, place, cause.same_fault.get(variant, variant)),
        cause=name,
        variant=variant,
        expected=cause.expected,
        where=blamed.where,
        detail=blamed.detail,
        fix=fix,
        reusable_tokens=could.tokens,
        lost_tokens=lost,
        lost_usd=_usd(lost, found),
        also=tuple(Candidate(other, it.where, it.detail) for other, it in others if it.rank != Rank.UNEXPLAINED),
        position=max(0, blamed.position) if blamed.where and found.seen else None,
        excerpt=blamed.edit.excerpt if blamed.edit else None,
        trigger=lead,
        by_server=by_server,
    )
