"""What capture hands over."""

from collections.abc import Iterable
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from otelctx.records.logs import SessionLabel
from otelctx.records.tags import Tags

# Providers and gateways send calls with the same value to the same machine, and so to the same cache.
ROUTING_HEADERS = frozenset(
    {
        "conversation_id",  # Codex
        "session-id",
        "session_id",
        "x-affinity",  # Mistral
        "x-bf-session-id",  # Bifrost
        "x-grok-conv-id",  # xAI
        "x-litellm-session-id",
        "x-opencode-session",
        "x-session-affinity",  # Fireworks, Cloudflare
        "x-session-id",  # OpenRouter, and many gateways
    }
)
# The only headers that leave capture, in either direction. None of them holds a credential.
KEPT_HEADERS = ROUTING_HEADERS | frozenset(
    {
        "anthropic-beta",
        "anthropic-organization-id",
        "anthropic-workspace-id",
        "content-encoding",
        "content-type",
        "openai-organization",
        "x-amzn-requestid",
        "x-claude-code-session-id",
    }
)

# How much of a call its source shows. A cause is named only if the source shows the aspect that it rests on.
Visibility = Literal["request", "parsed", "messages", "usage"]
Aspect = Literal["content", "markers", "bytes"]
SHOWN: dict[Visibility, tuple[Aspect, ...]] = {
    "request": ("content", "markers", "bytes"),  # as it was sent
    "parsed": ("content", "markers"),  # the whole request, but not the order of its keys, as in some cassettes
    "messages": ("content",),  # as in a span, which may also leave out the tools and most parameters
    "usage": (),  # as in an agent's log; `Call.prompt` holds only the sizes of the messages since `previous_id`
}

# How a record reached otelctx.
Via = Literal[
    "hook",  # in the process that made the call
    "proxy",  # `otelctx run`
    "otlp",  # another program's spans or events, sent to the server as they happen
    "file",  # of requests or spans
    "log",  # a coding agent's own
]

Headers = Iterable[tuple[str | bytes, str | bytes]]

_KEPT: dict[str | bytes, str] = {spelling: name for name in KEPT_HEADERS for spelling in (name, name.encode())}


def bare(url: str) -> str:
    """Without the parts that can hold a credential."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def kept(headers: Headers) -> dict[str, str]:
    found: dict[str, str] = {}
    for spelling, value in headers:
        if name := _KEPT.get(spelling.lower()):
            text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
            found[name] = f"{found[name]}, {text}" if name in found else text
    return found


class Origin(Struct, frozen=True, omit_defaults=True):
    """Who made a call."""

    agent: str = "default"
    conversation: str | None = None  # a real id, never an inferred one
    thread: str | None = None  # the strand within it, where the source says (a transcript's subagent)
    run: str | None = None  # one invocation of an observed function, else one OS thread or task
    compacting: bool = False  # inside `otelctx.compaction()`
    call_site: str | None = None  # "file.py:12"
    framework: str | None = None  # the library or coding agent that built the request, such as "LangChain"
    line: int | None = None  # in a file, from 1
    span: tuple[int, int, int] | None = None  # the caller's trace id, span id and trace flags
    service: str | None = None  # OpenTelemetry's `service.name`
    host: str | None = None  # the machine that made the call
    release: str | None = None  # in an agent's log, the agent's version
    # A call is compared only with calls that have the same value, such as a hash of their cassette. `Reader` keys it.
    isolation: int = 0
    session: SessionLabel | None = None
    via: Via = "hook"
    tags: Tags = {}
    dropped_tags: Annotated[int, Meta(ge=0, le=2**32)] = 0  # for being past the limits

    @property
    def imported(self) -> bool:
        """It was read from a file, perhaps long after the call."""
        return self.via in ("file", "log")


class Exchange(Struct, frozen=True):
    """One HTTP attempt. Providers need the bodies decompressed, and the response as JSON or SSE text."""

    url: str  # no query string and no user info
    request: bytes
    response: bytes = b""
    status: int | None = None  # None: no response arrived
    request_headers: dict[str, str] = {}  # lower-case names from KEPT_HEADERS
    response_headers: dict[str, str] = {}
    started: float | None = None
    duration: float | None = None
    first_byte: float | None = None  # seconds until a streamed response's first chunk
    origin: Origin = Origin()
    visible: Visibility = "request"  # for "messages" and "usage", the bodies are retold in Anthropic's Messages format


class CompactionNote(Struct, frozen=True):
    """The agent's own word that it shed context: `otelctx.compaction()`, or a transcript's boundary record."""

    origin: Origin
    time: float | None
    kind: str = "summary"  # or "context_edit"
    failed: bool = False
    trigger: str | None = None
    duration: float | None = None
    previous_id: str | None = None  # the response id of the last call before it
    pre_tokens: int | None = None
    post_tokens: int | None = None
    messages_summarised: int | None = None
    id: str | None = None  # the same in every copy of a log
    summariser_id: str | None = None  # the response id of the call that wrote the summary, where a log shows it


Fault = Literal["dropped", "oversized", "unreadable", "failed", "unstored", "batched", "bypassed", "other_key"]
UNSEEN = frozenset({"batched", "bypassed"})  # these count batches, sockets and the like, whose calls were never in view


class HostReport(Struct, frozen=True, omit_defaults=True):
    """A server has heard from a host, and perhaps of calls that it will never be sent."""

    origin: Origin  # its service and host
    skipped: dict[Fault, Annotated[int, Meta(gt=0)]] = {}  # since the host's last report
    id: str | None = None  # so that a report that is sent twice counts once
    time: float = 0.0  # when it arrived, by the server's clock
    key_id: int = 0  # of its latest call, if that had one
