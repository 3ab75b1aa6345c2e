"""What a transcript's records add to the context, as kinds, sizes and hashes."""

from otelctx.providers.dialect import IMAGE_SIZE
from otelctx.providers.hashing import Hasher
from otelctx.records.prompt import Block, Kind
from otelctx.sources.claude_code.format import Part, Record, attachment_of, parts
from otelctx.sources.logged import hashed, opens_with, text_size

_MEDIA = ("image", "document")
_REMINDER = "<system-reminder>"
_QUOTED_REMINDER = f'"{_REMINDER}'.encode()
# Attachments that are kept for the screen or for Claude Code itself, and never sent as a message.
_UNSENT = frozenset(
    {"command_permissions", "goal_status", "hook_success", "hook_system_message", "prompt_snapshot", "session_context"}
)


def reply(content: list[Part] | str | None, tools: dict[str, str], hasher: Hasher | None) -> list[Block]:
    """Also notes each call's tool in `tools`, by its id, for the result that follows."""
    if isinstance(content, str):
        return [Block("assistant", len(content))]
    blocks = []
    for part in content or ():
        if part.type == "tool_use":
            tools[part.id or ""] = name = part.name or ""
            blocks.append(hashed(hasher, Block("tool_call", len(part.input), name=name), part.input))
        elif part.type.endswith("_tool_result"):
            blocks.append(Block("hosted_result", len(part.content), name=part.type.removesuffix("_tool_result")))
        elif part.type == "thinking":
            # Where the text is withheld, the signature is an encrypted copy and the only hint of its size.
            blocks.append(Block("thinking", text_size(part.thinking) or text_size(part.signature) * 3 // 4))
        else:
            blocks.append(Block("assistant", text_size(part.text) + len(part.input) + len(part.content)))
    return blocks


def user(record: Record, tools: dict[str, str], hasher: Hasher | None) -> list[Block]:
    content = record.message.content if record.message else None
    if isinstance(content, str):
        return [
            hashed(
                hasher,
                Block(_text_kind(record, content.startswith(_REMINDER)), len(content)),
                content.encode(errors="replace"),
            )
        ]
    blocks = []
    for part in content or ():
        if part.type == "tool_result":
            result = part.content
            size = sum(map(_part_size, parts(result))) if opens_with(result, b"[") else text_size(result)
            name = tools.pop(part.tool_use_id or "", "")
            blocks.append(hashed(hasher, Block("tool_result", size, name=name, failed=part.is_error is True), result))
        elif part.type in _MEDIA:
            blocks.append(Block("image", IMAGE_SIZE))
        else:
            kind = _text_kind(record, opens_with(part.text, _QUOTED_REMINDER))
            blocks.append(hashed(hasher, Block(kind, text_size(part.text)), part.text))
    return blocks


def attachment(record: Record, hasher: Hasher | None) -> list[Block]:
    if not record.rendered and attachment_of(record.attachment).type in _UNSENT:
        return []
    text = record.rendered or record.attachment
    return [hashed(hasher, Block("reminder", len(text)), text)]


def _text_kind(record: Record, tagged: bool) -> Kind:
    return "summary" if record.is_compact_summary else "reminder" if tagged or record.is_meta else "user"


def _part_size(part: Part) -> int:
    return IMAGE_SIZE if part.type in _MEDIA else text_size(part.text)
