"""The messages of OpenCode 2, retold as those of version 1.

Version 1 has two roles, and everything else is a part. Version 2 has a type of message for each thing that happens.
"""

from typing import Annotated

from msgspec import Meta, Raw, Struct, field

from otelctx.providers.errors import read_overflow
from otelctx.sources.logged import ABSENT
from otelctx.sources.opencode.format import (
    ABORTED,
    OVERFLOW,
    MessageError,
    MessageInfo,
    MessagePart,
    MessageTime,
    MessageTokens,
    Milliseconds,
    SessionMessage,
    ToolState,
)

TYPES = ("assistant", "compaction", "user", "synthetic", "system", "skill")  # those that add to the context


class _Time(Struct, gc=False):
    created: Milliseconds
    streamed: Milliseconds | None = None  # the reply has ended, though its tools may still run
    completed: Milliseconds | None = None


class _ModelRef(Struct, frozen=True, gc=False):
    id: str = ""
    provider: str = field(default="", name="providerID")
    variant: str | None = None


class _Error(Struct, gc=False):
    type: str = ""
    message: str = ""


class _State(Struct, gc=False):
    input: Raw = ABSENT
    content: Raw = ABSENT
    error: Raw = ABSENT


class ReplyPart(Struct, gc=False):
    type: str = ""
    text: Raw = ABSENT
    name: str = ""
    state: _State | None = None


class _Attached(Struct, gc=False):
    mime: str | None = None


class TypedMessage(Struct, gc=False):
    time: _Time
    type: str = ""  # in the database, a column
    text: Raw = ABSENT
    files: list[_Attached] = []
    agent: str | None = None
    model: _ModelRef = _ModelRef()
    content: list[ReplyPart] = []
    tokens: MessageTokens = MessageTokens()
    cost: Annotated[float, Meta(ge=0, lt=10**5)] | None = None
    error: _Error | None = None
    # Of a compaction:
    status: str | None = None
    reason: str | None = None
    summary: Raw = ABSENT


def retold(message: TypedMessage) -> list[SessionMessage]:
    if message.type == "assistant":
        return [SessionMessage(_reply(message), [_part(it) for it in message.content])]
    if message.type == "compaction":
        asked, summary = _prompt(message, MessagePart("compaction", auto=message.reason == "auto")), _reply(message)
        summary.summary, summary.done = True, message.status == "completed"
        return [asked, SessionMessage(summary, [MessagePart("text", message.summary)])]
    files = [MessagePart("file", mime=file.mime) for file in message.files]
    return [_prompt(message, MessagePart("text", message.text, synthetic=message.type != "user"), *files)]


def _prompt(message: TypedMessage, *parts: MessagePart) -> SessionMessage:
    return SessionMessage(MessageInfo("user", MessageTime(message.time.created)), list(parts))


def _reply(message: TypedMessage) -> MessageInfo:
    time, model = message.time, message.model
    return MessageInfo(
        role="assistant",
        time=MessageTime(time.created, time.streamed or time.completed),
        provider=model.provider,
        model=model.id,
        mode=message.agent,
        variant=model.variant,
        tokens=message.tokens,
        cost=message.cost,
        error=MessageError(_error_name(message.error)) if message.error else None,
    )


def _error_name(error: _Error) -> str:
    return ABORTED if error.type == "aborted" else OVERFLOW if read_overflow(400, error.message.encode()) else "Error"


def _part(content: ReplyPart) -> MessagePart:
    state = ToolState(tool.input, tool.content, tool.error) if (tool := content.state) else None
    return MessagePart(content.type, content.text, tool=content.name, state=state)
