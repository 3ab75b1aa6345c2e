"""What fixing a problem would save, and what else must change for the fix to pay."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import product
from typing import NamedTuple

from msgspec import Struct

from otelctx.analysis.advice import fixes
from otelctx.analysis.advice.changes import Change, Replay, lifetimes, marker_moved_back
from otelctx.analysis.advice.fixes import Fix, Steps
from otelctx.analysis.causes import CAUSES
from otelctx.analysis.replay import UNEXPLAINED, Step
from otelctx.records.findings import Break
from otelctx.text import counted, dollars

ENOUGH = 0.5  # of what a problem wasted; if its fix alone saves less, further steps are tried
NEARLY = 0.9  # of the best saving, for a plan with fewer steps to be preferred

# Causes whose fix cannot be replayed, and why.
_UNKNOWABLE = {
    "model_changed": "it depends on which model is kept",
    "below_minimum": "it depends on what is added to the prefix, or which model is chosen",
    "unknown": "the cause is not known",
}
# Edits to the history that also change its length, so that undoing them does too.
_RESIZING = ("slid", "thinking", "image", "live", "edited", "passing", "restored")


class Saving(Struct, frozen=True):
    """An estimate. It is below zero where the fix would raise the bill, and None where it is not known."""

    usd: float | None
    tokens: int | None  # that would be read, and no longer paid for in full
    basis: str  # how it was worked out, or why it could not be
    steps: tuple[str, ...] = ()  # that it needs besides the problem's own fix, or that say which fix is meant
    sampled: bool = False  # scaled up from the problem's latest breaks

    @property
    def summary(self) -> str:
        if self.tokens is None:
            return f"unknown: {self.basis}"
        if self.usd is None:
            return f"about {counted(self.tokens, 'token')} (price unknown), {self.basis}"
        if self.usd <= 0:
            return f"nothing: the fix would cost about {dollars(-self.usd)} more, {self.basis}"
        return f"about {dollars(self.usd)}, {self.basis}"


class Plan(NamedTuple):
    """How to fix one problem in one replay."""

    fix: Fix  # with all its steps
    steps: tuple[str, ...]
    cost: float  # saved
    tokens: int
    lost_tokens: int  # by the problem, in the calls replayed
    assumption: str


def plan(replay: Replay, problem: str) -> Plan | str:
    """The fewest steps that make the problem's fix pay, or else why its saving is not known."""
    broken = [(step, broke) for step in replay.steps if (broke := step.call.cache_break) and broke.problem == problem]
    variants = Counter[str]()
    for _, broke in broken:
        variants[broke.variant] += broke.lost_tokens + broke.earlier_tokens
    cause, ((variant, _),) = broken[0][1].cause, variants.most_common(1)
    if cause in _UNKNOWABLE:
        return _UNKNOWABLE[cause]
    longer = _longer_lifetimes(replay.steps, [step for step, _ in broken])
    if cause == "ttl_expired" and not longer:
        return "no lifetime on offer would have bridged these pauses"
    if cause != "ttl_expired" and any(step.call.seen and not step.call.layout for step, _ in broken):
        return "an earlier version of otelctx stored these calls"

    own = _own_fix(replay.steps, cause, variant, broken)
    needs_lifetime = longer and (cause == "ttl_expired" or variant == "slow")
    wasted = sum(replay.miss_cost(step, broke.lost_tokens + broke.earlier_tokens) for step, broke in broken)
    choices: list[tuple[Change, ...]] = [(change,) for change in longer] if needs_lifetime else [()]

    @cache
    def saved(steps: tuple[Change, ...], fixed: bool = True) -> float:
        return replay.saved(fixes.applied(replay.steps, [own] * fixed + [step.fix for step in steps]))[0]

    def gain(steps: tuple[Change, ...]) -> float:
        """A step earns no credit for what it would save without this problem's fix."""
        others = steps[:-1] if needs_lifetime else steps
        return saved(steps) - (max(saved(others, False), 0) if others else 0)

    if max(map(gain, choices)) < ENOUGH * wasted:
        hidden = tuple(_hidden_faults(replay.steps, cause, [step for step, _ in broken]))
        markers = [(), *((change,) for change in _marker_changes(replay.steps, cause))]
        lasting = choices if needs_lifetime else [(), *((change,) for change in longer)]
        choices = [(*a, *b, *c) for a, b, c in product(dict.fromkeys([(), hidden]), markers, lasting)]
    best = max(map(gain, choices))
    good = [steps for steps in choices if gain(steps) >= NEARLY * best > 0]
    chosen = min(good or choices, key=lambda steps: (len(steps), -gain(steps)))
    whole = partial(fixes.applied, fixes=[own, *(step.fix for step in chosen)])
    grows = cause == "history_changed" and variant in _RESIZING
    assumption = f", with a history that may grow to {fixes.GROWTH} times its length" if grows else ""
    cost, tokens = replay.saved(whole(replay.steps))
    return Plan(whole, tuple(f"{step.title}." for step in chosen), cost, tokens, variants.total(), assumption)


def _longer_lifetimes(steps: Steps, broken: Steps) -> list[Change]:
    terms = steps[-1].call.terms
    if all((step.call.idle or 0) > (terms.longest_lifetime or 0) for step in broken):
        return []
    # The last choice mixes the two, which is no step up for a history that has the long one already.
    history_is_long = any(step.call.lifetime == terms.longest_lifetime for step in steps)
    return lifetimes(steps)[1 : 2 if history_is_long else None]


def _own_fix(steps: Steps, cause: str, variant: str, broken: Sequence[tuple[Step, Break]]) -> Fix:
    blamed = {step.id for step, _ in broken}
    # The same fault also shows on calls that missed for another reason first.
    calls = blamed | {step.id for step in steps if (broke := step.call.cache_break) and broke.cause != cause}
    parts: list[Fix] = [partial(fixes.unblocked, cause=cause, calls=calls)]
    # A loss too small to be a break belongs to the problem if such losses led up to it, or if it follows one of its
    # breaks: where two versions take turns, every other call reads an older entry.
    added_up = any(broke.earlier_tokens for _, broke in broken)
    small = {s.id for s in steps if s.call.ledger and s.call.ledger.lost and (added_up or s.parent in blamed)}
    parts.append(partial(fixes.unblocked, cause=UNEXPLAINED, calls=small))
    if cause == "history_changed" and variant in _RESIZING:
        parts.append(partial(fixes.appended, calls={s.id for s in steps if s.id in calls and cause in s.barriers}))
    elif cause == "marker_misplaced" and variant == "passing":
        parts.append(partial(fixes.marked_before_passing, calls=blamed))
    elif variant in ("shared", "static_behind"):
        parts.append(fixes.marked_where_shared)
    elif cause == "no_marker" or variant in ("short", "never", "frozen", "flattened"):
        parts.append(fixes.marked_to_the_end)
    return partial(fixes.applied, fixes=parts)


def _hidden_faults(steps: Steps, cause: str, broken: Sequence[Step]) -> Iterator[Change]:
    """Other changes on the same calls, which would stop the read once this one is gone."""
    every = {step.id for step in steps}
    for other in dict.fromkeys(name for step in broken for name in step.barriers if name != cause):
        title = f"Also fix this, on the same calls: {CAUSES[other].title.lower()}. {CAUSES[other].fix.rstrip('.')}"
        yield Change(title, partial(fixes.unblocked, cause=other, calls=every))


def _marker_changes(steps: Steps, cause: str) -> Iterator[Change]:
    if not steps[0].automatic and all(step.call.layout for step in steps):
        yield marker_moved_back(steps)
        if cause != "no_marker":
            yield Change("Put a cache marker on the last block of the newest message", fixes.marked_to_the_end)
