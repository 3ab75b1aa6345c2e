"""The parts of a session's records that otelctx reads. Anything not named here is ignored."""

from msgspec import Raw, Struct, field
from msgspec.json import Decoder

from otelctx.sources.jsonl import decode
from otelctx.sources.logged import ABSENT, Count, opens_with


class ChatTokens(Struct, gc=False):
    input: Count = 0  # includes `cached`
    cached: Count = 0
    output: Count = 0  # excludes `thoughts`
    thoughts: Count = 0


class ChatToolUse(Struct, gc=False):
    """An entry of `toolCalls`, a `functionCall` or a `functionResponse`."""

    id: str | None = None
    name: str = ""
    args: Raw = ABSENT
    response: Raw = ABSENT
    result: "list[ChatPart | str] | ChatPart | str | None" = None
    status: str | None = None
    timestamp: str | None = None


class ChatPart(Struct, rename="camel", gc=False):
    text: Raw = ABSENT
    inline_data: Raw = ABSENT
    function_call: ChatToolUse | None = None
    function_response: ChatToolUse | None = None


class ChatRecord(Struct, rename="camel", gc=False):
    """A session's header, a message, or a change to the history."""

    session_id: str | None = None
    kind: str | None = None
    messages: "list[ChatRecord]" = []

    id: str | None = None
    type: str = ""
    timestamp: str | None = None
    content: Raw = ABSENT
    model: str | None = None
    tokens: ChatTokens | None = None
    tool_calls: list[ChatToolUse] | None = None

    changed: "ChatRecord | None" = field(default=None, name="$set")
    rewind_to: str | None = field(default=None, name="$rewindTo")


_record = Decoder(ChatRecord, strict=False)  # log pipelines write 5 as 5.0 or "5"
_parts = Decoder(list[ChatPart | str] | ChatPart)


def record_of(line: bytes) -> ChatRecord:
    return decode(_record, line)


def parts(content: Raw) -> list[ChatPart]:
    structured = opens_with(content, b"[") or opens_with(content, b"{")
    return _listed(decode(_parts, bytes(content))) if structured else [ChatPart(content)]


def result_of(result: list[ChatPart | str] | ChatPart | str) -> tuple[bytes, int]:
    """Its text, and the number of its images."""
    found = _listed(result)
    text = b"".join([bytes(it.function_response.response if it.function_response else it.text) for it in found])
    return text, sum([bool(it.inline_data) for it in found])


def _listed(parts: list[ChatPart | str] | ChatPart | str) -> list[ChatPart]:
    listed = parts if isinstance(parts, list) else [parts]
    return [ChatPart(Raw(f'"{part}"')) if isinstance(part, str) else part for part in listed]
