"""The parts of OpenCode's sessions that otelctx reads, in the shape that version 1's `opencode export` prints."""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

from otelctx.sources.logged import ABSENT, Count

Milliseconds = Annotated[float, Meta(gt=2**35, lt=2**45)]  # from 1971 on, so that seconds are refused
ABORTED, OVERFLOW = "MessageAbortedError", "ContextOverflowError"


class Location(Struct, gc=False):
    directory: str | None = None


class SessionInfo(Struct, gc=False):
    id: str
    parent_id: str | None = field(default=None, name="parentID")  # of a subagent
    directory: str | None = None
    version: str | None = None
    location: Location | None = None  # in an export of version 2


class MessageTime(Struct, gc=False):
    created: Milliseconds
    completed: Milliseconds | None = None


class CacheTokens(Struct, frozen=True, gc=False):
    read: Count = 0
    write: Count = 0


class MessageTokens(Struct, frozen=True, gc=False):
    input: Count = 0  # excludes `cache`
    output: Count = 0  # excludes `reasoning`, unless `total` shows otherwise
    reasoning: Count = 0
    cache: CacheTokens = CacheTokens()
    total: Count | None = None


class MessageError(Struct, gc=False):
    name: str = ""


class MessageInfo(Struct, gc=False):
    role: str
    time: MessageTime
    id: str = ""  # the database keeps it in a column
    provider: str = field(default="", name="providerID")
    model: str = field(default="", name="modelID")
    mode: str | None = None  # "build", "plan" or another of its agents
    variant: str | None = None  # the effort
    tokens: MessageTokens = MessageTokens()
    cost: Annotated[float, Meta(ge=0, lt=10**5)] | None = None
    summary: Any = None  # true if the reply is a compaction's summary
    error: MessageError | None = None
    finish: Any = None  # why the model stopped
    done: bool = False  # in version 2, a summary is complete even if its usage was not kept


class ToolTime(Struct, gc=False):
    start: Milliseconds | None = None


class ToolState(Struct, gc=False):
    input: Raw = ABSENT
    output: Raw = ABSENT
    error: Raw = ABSENT
    time: ToolTime | None = None


class MessagePart(Struct, gc=False):
    type: str = ""
    text: Raw = ABSENT
    synthetic: bool | None = None  # OpenCode wrote it in the user's name
    mime: str | None = None
    tool: str = ""
    state: ToolState | None = None
    auto: bool | None = None  # of a compaction
    tail_start_id: str | None = None  # the first message that a compaction keeps


class SessionMessage(Struct, gc=False):
    info: MessageInfo
    parts: list[MessagePart] = []


class Export(Struct, gc=False):
    info: SessionInfo
    messages: list[Raw]
