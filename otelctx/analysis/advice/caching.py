"""Advice on what to cache, and for how long."""

from collections.abc import Iterator

from otelctx.analysis.advice import fixes
from otelctx.analysis.advice.changes import Change, Idea, Replay, lifetimes, marker_moved_back, span
from otelctx.analysis.replay import bill
from otelctx.text import counted, dollars

FEWEST_CALLS = 3  # for a pattern, rather than chance


def lifetime(replay: Replay) -> Iterator[Idea]:
    steps, choices = replay.steps, lifetimes(replay.steps)
    gaps = [step.call.idle for step in steps if step.marks and step.call.idle is not None]
    if not choices or len(gaps) < FEWEST_CALLS or not replay.priced:
        return
    short, long = steps[-1].call.terms.lifetime or 0, steps[-1].call.terms.longest_lifetime or 0
    seen = (
        f"{sum(short < gap <= long for gap in gaps):,} of {counted(len(gaps), 'gap')} between calls lasted "
        f"from {span(short)} to {span(long)}. Input cost about {dollars(replay.bill.cost)}."
    )
    for choice in choices:
        yield Idea(choice, seen, "The same calls at the same times.", overlaps="ttl_expired")


def unread_writes(replay: Replay) -> Iterator[Idea]:
    """Nothing is missed, so there is no break, but each write costs more than plain input."""
    steps = replay.steps
    if not all(step.call.layout for step in steps):
        return
    # Writes that compactions throw away call for fewer compactions, not for less caching.
    if any(step.call.link == "compacts" for step in steps):
        return
    drop = "Use explicit cache mode, with no breakpoint" if steps[-1].call.terms.implicit_marker else "Drop the markers"
    for change in marker_moved_back(steps), Change(f"{drop}: this cache is not read enough to pay", fixes.unmarked):
        changed = change.fix(steps)
        calls = sum(new.marks[-1:] < old.marks[-1:] for new, old in zip(changed, steps, strict=True))
        if calls >= FEWEST_CALLS:
            tokens = (replay.bill.written - bill(changed).written) // calls
            seen = f"{counted(calls, 'call')} each paid extra to write about {tokens:,} tokens that were "
            seen += "seldom or never read."
            if steps[-1].call.terms.implicit_marker:
                seen += ' The provider marks the newest message unless `prompt_cache_options.mode` is "explicit".'
            yield Idea(change, seen, "Later calls repeat no more than these did.")
