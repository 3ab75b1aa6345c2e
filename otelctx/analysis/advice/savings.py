"""What fixing a problem would save, and what else must change for the fix to pay."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import product
from typing import NamedTuple

from msgspec import Struct

from otelctx.analysis.advice import fixes
from otelctx.analysis.advice.changes import Change, Replay, effective, lifetimes, marker_moved_back
from otelctx.analysis.advice.fixes import Fix, Steps
from otelctx.analysis.causes import CAUSES
from otelctx.analysis.replay import CHANGES, UNEXPLAINED, Step
from otelctx.records.findings import Break
from otelctx.text import counted, dollars

ENOUGH = 0.5  # of what a problem wasted; if its fix alone saves less, further steps are tried
NEGLIGIBLE = 0.05  # of what it wasted; a further step must save more than this to be named

Changes = tuple[Change, ...]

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
    if (cause := broken[0][1].cause) in _UNKNOWABLE:
        return _UNKNOWABLE[cause]
    if not (broken := [(step, broke) for step, broke in broken if step.parent]):
        return "the calls that it should have read from are not among those replayed"
    variants = Counter[str]()
    for _, broke in broken:
        variants[broke.variant] += broke.total_tokens
    ((variant, _),) = variants.most_common(1)
    longer = _longer_lifetimes(replay.steps, [step for step, _ in broken])
    if cause == "ttl_expired" and not longer:
        return "no lifetime on offer would have bridged these pauses"
    if cause != "ttl_expired" and any(step.call.seen and not step.call.layout for step, _ in broken):
        return "an earlier version of otelctx stored these calls"

    own = _own_fix(replay.steps, cause, variant, broken)
    wasted = sum(replay.miss_cost(step, broke.total_tokens) for step, broke in broken)
    lasting: list[Changes] = [(change,) for change in longer]
    # For these, a longer lifetime is the fix itself, and what remains is to choose one.
    simple: list[Changes] = lasting if lasting and (cause == "ttl_expired" or variant == "slow") else [()]
    hidden = tuple(_hidden_faults(replay.steps, cause, [step for step, _ in broken]))
    markers = [(), *((change,) for change in _marker_changes(replay.steps, cause))]
    further = [(*a, *b) for a, b in product(dict.fromkeys([(), hidden]), markers)]
    chosen = _fewest_steps(replay, own, wasted, simple, further, lasting)
    whole = partial(fixes.applied, fixes=[own, *(step.fix for step in chosen)])
    assumption = ", with a history that may double before it is cut back" if _resizes(cause, variant) else ""
    cost, tokens = replay.saved(whole(replay.steps))
    return Plan(whole, tuple(f"{step.title}." for step in chosen), cost, tokens, variants.total(), assumption)


def _fewest_steps(
    replay: Replay, own: Fix, wasted: float, simple: list[Changes], further: list[Changes], lasting: list[Changes]
) -> Changes:
    """One of the `simple` plans if that saves enough. Otherwise `further` changes are tried, with each lifetime."""

    @cache
    def changed(changes: Changes, fixed: bool) -> Steps:
        if changes:
            return changes[-1].fix(changed(changes[:-1], fixed))
        return own(replay.steps) if fixed else replay.steps

    @cache
    def saved(changes: Changes, fixed: bool) -> float:
        return replay.saved(changed(changes, fixed))[0]

    def gain(changes: Changes) -> float:
        """A step earns no credit for what it would save without this problem's fix."""
        others = tuple(change for change in changes if (change,) not in simple)
        return saved(changes, True) - (max(saved(others, False), 0) if others else 0)

    choices = simple
    if max(map(gain, simple)) < ENOUGH * wasted:
        choices = [(*a, *b) for a, b in product(further, dict.fromkeys(simple + lasting))]
    best = max(map(gain, choices))
    good = [changes for changes in choices if gain(changes) >= best - NEGLIGIBLE * wasted]
    return min(good, key=lambda changes: (len(changes), -gain(changes)))


def _longer_lifetimes(steps: Steps, broken: Steps) -> list[Change]:
    terms = steps[-1].call.terms
    if all((step.call.idle or 0) > (terms.longest_lifetime or 0) for step in broken):
        return []
    # The last choice mixes the two, which is no step up for a history that has the long one already.
    history_is_long = any(step.call.lifetime == terms.longest_lifetime for step in steps)
    longer = lifetimes(steps)[1 : 2 if history_is_long else None]
    return effective(longer, steps) if any(step.marks for step in steps) else longer


def _resizes(cause: str, variant: str) -> bool:
    return cause == "context_edit" or (cause == "history_changed" and variant in _RESIZING)


def _own_fix(steps: Steps, cause: str, variant: str, broken: Sequence[tuple[Step, Break]]) -> Fix:
    blamed = {step.id for step, _ in broken}
    # The same fault also shows on calls that missed for another reason first, or by too little to be a break.
    calls = blamed | {step.id for step in steps if not step.call.cache_break or step.call.cache_break.cause != cause}
    parts: list[Fix] = [partial(fixes.unblocked, cause=cause, calls=calls)]
    # A small loss has no cause on record, so it is taken to go with a change that does.
    if cause in CHANGES or any(broke.earlier_tokens for _, broke in broken):
        small = {step.id for step in steps if step.call.ledger and step.call.ledger.lost}
        parts.append(partial(fixes.unblocked, cause=UNEXPLAINED, calls=small))
    if _resizes(cause, variant):
        parts.append(partial(fixes.appended, calls={s.id for s in steps if s.id in calls and cause in s.barriers}))
    elif cause == "marker_misplaced" and variant == "passing":
        parts.append(partial(fixes.marked_before_passing, calls=blamed))
    elif variant in ("shared", "static_behind"):
        parts.append(fixes.marked_where_shared)
    elif variant == "flattened":
        parts.append(partial(fixes.continued, calls=blamed))
    elif cause == "no_marker" or variant in ("short", "never", "frozen"):
        parts.append(fixes.marked_to_the_end)
    return partial(fixes.applied, fixes=parts)


def _hidden_faults(steps: Steps, cause: str, broken: Sequence[Step]) -> Iterator[Change]:
    """Other changes on the same calls, which would stop the read once this one is gone."""
    every = {step.id for step in steps}
    for other in dict.fromkeys(name for step in broken for name in step.barriers if name != cause):
        title = f"Also fix this, on the same calls: {CAUSES[other].title.lower()}. {CAUSES[other].fix.rstrip('.')}"
        yield Change(title, partial(fixes.unblocked, cause=other, calls=every))


def _marker_changes(steps: Steps, cause: str) -> list[Change]:
    if steps[0].automatic or not all(step.call.layout for step in steps):
        return []
    if cause == "no_marker":  # whose own fix marks the newest message
        return [marker_moved_back(steps)]
    to_the_end = Change("Put a cache marker on the last block of the newest message", fixes.marked_to_the_end)
    return effective([marker_moved_back(steps), to_the_end], steps)
