"""What a step does for each call, by which its saving is shared among tenants, days and the like."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otelctx.analysis.latency import Delay, Wait, wait
from otelctx.analysis.plan.replay import Billed
from otelctx.records.stored import StoredCall


class Gain(NamedTuple):
    """Any of these may be below zero: one call pays to write what others go on to read."""

    call: StoredCall
    cost: float
    read: int  # tokens that no longer go uncached
    unwritten: int


def gains(before: Sequence[Billed], after: Sequence[Billed]) -> Iterator[Gain]:
    """Of the calls whose bill changes."""
    for old, new in zip(before, after, strict=True):
        read = (old.prompt - old.read) - (new.prompt - new.read)
        unwritten = max(old.stored - old.read, 0) - max(new.stored - new.read, 0)
        if (cost := old.cost - new.cost) or read or unwritten:
            yield Gain(old.call, cost, read, unwritten)


def waiting(some: Sequence[Gain], delay: Delay) -> Wait | None:
    """What they spare. For each call, that is on those that read more."""
    return wait([(it.call.model, it.call.route, it.read, it.read > 0) for it in some], delay)


def tokens(some: Sequence[Gain]) -> int:
    """Those that are read, or are no longer written."""
    return max(sum([it.read for it in some]), sum([it.unwritten for it in some]), 0)
