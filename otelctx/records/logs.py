"""What a coding agent's own log says beyond the usage."""

from typing import Literal

from msgspec import Struct

MAIN = "main"  # the thread that is no subagent's
# How the ids begin that are made up for the calls in an agent's own OpenTelemetry.
EVENT_ID, SPAN_ID = "otlp-event", "otlp-span"

# Something that happened between two calls. `analysis.causes.triggers` describes each.
Event = Literal[
    "resume",
    "fork",
    "tool_search",
    "tool_list",
    "skill",
    "command",
    "first_prompt",
    "api_error",
    "interruption",
    "mode",
]


class SessionLabel(Struct, frozen=True, array_like=True, gc=False):
    """What a person knows a session by. Its title is left out, since that is made from the prompt."""

    program: str  # "Codex"
    project: str
    branch: str | None = None  # in git
