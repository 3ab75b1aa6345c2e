"""What analysis must remember to follow a conversation. The store keeps it and hands it back unread.

These records outlive releases in users' stores, so a new field needs a default.
"""

from msgspec import Struct, field

from otelctx.records.call import Reply
from otelctx.records.events import Alert, Compaction
from otelctx.records.prompt import Prompt


class SmallLosses(Struct, frozen=True, array_like=True, gc=False):
    """One problem's small losses so far."""

    problem: str
    calls: int = 0
    tokens: int = 0
    usd: float = 0.0


class CallState(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One answered call, as its successors need it."""

    id: str  # `Analysed.id`
    branch: str = field(name="thread")
    keys: tuple[int, ...] = ()  # a look-up by any of these finds it; each fits in 63 bits
    prompt: Prompt = Prompt()  # with the history that the server holds filled in
    head: int = 0  # a digest of the tools and system prompt; 0 if the request was not seen
    held: bool = False  # some of `prompt` was filled in
    reply: Reply = Reply()

    agent: str = ""
    conversation: str | None = None  # a real id only
    parent: str | None = None
    turn: int = 0  # calls before it in its thread
    opening: int = 0  # history blocks in the first call of its thread
    digests: str | None = None  # the thread whose history it carries as flat text, as summarisers do

    model: str = ""
    family: str = ""
    route: str = ""
    line: int | None = None
    started: float | None = None
    duration: float | None = None
    first_byte: float | None = None
    cost_usd: float | None = None

    sent: int | None = None  # the request's own tokens
    tokens: int | None = None  # the context after any server-side passes
    cached: int | None = None  # what it left in the cache
    lifetime: int | None = None
    warm: bool = False  # this server has been seen to cache
    cleared_tokens: int = 0
    drip: SmallLosses | None = None

    sizes: dict[str, int] = {}  # the history's characters, by part
    unseen: int = 0  # tokens that no request showed
    changing: tuple[str, ...] = ()  # system blocks that have changed
    summary: tuple[int, ...] = ()  # digests of the blocks that a compaction put in


class CompactionSample(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One summary compaction, as thrash detection needs it."""

    id: str
    turn: int
    spent: float  # the thread's dollars just before it
    pre: int | None = None
    post: int | None = None
    fillers: dict[str, int] = {}  # tokens by what put them there


class Clearing(Struct, frozen=True, array_like=True):
    """The latest context edit."""

    turn: int
    payback: float  # the calls it takes to earn its rebuild back
    unpaid: int  # edits in a row before it that never did


class Branch(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The running state of one strand of history. A later record replaces an earlier one with the same id."""

    id: str
    conversation: str = ""
    agent: str = ""
    version: int = 0
    updated: float | None = None
    calls: int = 0
    usd: float | None = None

    tokens: int | None = None
    growth: float = 0.0  # tokens a call, lately
    crossed: tuple[str, ...] = ()
    parts: dict[str, int] = {}
    parts_after: dict[str, int] = {}  # just after the latest compaction

    pending: Compaction | None = None  # announced, and waiting for the call that shows its effect
    clearing: Clearing | None = None
    sheds: tuple[CompactionSample, ...] = ()
    failures: int = 0
    refusals: int = 0
    troubled: int = 0  # the turn of the latest compaction or failure
    alert: Alert | None = None
