"""One agent's calls to one model, ready to replay, and the changes of setting that problems and advice both try."""

from functools import partial
from typing import NamedTuple

from otelctx.analysis.advice import fixes
from otelctx.analysis.advice.fixes import Fix, Steps
from otelctx.analysis.replay import NOMINAL, Step, bill, steps_of
from otelctx.records.stored import Traffic
from otelctx.text import counted


class Change(NamedTuple):
    title: str  # what to do
    fix: Fix


class Idea(NamedTuple):
    """A change that an adviser proposes. It becomes advice if a replay shows that it pays."""

    change: Change
    detail: str  # what was seen
    assumption: str
    overlaps: str = ""  # the cause of a problem whose waste the saving would count again
    names: tuple[str, ...] = ()  # all of those that `detail` lists in part


class Replay:
    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.steps = steps_of(traffic.calls)
        self.bill = bill(self.steps)
        self.priced = any(call.rates for call in traffic.calls)

    def saved(self, changed: Steps) -> tuple[float, int]:
        """The fall in cost, and the tokens that are no longer sent, paid in full or written, whichever are most."""
        old, new = self.bill, bill(changed)
        return old.cost - new.cost, max(old.prompt - new.prompt, old.unread - new.unread, old.written - new.written, 0)

    def miss_cost(self, step: Step, tokens: int) -> float:
        rates = step.call.rates if self.priced else NOMINAL
        return tokens * ((rates.input if step.automatic else rates.write) - rates.read) if rates else 0


def lifetimes(steps: Steps) -> list[Change]:
    """Every choice on offer, the shortest first."""
    terms = steps[-1].call.terms
    short, long = terms.lifetime, terms.longest_lifetime
    # A cache that takes no markers sells no lifetime.
    if not (terms.needs_marker and short and long and short < long):
        return []
    choices = {f"Cache for {span(short)}": (short, short), f"Cache for {span(long)}": (long, long)}
    if any(step.head for step in steps):
        choices[f"Cache the tools and system prompt for {span(long)}, and the history for {span(short)}"] = long, short
    return [Change(title, partial(fixes.with_lifetimes, head=a, history=b)) for title, (a, b) in choices.items()]


def effective(changes: list[Change], steps: Steps) -> list[Change]:
    """Those that would alter a marker, and so are not in place already."""
    return [it for it in changes if any(new.marks != old.marks for new, old in zip(it.fix(steps), steps, strict=True))]


def marker_moved_back(steps: Steps) -> Change:
    title = "Move the last cache marker back to the end of what calls share"
    if steps[-1].call.terms.implicit_marker:
        title = "Use explicit cache mode, with the last breakpoint at the end of what calls share"
    return Change(title, fixes.marked_where_shared)


def span(seconds: int) -> str:
    if seconds == 3600:
        return "an hour"
    return counted(seconds // 60, "minute") if seconds % 3600 else counted(seconds // 3600, "hour")
