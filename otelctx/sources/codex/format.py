"""The parts of a rollout's line that otelctx reads. Anything not named here is ignored, and text is only measured."""

import re
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from otelctx.providers.dialect import IMAGE_SIZE, as_json, hosted_name
from otelctx.providers.hashing import Hasher
from otelctx.providers.openai_responses import qualified, read_tools
from otelctx.records.prompt import Block, Kind
from otelctx.sources.jsonl import decode
from otelctx.sources.logged import ABSENT, Count, hashed, opens_with, text_size
from otelctx.sources.source import Damaged

# A write that is cut off just before its newline leaves two records on one line.
_GLUED = re.compile(rb'(?<=\})(?=\{"timestamp":)')
_INJECTED = (b'"<', b'"# AGENTS.md')  # how the text opens that Codex sends in the user's name
_TOOL_EVENTS = ("mcp_tool_call_end", "item_completed")  # these hold a tool's own JSON


class RolloutLine(Struct, gc=False):
    type: str = ""
    timestamp: str | None = None
    payload: Raw = ABSENT


class Git(Struct, gc=False):
    branch: str | None = None


class SessionMeta(Struct, gc=False):
    id: str
    session_id: str | None = None
    cwd: str | None = None
    cli_version: str | None = None
    git: Git | None = None
    source: Any = None
    forked_from_id: str | None = None
    history_base: Any = None  # of a fork that points at its parent's history, and copies none


class TurnContext(Struct, gc=False):
    turn_id: str | None = None
    model: str | None = None
    effort: str | None = None
    approval_policy: Any = None
    sandbox_policy: Any = None
    collaboration_mode: Any = None


class TokenUsage(Struct, frozen=True, gc=False):
    input_tokens: Count = 0  # includes reads and writes
    cached_input_tokens: Count | None = None
    cache_write_input_tokens: Count | None = None
    output_tokens: Count = 0  # includes reasoning


class TokenInfo(Struct, gc=False):
    total_token_usage: TokenUsage
    last_token_usage: TokenUsage
    model_context_window: Count | None = None


class ThreadSettings(Struct, gc=False):
    service_tier: str | None = None


class McpCall(Struct, gc=False):
    """What an event says of an MCP call. Older versions split it between the event and its `invocation`."""

    type: str = ""
    id: str | None = None
    server: str | None = None
    tool: str | None = None
    result: Raw = ABSENT


class EventMessage(Struct, gc=False):
    type: str = ""
    turn_id: str | None = None
    model_context_window: Count | None = None
    info: TokenInfo | None = None
    thread_settings: ThreadSettings | None = None
    call_id: str | None = None
    invocation: McpCall | None = None
    result: Raw = ABSENT
    item: McpCall | None = None

    def mcp_result(self) -> tuple[str, Block] | None:
        """If an MCP call has ended: its id, and its result."""
        if self.type == "mcp_tool_call_end" and (call := self.invocation):
            id, size = self.call_id, len(self.result)
        elif self.type == "item_completed" and (call := self.item) and call.type == "McpToolCall":
            id, size = call.id, len(call.result)
        else:
            return None
        return id or "", Block("tool_result", size, name=hosted_name(call.server, call.tool))


class UsageRecord(Struct, gc=False):
    response_id: str
    usage: TokenUsage
    model: str | None = None


class ContentPart(Struct, gc=False):
    type: str = ""
    text: Raw = ABSENT


class ResponseItem(Struct, gc=False):
    type: str = ""
    role: str | None = None
    content: list[ContentPart] | str | None = None
    encrypted_content: Raw = ABSENT
    name: str | None = None
    namespace: str | None = None
    call_id: str | None = None
    arguments: Raw = ABSENT
    input: Raw = ABSENT
    output: Raw = ABSENT
    tools: Raw = ABSENT

    @property
    def from_model(self) -> bool:
        return self.role == "assistant" or self.type == "reasoning" or self.type.endswith("_call")

    def blocks(self, tools: dict[str, str], hasher: Hasher | None) -> list[Block]:
        """Also keeps each call's tool in `tools`, by its id, for the result that follows."""
        sealed = len(self.encrypted_content) // 2  # roughly its text, as `providers.openai_responses` counts it
        if self.type.endswith("_call"):
            tools[self.call_id or ""] = name = qualified(self.namespace, self.name or self.type)
            return [hashed(hasher, Block("tool_call", len(asked := self.arguments or self.input), name=name), asked)]
        if self.type == "tool_search_output":
            found = read_tools(decode(_tools, bytes(self.tools)) if self.tools else None)
            try:
                return [Block("tool", len(as_json(it.value)), name=it.name) for it in found]
            except (TypeError, AttributeError):
                raise Damaged("its tools are not a list of objects") from None
        if self.type.endswith("_output"):
            listed = opens_with(self.output, b"[")
            size = sum(map(_size, decode(_parts, self.output))) if listed else text_size(self.output)
            return [hashed(hasher, Block("tool_result", size, name=tools.pop(self.call_id or "", "")), self.output)]
        if self.type in ("reasoning", "compaction"):
            return [Block("thinking" if self.from_model else "summary", sealed)]
        if isinstance(self.content, str):
            return [Block("assistant" if self.from_model else "user", len(self.content))]
        return [hashed(hasher, Block(self._kind(part), _size(part)), part.text) for part in self.content or ()]

    def _kind(self, part: ContentPart) -> Kind:
        if self.from_model:
            return "assistant"
        if part.type == "input_image":
            return "image"
        typed = self.role == "user" and not any(opens_with(part.text, start) for start in _INJECTED)
        return "user" if typed else "reminder"


class Compacted(Struct, gc=False):
    message: Raw = ABSENT  # the summary; empty if the server wrote it
    replacement_history: list[ResponseItem] | None = None
    compaction_response_id: str | None = None


Payload = SessionMeta | TurnContext | EventMessage | UsageRecord | ResponseItem | Compacted

_line = Decoder(RolloutLine)
_parts, _tools = Decoder(list[ContentPart]), Decoder(list[dict[str, Any]] | None)
_PAYLOADS: dict[str, Decoder[Any]] = {  # not strict, since log pipelines write 5 as 5.0 or "5"
    "session_meta": Decoder(SessionMeta, strict=False),
    "turn_context": Decoder(TurnContext, strict=False),
    "event_msg": Decoder(EventMessage, strict=False),
    "token_usage_record": Decoder(UsageRecord, strict=False),
    "response_item": Decoder(ResponseItem, strict=False),
    "compacted": Decoder(Compacted, strict=False),
}


def payloads(line: bytes) -> list[tuple[Payload, str | None]]:
    """Those of the known types, each with its time."""
    try:
        records = [decode(_line, line)]
    except Damaged:
        records = [decode(_line, piece) for piece in _GLUED.split(line)]
    return [(decode(_PAYLOADS[it.type], bytes(it.payload)), it.timestamp) for it in records if it.type in _PAYLOADS]


def is_understood(payload: Payload) -> bool:
    """Whether any tokens that it counts are accounted for."""
    if isinstance(payload, EventMessage):
        counted = payload.info and payload.info.total_token_usage.input_tokens
        return bool(counted) if payload.type == "token_count" else payload.type in _TOOL_EVENTS
    return bool(payload.usage.input_tokens) if isinstance(payload, UsageRecord) else True


def _size(part: ContentPart) -> int:
    return IMAGE_SIZE if part.type == "input_image" else text_size(part.text)
