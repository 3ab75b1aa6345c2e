"""What analysis must remember to follow a conversation. The store keeps it and hands it back unread.

These records outlive releases in users' stores, so a new field needs a default.
"""

from typing import NamedTuple

from msgspec import Struct, field

from otelctx.records.call import Reply
from otelctx.records.events import Alert, Compaction
from otelctx.records.exchange import Visibility
from otelctx.records.prompt import Prompt


class Trials(NamedTuple):
    calls: int = 0
    misses: int = 0


class Lesson(Struct, kw_only=True, omit_defaults=True):
    """What is learnt over many calls. It changes in place, and of two processes' copies the later version stands."""

    id: str
    version: int = 0


class CacheHabits(Lesson, kw_only=True, omit_defaults=True):
    """How one model's cache on one route has behaved."""

    block: int = 0  # the greatest common divisor of its reads; 0 until it has read
    unread: int = 0  # prompt tokens, in all
    latest: str = ""  # the branch that called it last
    trials: dict[str, Trials] = {}  # by circumstance


class AgentFaults(Lesson, kw_only=True, omit_defaults=True):
    """One agent's latest problems, by id."""

    tallies: dict[str, tuple[int, int, int]] = {}  # calls, tokens lost, and `CacheHabits.unread` at the first
    regions: dict[str, list[int]] = {}  # the chunks that have stood on either side of a region


class StaticText(Struct, frozen=True, array_like=True, gc=False):
    """A long text that calls keep sending, behind text that differs."""

    size: int  # characters
    chunk: int  # the digest of one of its chunks, by which the next call is seen to hold it too
    calls: int  # in a row


class CallState(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One answered call, as its successors need it."""

    id: str  # `Analysed.id`
    branch: str = field(name="thread")
    keys: tuple[int, ...] = ()  # a look-up by any of these finds it; each fits in 63 bits
    prompt: Prompt = Prompt()  # with the history that the server holds filled in
    head: int = 0  # a digest of the tools and system prompt; 0 if the request was not seen
    visible: Visibility = "request"  # where `head` is not 0
    history_on_server: bool = field(default=False, name="held")  # some of `prompt` was filled in
    outlined: bool = True  # not if it comes from a store of format 1 or 2
    reply: Reply = Reply()

    agent: str = ""
    release: str | None = None
    conversation: str | None = None  # a real id only
    parent: str | None = None
    turn: int = 0  # calls before it in its branch
    opening: int = 0  # history blocks in the first call of its branch
    source: str | None = field(default=None, name="digests")  # for a side call, the branch whose history it quotes
    static: StaticText | None = None

    model: str = ""
    family: str = ""
    key_id: int = 0
    route: str = ""
    tier: str = ""
    host: str | None = None
    line: int | None = None
    started: float | None = None
    duration: float | None = None
    first_byte: float | None = None
    cost_usd: float | None = None

    sent: int | None = None  # the request's own tokens
    tokens: int | None = None  # the context after any server-side passes
    cached: int | None = None  # what it left in the cache
    read: int | None = None
    lifetime: int | None = None
    warm: bool = False  # this server has been seen to cache
    cleared_tokens: int = 0
    compacted: bool = False  # the provider replaced its history with a summary, which the next call should send back

    sizes: dict[str, int] = {}  # the history's characters, by part
    unseen: int = 0  # tokens that no request showed
    changing: dict[str, int] = field(default_factory=dict, name="varying")  # characters, by system block
    summary: tuple[int, ...] = ()  # digests of the blocks that a compaction put in


class KeyUse(Struct, frozen=True, array_like=True, gc=False):
    """The key of a service's latest call."""

    key_id: int
    at: float
    other_at: float | None = None  # the time of its latest call under any other key

    @staticmethod
    def mark(service: str) -> str:
        """Its name among the store's cursors."""
        return f"key:{service}"


class CompactionSample(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One summary compaction, as thrash detection needs it."""

    id: str
    turn: int
    stride: int = 1  # `Branch.stride` at the time
    pre: int | None = None
    post: int | None = None
    fillers: dict[str, int] = {}  # tokens by what put them there
    swollen: bool = False  # its summary is large, and well above the last one
    needless: float = 0.0  # the share of its cost that a healthy run would not have paid
    usd: float = 0.0  # its cost, as far as that is known


class Repeats(NamedTuple):
    times: int = 0
    tokens: int = 0
    usd: float = 0.0


class Cycle(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What a branch has added to its context since it last compacted. `analysis.compaction.progress` explains it."""

    started: float | None = None
    calls_before: int = 0  # the branch's `all_calls` when it began
    turns: int = 0
    tokens: int = 0
    new_steps: int = 0
    repeats: dict[str, Repeats] = {}  # by "call:TOOL", "failing_call:TOOL", "message" or "continuation"


class Steps(Struct, frozen=True, omit_defaults=True, gc=False):
    """The tool calls and messages that a branch has seen, as four bytes each, oldest first."""

    latest: bytes = b""  # since the last one that was new
    held: bytes = b""  # in the context
    dropped: bytes = b""  # taken out by compactions
    after_edit: bool = False  # the last one was new, and looked like a change rather than a read


class Stall(Struct, frozen=True, array_like=True):
    """Cycles in a row that made no progress."""

    cycles: int
    repeats: dict[str, Repeats]  # in all of them
    last: Cycle


class Episode(Struct, frozen=True, array_like=True):
    """A run of compactions, failures or costly context edits."""

    started: float | None
    calls_before: int  # the branch's `all_calls` and `burnt_usd` when it began
    usd_before: float
    events: int = 0


class Clearing(Struct, frozen=True, array_like=True):
    """The latest context edit."""

    turn: int
    payback: float  # the calls it takes to earn its rebuild back
    unpaid: int  # edits in a row before it that never did


class Branch(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The running state of one line of history: a conversation, or a subagent within one."""

    id: str
    conversation: str = ""
    agent: str = ""
    version: int = 0
    updated: float | None = None
    calls: int = 0  # answered turns
    other_calls: int = 0  # side calls and refusals
    missed: int = 0  # turns that went to another host
    stride: int = 1  # the most turns that have passed between two calls seen here
    burnt_usd: float | None = field(default=None, name="usd")  # beyond a healthy run; an episode takes the difference

    tokens: int | None = None
    shortest: int | None = None  # the tokens in its shortest prompt, which is little more than its head
    window: int | None = None  # as in its `Lines`
    compacts_at: int | None = None  # the size at which it, or its agent, last compacted by itself
    growth: float = 0.0  # tokens a call, lately
    crossed: tuple[str, ...] = ()
    parts: dict[str, int] = {}
    parts_after: dict[str, int] = {}  # just after the latest compaction

    pending: Compaction | None = None  # announced, and waiting for the call that shows its effect
    clearing: Clearing | None = None
    summarisers: tuple[str, ...] = ()  # the calls whose replies its latest compactions used
    latest: Compaction | None = None  # to which what is fetched again is put down
    compacted_at: int | None = None  # the turn of its latest summary
    doubtful: Compaction | None = None  # a summary that is not used yet, and has failed if it is asked for again
    doubted: int = 0  # the turn of that summary
    summary_dropped: bool = False  # the provider's last summary was not sent back
    history_back: bool = False  # the history that its latest summary replaced has been sent again

    steps: Steps = Steps()
    cycle: Cycle = Cycle()
    stall: Stall | None = None
    samples: tuple[CompactionSample, ...] = field(default=(), name="sheds")
    failures: int = 0  # in a row, like `refusals` and `edits`
    quick_retries: int = 0  # those among `failures` that a client makes by itself, after an error that may pass
    failed_size: int = 0  # characters of history in the latest summariser that failed
    refusals: int = 0
    edits: int = 0
    failing_for: str = ""  # a key of `analysis.compaction.culprits.FAILURES`
    overloaded: str = ""  # the family of models that was last unable to serve it
    troubled: int = 0  # the turn of the latest compaction or failure
    episode: Episode | None = None
    alert: Alert | None = None

    @property
    def turns(self) -> int:
        return self.calls + self.missed

    @property
    def all_calls(self) -> int:
        return self.calls + self.other_calls
