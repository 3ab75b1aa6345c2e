"""One model call, with nothing left in it that is particular to a provider."""

from typing import Literal

from msgspec import Struct

from otelctx.records.exchange import SHOWN, Aspect, Origin, Visibility
from otelctx.records.logs import Event
from otelctx.records.outline import Field
from otelctx.records.prompt import Block, Prompt


class Usage(Struct, frozen=True, array_like=True, gc=False):
    prompt: int  # includes reads and writes
    read: int | None = None
    write: int | None = None
    output: int | None = None
    write_long: int = 0  # the part of `write` stored for the long lifetime

    @property
    def uncached(self) -> int:
        return self.prompt - (self.read or 0) - (self.write or 0)

    def cost(self, rates: "Rates") -> float:
        read, write, long = self.read or 0, self.write or 0, self.write_long
        if read + write > self.prompt or long > write:  # some gateways report the same tokens as both
            read = min(read, self.prompt)
            write = min(write, self.prompt - read)
            long = min(long, write)
        return (
            (self.prompt - read - write) * rates.input
            + read * rates.read
            + (write - long) * rates.write
            + long * rates.write_long
            + (self.output or 0) * rates.output
        )


class Rates(Struct, frozen=True, array_like=True, gc=False):
    """Dollars per token, at one call's tier."""

    input: float
    read: float
    write: float
    write_long: float
    output: float


# The first tier that a changed parameter voids. One that is not listed is blamed only if nothing else explains a miss.
Tier = Literal["tools", "system", "messages"]


class Rules(Struct, frozen=True):
    """How one model's cache behaves on one host. The defaults assume as little as possible."""

    caches: bool = True
    known: bool = False  # False: the server may have no cache at all
    direct: bool = False  # the call goes straight to the model's own host, with no gateway between
    needs_marker: bool = False
    marker: str = ""  # the field that marks a prefix, such as `cache_control`
    implicit_marker: bool = False  # the provider marks the newest message, unless the request tells it not to
    named_cache: bool = False  # the request names a stored prefix, and only that is sure to be read
    best_effort: bool = True  # entries may vanish early, or outlive their lifetime
    minimum: int = 0  # tokens
    maximum: int | None = None  # tokens that one entry can hold
    step: int = 128  # a healthy read may fall this far short
    lifetime: int | None = None  # seconds, unless a marker says otherwise
    longest_lifetime: int | None = None  # the longest on offer
    lookback: int | None = None  # positions that a marker searches, itself included
    positions: Literal["blocks", "runs", "turns"] = "blocks"  # "runs": adjacent tool calls or results count once
    tools_first: bool = False  # False: a chat template may put them after the system prompt
    keeps_thinking: bool = True
    strips_billing: bool = False
    voids: dict[str, Tier] = {}
    window: int | None = None
    max_output: int = 20_000
    hints: dict[str, str] = {}  # by cause: how to apply its fix on this provider


class Reply(Struct, frozen=True, omit_defaults=True, gc=False):
    """What the model answered, as fingerprints."""

    size: int = 0
    digest: int = 0
    marks: tuple[int, ...] = ()  # recognise the reply when a later prompt quotes it
    tool_calls: tuple[Block, ...] = ()
    truncated: bool = False  # cut off at the output limit
    unfinished: bool = False  # it broke off with no stop reason, as when the client gives up on a stream


class OverflowSize(Struct, frozen=True, gc=False):
    """The tokens that an overflow error states. Where `prompt` fits the `window`, it is `output` that does not."""

    window: int | None = None
    prompt: int | None = None
    output: int | None = None  # reserved for the reply, where the error counts that against the window


Looks = Field | Literal["whitespace", "a reordering"]


class TextEdit(Struct, frozen=True, array_like=True, gc=False):
    """Characters `start` to `old_end` of one block became `start` to `new_end` of another."""

    old: int  # the blocks' digests
    new: int
    start: int
    old_end: int
    new_end: int
    looks: Looks | None = None
    excerpt: tuple[str, str] | None = None  # before and after, only with the `excerpts` setting


class ServerEdit(Struct, frozen=True, gc=False):
    """What the provider did to the context, or was asked to do."""

    compaction: Literal["done", "failed"] | None = None
    pre_tokens: int | None = None  # at least; a server does not report the size of the context that it compacted
    post_tokens: int | None = None
    cost_usd: float | None = None  # of the compaction pass alone
    cleared_tokens: int = 0  # in all; a server reports the same edit again on later calls
    asked_to_compact: bool = False  # the request is for a compaction and nothing else
    may_clear: bool = False  # the request lets the server drop content without saying so
    dropped_thinking: str | None = None  # the path of the first such block


class Call(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    origin: Origin = Origin()
    provider: str  # a `gen_ai.provider.name`
    model: str  # as requested
    family: str = ""  # the same for every spelling of one model
    route: str = ""  # host, and where known a workspace's label and the upstream
    key_id: int = 0  # of the key that its fingerprints were made with; 0 if it has none
    response_id: str | None = None
    local_id: bool = False  # `response_id` is not the provider's, which the agent's log leaves out
    status: int | None = 200
    overflow: bool = False  # refused as too long for the window
    overflow_size: OverflowSize | None = None
    started: float | None = None
    duration: float | None = None
    first_byte: float | None = None

    prompt: Prompt = Prompt()
    tier: str = ""  # the service tier, such as "batch", where it is not the standard one
    max_tokens: int | None = None  # the request's limit on output
    agent_window: int | None = None  # the window that the agent works to, where its request or log says
    agent_compacts_at: int | None = None  # in tokens, where that follows from its window by a rule of its own
    events: tuple[Event, ...] = ()  # what the agent's log shows since the previous call
    edits: tuple[TextEdit, ...] = ()  # from earlier versions of its blocks, where this process has seen them
    quotes: dict[int, tuple[int, ...]] = {}  # by the digest of each block that is new here, the marks of its clauses
    visible: Visibility = "request"
    previous_id: str | None = None  # `prompt` goes on from this response, whose history the server holds
    server_conversation: str | None = None  # likewise, from the latest call with this id
    inherits_head: bool = False  # the server holds the tools and system prompt too
    reply: Reply = Reply()

    usage: Usage | None = None  # as billed
    passes: tuple[Usage, ...] = ()  # each sampling pass, where the server ran several and lists them
    summed: int = 1  # how many passes `usage` may add up, where it does not list them
    cost_usd: float | None = None
    rates: Rates | None = None
    rules: Rules = Rules()
    server_reason: str | None = None
    server_missed_tokens: int | None = None
    edit: ServerEdit = ServerEdit()

    @property
    def answered(self) -> bool:
        return self.status is not None and self.status < 300 and not self.overflow

    @property
    def seen(self) -> bool:
        """Whether the request's content is known."""
        return self.visible != "usage"

    def shows(self, aspect: Aspect) -> bool:
        return aspect in SHOWN[self.visible]
