"""The parts of a Claude Code transcript line that otelctx reads.

The format is internal to Claude Code and changes often, so anything not named here is ignored. The bulk stays
`Raw`: it is measured, never decoded.
"""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct
from msgspec.json import Decoder

from otelctx.sources.jsonl import decode
from otelctx.sources.logged import ABSENT, Count, opens_with
from otelctx.sources.source import Damaged

UNSTATED = "?"  # a parent that the record does not name; null names the lack of one
SHAPE, BLOB, REQUEST = "api-request-shape", "api-request-blob", "api-request"
# These may repeat other records' usage, as a subagent's result does.
_WITHOUT_CALLS = frozenset({"user", "attachment", "system", "progress", "cost-state", SHAPE, BLOB, REQUEST})


class Part(Struct, gc=False):
    type: str = ""
    text: Raw = ABSENT
    thinking: Raw = ABSENT
    signature: Raw = ABSENT
    id: str | None = None
    name: str | None = None
    input: Raw = ABSENT
    tool_use_id: str | None = None
    content: Raw = ABSENT
    is_error: Any = None


class LoggedMessage(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: list[Part] | str | None = None
    usage: Raw = ABSENT
    diagnostics: Raw = ABSENT
    stop_reason: Any = None


class Boundary(Struct, rename="camel", gc=False):
    trigger: str | None = None
    pre_tokens: Count | None = None
    post_tokens: Count | None = None
    tokens_saved: Count | None = None
    duration_ms: Annotated[float, Meta(ge=0)] | None = None
    messages_summarized: Count | None = None


class Attachment(Struct, rename="camel", gc=False):
    type: str = ""
    hook_event: Any = None


class Progress(Struct, rename="camel", gc=False):
    agent_id: str | None = None
    hook_event: Any = None
    message: "Record | str | None" = None  # a subagent's own record


class Envelope(Struct, rename="camel", gc=False):
    """What places a record in the conversation, whatever its type."""

    type: str = ""
    uuid: str | None = None
    parent_uuid: str | None = UNSTATED


class Record(Envelope, rename="camel", gc=False):
    subtype: str | None = None
    logical_parent_uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    is_sidechain: bool | None = None
    cwd: str | None = None
    git_branch: Any = None
    version: Any = None
    permission_mode: Any = None  # on each prompt that the user typed
    plan_content: Raw = ABSENT
    effort: Any = None
    requested_model: Any = None
    request_ref: Any = None
    timestamp: str | None = None
    message: LoggedMessage | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    attachment: Raw = ABSENT
    rendered: Raw = ABSENT  # an attachment as the model saw it
    data: Progress | None = None
    compact_metadata: Boundary | None = None
    microcompact_metadata: Boundary | None = None


_record = Decoder(Record, strict=False)  # log pipelines write 5 as 5.0 or "5"
_envelope = Decoder(Envelope)
_parts = Decoder(list[Part])
_object = Decoder(dict[str, Any] | None)
_attachment = Decoder(Attachment)


def record(line: bytes) -> Record:
    try:
        return decode(_record, line)
    except Damaged:
        # A type of record that otelctx does not read may use the same field names in any way it likes.
        envelope = decode(_envelope, line)
        if envelope.type in ("assistant", "user"):
            raise
        return Record(type=BLOB if envelope.type == BLOB else "", uuid=envelope.uuid, parent_uuid=envelope.parent_uuid)


def is_understood(record: Record) -> bool:
    """Whether any tokens that it counts are accounted for."""
    if record.type == "assistant":
        return bool(record.message and b'"input_tokens"' in bytes(record.message.usage))
    return record.type in _WITHOUT_CALLS


def parts(content: Raw) -> list[Part]:
    """Of a tool result that is a list."""
    return decode(_parts, content)


def parsed(field: Raw) -> dict[str, Any]:
    """A reply's usage or diagnostics, as the API reported them."""
    return (decode(_object, field) if field else None) or {}


def attachment_of(attachment: Raw) -> Attachment:
    return decode(_attachment, attachment) if opens_with(attachment, b"{") else Attachment()
