"""What the simulated provider is asked, and what it can be told to answer."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Request:
    path: str
    body: Json
    headers: Mapping[str, str]  # lower-case names
    time: float

    @property
    def last_text(self) -> str:
        """The text of the newest message that is not a system message, tool results included."""
        messages = self.body.get("messages") or self.body.get("input") or []
        if isinstance(messages, str):
            return messages
        return next((_text(m) for m in reversed(messages) if m.get("role") not in ("system", "developer")), "")


def _text(value: object) -> str:
    if isinstance(value, list):
        return "\n".join(filter(None, map(_text, value)))
    if isinstance(value, dict):
        return _text(value.get("text") or value.get("content") or value.get("output"))
    return value if isinstance(value, str) else ""


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    thinking: str = ""
    cut_off: bool = False  # it ends at the output limit


@dataclass
class Failure(Exception):
    """An HTTP error. It leaves the cache as it was."""

    status: int = 500
    message: str = "The simulated provider failed, as scripted."
    code: str | None = None


Answer = str | ToolCall | Reply | Failure | Callable[[Request], "Answer"]


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]
    chunks: tuple[bytes, ...]  # one for each event of a stream
    data: Json  # the whole message or error, streamed or not

    @property
    def body(self) -> bytes:
        return b"".join(self.chunks)

    @classmethod
    def plain(cls, data: Json, status: int = 200) -> "Response":
        return cls(status, {"content-type": "application/json"}, (json.dumps(data).encode(),), data)

    @classmethod
    def stream(cls, data: Json, events: Iterable[Json], end: tuple[bytes, ...] = ()) -> "Response":
        chunks = [(f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in events]
        return cls(200, {"content-type": "text/event-stream"}, (*map(str.encode, chunks), *end), data)


def deltas(text: str) -> list[str]:
    """The pieces in which a stream delivers a text."""
    return [text[start : start + 40] for start in range(0, len(text), 40)]
