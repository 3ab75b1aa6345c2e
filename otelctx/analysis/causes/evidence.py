"""What the causes' tests look at, and what they return."""

from enum import IntEnum
from functools import cached_property
from itertools import accumulate

from msgspec import Struct

from otelctx.analysis.differences import edit_between
from otelctx.analysis.lineage import Link
from otelctx.analysis.request import Request, history_of, shared_prefix
from otelctx.records.call import TextEdit, Usage
from otelctx.records.exchange import SHOWN, Aspect
from otelctx.records.prompt import Block, Prompt
from otelctx.records.state import Branch, CallState

BREAK_TOKENS = 2_000  # a loss of this size is reported at once
ESTIMATE_FLOOR = 0.6  # sizes misjudge tokens by up to this much, so a read above this share of an estimate is complete


class Rank(IntEnum):
    """The lowest is blamed. Within a rank, the earliest in the prefix."""

    DECISIVE = 0  # there was nothing to read, whatever else changed
    CHANGE = 1  # a difference that voids the prefix from its position on
    CIRCUMSTANCE = 2
    DOUBTFUL = 3  # a difference that may or may not matter
    UNEXPLAINED = 4
    HARMLESS = 5  # usage shows that it is not to blame


class Suspect(Struct, frozen=True):
    rank: Rank
    where: str | None
    detail: str
    position: int = 0  # in the request's blocks
    variant: str = ""  # selects a more specific fix, and keeps problems apart
    edit: TextEdit | None = None
    certain: bool = False  # it cost something, even where its rank is doubtful


class Evidence:
    """A request beside its parent. Everything costly is worked out only if a test asks for it."""

    def __init__(
        self, request: Request, link: Link, usage: Usage, branch: Branch, last_on_route: CallState | None
    ) -> None:
        self.request, self.link, self.branch, self.last_on_route = request, link, branch, last_on_route
        self.usage, self.read = usage, usage.read or 0
        self.call, self.rules, self.parent = request.call, request.rules, link.parent
        # A span's content and a request's are fingerprinted differently, so the two cannot be compared.
        alike = (self.call.visible == "messages") == (link.parent.visible == "messages")
        self.seen = request.head != 0 and link.parent.head != 0 and alike  # both requests
        now, then = self.call.started, branch.updated if link.kind == "rewinds" else link.parent.started
        self.idle = None if now is None or then is None else now - then  # from start to start, as providers count it

    def shows(self, aspect: Aspect) -> bool:
        """Whether it is known of both requests."""
        return self.seen and self.call.shows(aspect) and aspect in SHOWN[self.parent.visible]

    @property
    def markers_hidden(self) -> bool:
        """The cache depends on markers, and the requests were seen without theirs."""
        return self.rules.needs_marker and self.seen and not self.shows("markers")

    @property
    def new(self) -> Prompt:
        return self.request.prompt

    @property
    def old(self) -> Prompt:
        return self.parent.prompt

    @property
    def old_head_length(self) -> int:
        return len(self.old.tools) + len(self.old.system)

    @cached_property
    def old_history(self) -> list[Block]:
        return history_of(self.old)

    @cached_property
    def old_blocks(self) -> list[Block]:
        return [*self.old.tools, *self.old.system, *self.old_history]

    @cached_property
    def shared(self) -> int:
        """How many of the parent's blocks were meant to recur."""
        if self.link.partial:
            return shared_prefix(self.old_blocks, self.request.blocks)
        return self.old_head_length + (len(self.old_history) if self.link.diverges is None else self.link.diverges)

    @cached_property
    def unchanged(self) -> int:
        """How many did, from the start."""
        return (
            self.shared
            if self.parent.head == self.request.head
            else shared_prefix(self.old_blocks, self.request.blocks)
        )

    @property
    def common(self) -> int:
        """The position of the first block that differs."""
        return min(self.unchanged, self.shared)

    @property
    def common_characters(self) -> int:
        """How far into that block the two versions agree."""
        old, new = self.old_blocks[self.common : self.common + 1], self.request.blocks[self.common : self.common + 1]
        return edit.start if old and new and (edit := self.edit(old[0], new[0])) else 0

    @property
    def shared_tokens(self) -> int:
        """What was meant to recur, for a cache that can end inside a block."""
        return self.tokens_before(self.shared, self.common_characters if self.common == self.shared else 0)

    def edit(self, old: Block, new: Block) -> TextEdit | None:
        return edit_between(old, new, self.call)

    @cached_property
    def _offsets(self) -> list[int]:
        return list(accumulate((block.size for block in self.old_blocks), initial=0))

    def tokens_before(self, position: int, characters: int = 0) -> int:
        """An estimate of the tokens in the parent's first `position` blocks, and `characters` more."""
        size = self._offsets[min(position, len(self._offsets) - 1)] + characters
        old_size, new_size = self._offsets[-1], sum([block.size for block in self.request.blocks])
        # Scale by the request that has less besides, since tokens per character vary.
        if self.parent.sent and (old_size <= new_size or size > new_size or self.call.summed > 1):
            return round(size * self.parent.sent / max(old_size, 1))
        return round(size * self.usage.prompt / max(new_size, 1))

    def entry_before(self, position: int) -> int:
        """The tokens in the longest entry that the parent left within its first `position` blocks."""
        if not self.rules.needs_marker:
            return self.tokens_before(position)
        if self.markers_hidden:  # the only entry that is known is the one that the parent read
            read = self.parent.read or 0
            return read if read <= self.tokens_before(position) else 0
        marker = next((marker for marker in reversed(self.old.markers) if marker.position < position), None)
        if not marker or not self.parent.cached:
            return 0
        if marker is self.old.markers[-1] and self.parent.sent == self.parent.tokens:
            return self.parent.cached
        tokens = self.tokens_before(marker.position + 1)
        return tokens if tokens >= self.rules.minimum else 0
