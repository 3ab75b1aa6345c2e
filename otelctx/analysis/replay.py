"""What stored calls would have cost had they been sent another way.

Each call becomes a `Step`: a length, the start of it that its parent sent too, and the places that it asks to cache.
`bill` plays the steps through a prefix cache. A fix is a function from steps to steps, and saves the difference
between two bills, so new writes and expiry are always counted. With a head of 5,000 tokens cached for an hour, and a
history cached for five minutes:

    time    prompt    shared    barrier              reads    writes
    0:00     6,000         0                             0     6,000
    0:01     7,000     6,000                         6,000     1,000
    0:13     8,000     7,000                         5,000     3,000    the history has expired
    0:14     9,000     8,000    system_changed: 0        0     9,000    without the barrier, it would read 8,000

The model knows nothing of replicas, gateways or calls that were not stored. Where a call really read less than the
model says, it gets a barrier, and where it read more, a floor. So the steps as they are reproduce the real reads.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from otelctx.analysis.causes.evidence import ESTIMATE_FLOOR
from otelctx.analysis.reusable import FRAMING
from otelctx.records.call import Rates, Usage
from otelctx.records.stored import Layout, StoredCall

UNEXPLAINED = ""  # in place of a cause, for a barrier that no break accounts for
# The usual ratios, by which changes to a model with no price are ranked. They are never shown as dollars.
NOMINAL = Rates(input=1, read=0.1, write=1.25, write_long=2, output=5)
_NOT_SEEN = Layout(0, 0, 0, 1, (), 0)
# The changes that a break may list without blaming them, each of which would have stopped the read somewhere.
CHANGES = ("route_changed", "tools_changed", "system_changed", "params_changed", "history_changed")


class Mark(NamedTuple):
    tokens: int
    lifetime: float


class Step(Struct, frozen=True, gc=False):
    """One call. Its numbers are tokens from the start of the prompt."""

    call: StoredCall
    id: str
    parent: str | None
    time: float
    prompt: int
    tools: int  # where they end
    head: int  # where the system prompt ends
    shared: int  # what the parent sent too, or was meant to
    marks: tuple[Mark, ...]
    automatic: bool  # the cache needs no marker, bills no write, and reads any part of an entry
    barriers: dict[str, int] = {}  # by cause, the furthest that it lets the call read
    floor: int = 0  # read from an entry that the model does not know
    output: int = 0  # only for a call that a fix adds


class Charges(NamedTuple):
    cost: float  # in dollars, if the model has a price
    prompt: int
    unread: int
    written: int


class _Entry(Struct, gc=False):
    """A cached prefix. Calls that send the same prefix hold the same object, so one keeps it warm for all."""

    tokens: int
    expires: float


def bill(steps: Sequence[Step]) -> Charges:
    cost, prompt, unread, written = 0.0, 0, 0, 0
    priced = any(step.call.rates for step in steps)
    for step, modelled in _reads(steps):
        read, stored, stored_long, terms = max(modelled, step.floor), 0, 0, step.call.terms
        for tokens, lifetime in () if step.automatic else step.marks:
            if tokens > read and tokens >= terms.minimum:
                stored = tokens - read
                stored_long = stored if lifetime > (terms.lifetime or inf) else stored_long
        if rates := step.call.rates if priced else NOMINAL:
            cost += read * rates.read + (stored - stored_long) * rates.write + stored_long * rates.write_long
            cost += (step.prompt - read - stored) * rates.input + step.output * rates.output
        prompt, unread, written = prompt + step.prompt, unread + step.prompt - read, written + stored
    return Charges(cost, prompt, unread, written)


def _reads(steps: Iterable[Step]) -> Iterator[tuple[Step, int]]:
    left: dict[str | None, list[_Entry]] = {}  # by call, the entries at its marks, shortest first
    for step in steps:
        terms, reach = step.call.terms, min((step.shared, *step.barriers.values()))
        intact, read = [], 0
        for entry in left.get(step.parent, ()):
            if entry.tokens <= reach + FRAMING:
                intact.append(entry)
                read = entry.tokens if step.time < entry.expires else read
            elif step.automatic and step.time < entry.expires:
                read = reach
        read = min(read, step.marks[-1].tokens) if step.marks else 0
        if step.automatic:
            read -= read % (terms.step or 1)
        left[step.id] = [_renewed(intact, mark, step.time) for mark in step.marks if mark.tokens >= terms.minimum]
        yield step, read if read >= terms.minimum else 0


def _renewed(intact: list[_Entry], mark: Mark, time: float) -> _Entry:
    for entry in intact:
        if abs(entry.tokens - mark.tokens) <= FRAMING:
            entry.tokens, entry.expires = mark.tokens, time + mark.lifetime
            return entry
    return _Entry(mark.tokens, time + mark.lifetime)


def steps_of(calls: Sequence[StoredCall]) -> list[Step]:
    """One agent's calls to one model, oldest first, as they were sent."""
    automatic = not any(call.terms.needs_marker or (call.usage and call.usage.write) for call in calls)
    # One scale for all heads gives equal heads equal lengths. The call that has least besides tells it best.
    sized = [(call.layout, call.context.tokens) for call in calls if call.layout and call.layout.size and call.context]
    layout, tokens = max(sized, key=lambda pair: pair[0].head / pair[0].size, default=(_NOT_SEEN, 0))
    steps: dict[str | None, Step] = {}
    for call in calls:
        if call.usage:
            steps[call.id] = _step(call, call.usage, steps.get(call.parent), tokens / layout.size, automatic)
    return [_calibrated(step, read, steps.get(step.parent)) for step, read in _reads(steps.values())]


def _step(call: StoredCall, usage: Usage, parent: Step | None, scale: float, automatic: bool) -> Step:
    prompt, layout = call.context.tokens if call.context else usage.prompt, call.layout or _NOT_SEEN
    head = min(round(layout.head * scale), prompt)
    step = Step(
        call=call,
        id=call.id,
        parent=parent.id if parent else None,
        time=call.started or 0,
        prompt=prompt,
        tools=min(round(layout.tools * scale), head),
        head=head,
        shared=_shared(call, parent) if parent else 0,
        marks=(),
        automatic=automatic,
        barriers=_barriers(call, usage, parent) if parent else {},
    )
    lifetime = call.lifetime or inf
    if automatic:
        return replace(step, marks=(Mark(head, lifetime), Mark(prompt, lifetime)))
    places = [round(at * scale) if at <= layout.head else tokens_at(step, at) for at in layout.markers]
    marks = [Mark(at, marker.lifetime or lifetime) for at, marker in zip(places, call.markers, strict=False)]
    # The usage tells exactly where the last marker is, even for a request that was not seen.
    cached = min((usage.read or 0) + (usage.write or 0), prompt)
    if cached and (usage.write is not None or not marks):
        marks = [*(mark for mark in marks[:-1] if mark.tokens < cached), Mark(cached, lifetime)]
    elif usage.write == 0:  # whatever was asked for, nothing was cached
        marks = []
    return replace(step, marks=tuple(marks))


def tokens_at(step: Step, characters: int) -> int:
    """An estimate of the tokens before a place in the history."""
    layout = step.call.layout or _NOT_SEEN
    return step.head + (step.prompt - step.head) * (characters - layout.head) // max(layout.size - layout.head, 1)


def _shared(call: StoredCall, parent: Step) -> int:
    broke, ledger, reusable = call.cache_break, call.ledger, call.reusable_tokens or 0
    if call.link == "side_call" or (broke and broke.variant == "static_behind"):
        return reusable
    if call.link == "continues":
        return parent.prompt
    repeated = ledger.read + ledger.unavoidable + ledger.deliberate + ledger.lost if ledger else reusable
    return max(min(repeated, parent.prompt), parent.head)


def _barriers(call: StoredCall, usage: Usage, parent: Step) -> dict[str, int]:
    if not (broke := call.cache_break):
        return {}
    ahead_of = {"system_changed": parent.tools} | dict.fromkeys(
        ("history_changed", "compaction", "context_edit"), 0 if call.link == "side_call" else parent.head
    )
    # A change to a deferred tool or a billing block is listed too, though it leaves the prefix as it was.
    harmless = ("tools_changed", "system_changed") if call.head == parent.call.head else ()
    causes = [other.cause for other in broke.also if other.cause in CHANGES and other.cause not in harmless]
    if broke.cause != "ttl_expired":  # which the replay works out for itself
        causes.append(broke.cause)
    return {cause: max(ahead_of.get(cause, 0), usage.read or 0) for cause in causes}


def _calibrated(step: Step, modelled: int, parent: Step | None) -> Step:
    usage, broke = step.call.usage, step.call.cache_break
    read = min((usage and usage.read) or 0, step.prompt)
    # The length of a head is an estimate, so a read that is only somewhat shorter is no miss.
    missed = read < (ESTIMATE_FLOOR * modelled if modelled <= step.head + FRAMING else modelled - FRAMING)
    if missed:
        # Where two versions take turns, the call after a change reads an older entry, and loses too little to break.
        changed = next((cause for cause in (parent.barriers if parent else ()) if cause in CHANGES), UNEXPLAINED)
        step = replace(step, barriers=step.barriers | {broke.cause if broke else changed: read})
    return replace(step, floor=read) if missed or read > modelled else step
