"""What a transcript's records add to the context, as kinds and sizes."""

from msgspec import Raw

from otelctx.capture.transcript_format import Part, Record, attachment_type, opens_with, parts
from otelctx.records.prompt import Block, Kind

_IMAGE_SIZE = 6_000  # about 1,500 tokens, however many bytes it takes
_REMINDER = b'"<system-reminder>'
# Attachments that are kept for the screen or for Claude Code itself, and never sent as a message.
_UNSENT = frozenset(
    {"command_permissions", "goal_status", "hook_success", "hook_system_message", "prompt_snapshot", "session_context"}
)


def reply(content: list[Part], tools: dict[str, str]) -> list[Block]:
    """Also notes each call's tool in `tools`, by its id, for the result that follows."""
    blocks = []
    for part in content:
        if part.type == "tool_use":
            tools[part.id or ""] = name = part.name or ""
            blocks.append(Block("tool_call", len(part.input), name=name))
        elif part.type == "thinking":
            # Where the text is withheld, the signature is an encrypted copy and the only hint of its size.
            blocks.append(Block("thinking", _size(part.thinking) or _size(part.signature) * 3 // 4))
        else:
            blocks.append(Block("assistant", _size(part.text) + len(part.input) + len(part.content)))
    return blocks


def user(record: Record, tools: dict[str, str]) -> list[Block]:
    blocks = []
    for part in parts(record.message.content) if record.message else ():
        if part.type == "tool_result":
            size = sum([_content_size(inner) for inner in parts(part.content)])
            blocks.append(Block("tool_result", size, name=tools.pop(part.tool_use_id or "", "")))
        else:
            blocks.append(Block(_kind(record, part), _content_size(part)))
    return blocks


def attachment(record: Record) -> list[Block]:
    if record.rendered:
        return [Block("reminder", len(record.rendered))]
    return [] if attachment_type(record.attachment) in _UNSENT else [Block("reminder", len(record.attachment))]


def _kind(record: Record, part: Part) -> Kind:
    if part.type in ("image", "document"):
        return "image"
    if record.is_compact_summary:
        return "summary"
    return "reminder" if record.is_meta or opens_with(part.text, _REMINDER) else "user"


def _content_size(part: Part) -> int:
    return _IMAGE_SIZE if part.type in ("image", "document") else _size(part.text)


def _size(string: Raw) -> int:
    """Bytes of JSON between the quotes: near enough to characters for an estimate, and known without decoding."""
    return max(len(string) - 2, 0)
