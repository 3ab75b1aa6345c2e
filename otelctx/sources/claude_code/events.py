"""The records of a transcript that show something known to bring cache misses."""

import re

from otelctx.records.logs import Event
from otelctx.sources.claude_code.format import Record, attachment_of

_TOOLS: dict[str, Event] = {"ToolSearch": "tool_search", "Skill": "skill", "SlashCommand": "skill"}
_ATTACHMENTS: dict[str, Event] = {
    "deferred_tools_delta": "tool_list",
    "mcp_instructions_delta": "tool_list",
    "plan_mode_exit": "mode",
}
# By how the text of a user's message opens. The first that matches applies.
_OPENINGS: tuple[tuple[re.Pattern[str], Event], ...] = (
    (re.compile(r"<command-name>/(exit|quit|resume)<"), "resume"),
    (re.compile(r"<command-(name|message)>"), "command"),
    (re.compile(r"\[Request interrupted by user"), "interruption"),
)
_OPENING_BYTES = 40
_RESUME_HOOK = "SessionStart"  # it runs again when a session is resumed


def event_of(record: Record) -> Event | None:
    """For any record but a reply."""
    if record.type == "user" and record.message and (content := record.message.content):
        texts = [content] if isinstance(content, str) else [_opening(memoryview(it.text)) for it in content if it.text]
        return next((event for text in texts for pattern, event in _OPENINGS if pattern.match(text)), None)
    if record.type == "attachment":
        attachment = attachment_of(record.attachment)
        return "resume" if attachment.hook_event == _RESUME_HOOK else _ATTACHMENTS.get(attachment.type)
    if record.data and record.data.hook_event == _RESUME_HOOK:
        return "resume"
    return "api_error" if record.subtype == "api_error" else None


def event_of_tool(name: str) -> Event | None:
    return _TOOLS.get(name)


def _opening(string: memoryview) -> str:
    return bytes(string[1:_OPENING_BYTES]).decode(errors="replace")
