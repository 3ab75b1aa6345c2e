"""What the causes' tests look at, and what they return."""

from functools import cached_property

from msgspec import Struct

from otelctx.analysis.cache.lengths import Lengths
from otelctx.analysis.lineage.parents import Link
from otelctx.analysis.lineage.request import Request, history_of
from otelctx.records.call import Usage
from otelctx.records.exchange import SHOWN, Aspect
from otelctx.records.prompt import Block
from otelctx.records.state import Branch, CacheHabits, CallState

BREAK_TOKENS = 2_000  # a loss of this size is reported at once
FRAMING = 32  # tokens that providers put around the last block, and never cache


class Suspect(Struct, frozen=True):
    cause: str
    where: str | None
    detail: str
    variant: str = ""  # selects a more specific fix, and keeps problems apart
    position: int = 0  # the first block that it affects
    end: int | None = None  # the unit at which a change ends, if the index can have got past it by another version
    excerpt: tuple[str, str] | None = None
    lines: tuple[int, int] | None = None
    neighbours: tuple[int, ...] = ()  # for a region of a block, the chunks on either side, by which it is known again


class Evidence:
    """A call's lengths, and its request beside its parent's. The first call of its kind stands beside nothing."""

    def __init__(
        self, request: Request, link: Link | None, usage: Usage, lengths: Lengths, branch: Branch, habits: CacheHabits
    ) -> None:
        self.request, self.usage, self.lengths, self.branch, self.habits = request, usage, lengths, branch, habits
        self.link = link or Link(CallState(id="", branch="", family=request.call.family), "shares_head")
        self.call, self.rules, self.parent, self.read = request.call, request.rules, self.link.parent, lengths.read
        self.old, self.new = self.parent.prompt, request.prompt
        self.seen = request.comparable(self.parent)  # both requests
        now, then = self.call.started, branch.updated if self.link.kind == "rewinds" else self.parent.started
        self.idle = None if now is None or then is None else now - then  # from start to start, as providers count it

    def shows(self, aspect: Aspect) -> bool:
        """Whether it is known of both requests."""
        known = not self.parent.id or (self.seen and aspect in SHOWN[self.parent.visible])
        return known and self.call.shows(aspect)

    @property
    def nothing_cached(self) -> bool:
        return not (self.read or self.usage.write)

    @cached_property
    def old_history(self) -> list[Block]:
        return history_of(self.old)

    def tokens_before(self, position: int) -> int:
        """In this request's first `position` blocks."""
        return self.lengths.ruler(self.request.footprint.start(position)) if self.lengths.ruler else 0

    def tokens_in(self, characters: int) -> int:
        return round(characters * self.usage.prompt / max(sum(block.size for block in self.request.blocks), 1))
