"""What an adapter supplies, and the few helpers that adapters share."""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from otelctx.records.call import Usage
from otelctx.records.prompt import Kind

Json = dict[str, Any]

MARKER_KEYS = ("cache_control", "prompt_cache_breakpoint", "cachePoint")
IMAGE_SIZE = 6_000  # about 1,500 tokens, however many bytes it takes

# A placeholder says that a result is gone. A real result may use the same verbs: "Removed 3 files."
_GONE = r"\b(?:cleared|removed|omitted|elided|pruned|redacted|masked|compacted|truncated|trimmed|no longer)\b"
_PLACEHOLDER = re.compile(
    r'(?:\{"\w+":")?(?:'  # Gemini wraps every result in an object
    rf'[\s.…]*[\[<(](?=[^\]>"]*{_GONE})[^\]>"]*[\]>)]+[\s.…]*(?:"\}})?$'  # "[cleared]", "<output omitted>"
    rf"|\W*(?:(?:the|this|old|older|earlier|previous|stale|tool|call|environment) )*"
    rf"(?:result|output|content|observation|response)s?\b[^.\n]{{0,30}}{_GONE}"  # "Old output: (50 lines omitted)"
    rf"|.{{0,80}}{_GONE}.{{0,30}}\b(?:context|(?:save|reduce) (?:space|tokens))\b"  # "Removed to save context"
    r")",
    re.IGNORECASE,
)
_LONGEST_PLACEHOLDER = 200
_SUMMARY = re.compile(
    r"<(?:\w+[_-])?summary>|being continued from a previous|^\[summary\b"
    r"|summary of (?:the |our |your )?(?:conversation|session|earlier|previous|prior|work)"
    r"|(?:conversation|session|context|history) (?:summary|so far|(?:was|has been) (?:compacted|summari[sz]ed))"
    r"|^\W*session[ _-]memory",
    re.IGNORECASE,
)
_HINTS = ("summar", "continued", " so far", "compacted", "session")  # `_SUMMARY` is slow, and needs one of these
_SUMMARY_REQUEST = re.compile(
    r"\b(?:summari[sz]e|(?:create|write|provide|produce|give)\b[^.\n]{0,40}\bsummary)\b[^.\n]{0,60}"
    r"\b(?:conversation|session|history|so far|transcript|context|above)\b|(?:continuation|hand-?off) summary"
    r"|generate (?:the|a new) <state_snapshot>",  # Gemini CLI and its forks
    re.IGNORECASE,
)


class Piece(Struct):
    """One block, parsed but not yet hashed."""

    kind: Kind
    value: Any  # what the cache sees, with no markers; None for an element that is only a marker
    where: str = ""
    text: str | None = None  # to describe a change; by default, `value` as JSON
    size: int | None = None  # by default, the length of `text`
    name: str = ""
    ref: str = ""  # a tool call's id, or a provider's own summary
    marker: tuple[str, Json] | None = None
    aside: bool = False
    rest: Json | None = None  # its message's other fields
    failed: bool = False  # a tool result that is flagged as an error
    switch: str = ""  # a setting of the whole prompt that this block turns on


class Ask(Struct):
    """What a request says besides its prompt."""

    params: Json
    previous_id: str | None = None
    conversation: str | None = None
    inherits_head: bool = False
    may_clear: bool = False
    compact_threshold: int = 0  # the size at which the server is asked to compact


class Answer(Struct):
    """A response, whole or folded from its stream."""

    id: str | None = None
    model: str | None = None
    fallback: str | None = None  # the model that answered in place of the one asked for
    usage: Usage | None = None
    splits_writes: bool = False  # the usage says which writes were for the long lifetime
    billed_usage: Usage | None = None  # where the provider bills other counts than `usage`
    charged_usd: float | None = None  # what the provider says that it charged
    unbilled: bool = False  # a refusal that is free of charge, though it reports usage
    free_refusals: list[str | None] = []  # the models that refused likewise, before a fallback answered
    finished: bool = False  # it says why the model stopped
    truncated: bool = False  # cut off at the output limit, or at the end of the window
    retention: str | None = None  # the `prompt_cache_retention` that the server applied
    texts: list[str] = []
    tool_calls: dict[str, str] = {}  # names by id
    arguments: list[str] = []  # pieces of the tool calls' JSON
    passes: list[Usage] = []
    side_passes: list[tuple[str | None, Usage]] = []  # billed apart from the sampling passes, with their model
    summed: int = 1
    tier: dict[str, str] = {}  # what else sets the price
    upstream: str | None = None
    reason: str | None = None
    missed_tokens: int | None = None
    compaction: Literal["done", "failed"] | None = None
    compaction_pass: Usage | None = None
    summaries: list[str] = []  # every form in which a client may send it back
    cleared_tokens: int = 0
    dropped_thinking: str | None = None


class Dialect(Struct, frozen=True):
    """A wire format: where each part of the prompt stands in the body, and how to read it."""

    tools: str
    system: str
    messages: str
    read_tools: Callable[[Any], Iterable[Piece]]
    read_system: Callable[[Any], Iterable[Piece]]
    read_message: Callable[[Json], tuple[str, Iterable[Piece]]]  # the role is "assistant" for the model's own
    read_ask: Callable[[Json], Ask]
    read_answer: Callable[[Iterable[Json]], Answer]
    marker: str | None = None  # the one kind of marker it honours; None where the model decides
    system_in_messages: bool = False


def as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def count(value: Any) -> int | None:
    """A token count, or None for anything else."""
    if (type(value) is float and value.is_integer()) or (type(value) is str and value.isdecimal()):
        value = int(value)  # as log pipelines and protobuf write it
    return value if type(value) is int and 0 <= value < 2**40 else None


def dig(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def word(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def unmarked(block: Json) -> tuple[Json, tuple[str, Json] | None]:
    """Split off a block's marker. Servers parse this level, so its key order and nulls mean nothing; deeper they do."""
    marker = next(((key, block[key]) for key in MARKER_KEYS if isinstance(block.get(key), dict)), None)
    return {key: block[key] for key in sorted(block) if key not in MARKER_KEYS and block[key] is not None}, marker


def listed(content: Any, where: str) -> Iterator[tuple[str, Json]]:
    """Blocks with their paths. A string is the same as one text block."""
    if isinstance(content, str):
        yield where, {"type": "text", "text": content}
    elif content:
        yield from ((f"{where}[{index}]", block) for index, block in enumerate(content))


def text_kind(role: str, text: str) -> Kind:
    if role == "assistant":
        return "assistant"
    opening = text[:300]
    lowered = text[:600].lower()
    hinted = any(hint in lowered for hint in _HINTS)
    if role in ("system", "developer") or opening.lstrip().startswith("<system-reminder>"):
        return "summary" if hinted and _SUMMARY.search(opening) else "reminder"
    if ("summar" in lowered or "snapshot" in lowered) and _SUMMARY_REQUEST.search(text[:600]):
        return "summary_request"
    return "summary" if hinted and _SUMMARY.search(opening) else "user"


def result_kind(text: str) -> Kind:
    placeholder = len(text) < _LONGEST_PLACEHOLDER and _PLACEHOLDER.match(text)
    return "cleared" if placeholder or text.startswith("<persisted-output>") else "tool_result"


def text_piece(role: str, text: str, where: str, marker: tuple[str, Json] | None = None) -> Piece:
    return Piece(text_kind(role, text), text, where, marker=marker)


def system_piece(text: str, where: str, marker: tuple[str, Json] | None = None) -> Piece:
    billing = text.startswith("x-anthropic-billing-header:") and "\n" not in text.strip()
    return Piece("billing" if billing else "system", text, where, marker=marker, aside=billing)


def image_piece(value: Any, where: str, marker: tuple[str, Json] | None = None) -> Piece:
    return Piece("image", value, where, "", IMAGE_SIZE, marker=marker)


def result_piece(
    ref: Any, content: Any, where: str, marker: tuple[str, Json] | None = None, failed: bool = False
) -> Piece:
    """A tool result, whose content is a string or a list of text and images."""
    texts, media = [], []
    for _, block in listed(content if isinstance(content, str | list) else as_json(content), ""):
        value, inner = unmarked(block)
        marker = marker or inner
        if isinstance(value.get("text"), str):
            texts.append(value["text"])
        elif any(name in str(value.get("type") or list(value)) for name in ("image", "document", "file", "screenshot")):
            media.append(value)
        else:
            texts.append(as_json(value))
    text = "\n".join(texts)
    size = len(text) + IMAGE_SIZE * len(media)
    kind = "image" if size > 2 * len(text) else result_kind(text)
    return Piece(kind, [ref, text, media], where, text, size, ref=str(ref or ""), marker=marker, failed=failed)


def hosted_name(server: Any, tool: Any) -> str:
    """A tool that the provider runs. One on an MCP server is named as the coding agents name theirs."""
    return f"mcp__{server}__{tool}" if server else str(tool)


def tool_pieces(tools: Any, path: str = "tools") -> Iterator[Piece]:
    for where, tool in listed(tools, path):
        value, marker = unmarked(tool)
        name = value.get("name") or dig(value, "function", "name") or dig(value, "toolSpec", "name")
        name = name or value.get("server_label") or value.get("type") or next(iter(value), "")
        deferred = value.get("defer_loading") is True
        yield Piece("tool", value or None, where, name=str(name), marker=marker, aside=deferred)


def with_rest(message: Json, known: Container[str], pieces: Iterable[Piece]) -> list[Piece]:
    """A message's other fields may be rendered too, as `name` and `clear_at` are, so they count as part of it."""
    found = list(pieces)
    if found and (rest := {key: message[key] for key in sorted(message) if key not in known and message[key]}):
        found[0].rest = rest
    return found


def spread(body: Json, *nested: str) -> Json:
    """Parameters by path, with each of the `nested` objects opened one level."""
    params = {key: value for key, value in body.items() if key not in nested}
    for key in nested:
        if isinstance(body.get(key), dict):
            params |= {f"{key}.{name}": value for name, value in body[key].items()}
    return params
