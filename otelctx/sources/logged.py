"""What the coding agents' logs share: each gives a call's usage, and the sizes of what joined its context."""

import re
from pathlib import PureWindowsPath
from typing import Annotated

from msgspec import Meta, Raw, Struct
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from otelctx.analysis.lineage.request import FROM_MODEL
from otelctx.providers.catalog import Catalog
from otelctx.providers.contents import content_digest, reports_failure
from otelctx.providers.dialect import Answer
from otelctx.providers.hashing import Hasher
from otelctx.providers.rules import family_of
from otelctx.records.call import Call, Reply
from otelctx.records.exchange import Origin
from otelctx.records.logs import Event
from otelctx.records.prompt import Block, Message, Prompt

Count = Annotated[int, Meta(ge=0, lt=2**40)]
ABSENT = Raw()

# A log names no host, so a model is taken to come from its vendor.
_VENDORS = (
    ("claude", "api.anthropic.com"),
    (r"gpt-(?!oss)|o\d|codex", "api.openai.com"),
    ("gemini", "generativelanguage.googleapis.com"),
)


class LoggedCall(Struct, kw_only=True, gc=False):
    """One model call, as far as a log shows it. `Call` explains the fields that it shares."""

    origin: Origin
    id: str
    local_id: bool = False
    previous_id: str | None
    model: str
    started: float | None
    ended: float | None = None
    blocks: list[Block] = []  # what joined the context since `previous_id`, starting with that call's reply
    events: tuple[Event, ...] = ()
    params: dict[str, str] = {}
    tool_calls: tuple[Block, ...] = ()
    truncated: bool = False
    overflow: bool = False
    agent_window: int | None = None
    agent_compacts_at: int | None = None

    def call(self, answer: Answer, host: str, catalog: Catalog) -> Call:
        profile = catalog.profile(host, self.model or "unknown")
        bill = catalog.bill(host, profile, answer, self.started)
        return Call(
            origin=self.origin,
            provider=profile.provider,
            model=profile.model,
            family=profile.family,
            response_id=self.id,
            local_id=self.local_id,
            status=400 if self.overflow else 200,
            overflow=self.overflow,
            started=self.started,
            duration=self.ended - self.started if self.ended and self.started and self.ended > self.started else None,
            prompt=Prompt(messages=_messages(self.blocks), params=self.params),
            agent_window=self.agent_window,
            agent_compacts_at=self.agent_compacts_at,
            events=self.events,
            visible="usage",
            previous_id=self.previous_id,
            reply=Reply(tool_calls=self.tool_calls, truncated=self.truncated),
            usage=bill.usage,
            passes=tuple(answer.passes),
            summed=answer.summed,
            cost_usd=bill.cost_usd,
            rates=bill.rates,
            rules=profile.rules,
            server_reason=answer.reason,
            server_missed_tokens=answer.missed_tokens,
        )


class LinearLog(Struct):
    """A conversation that is logged in order, from its latest call on. It holds no text."""

    previous_id: str | None = None
    sent: list[Block] = []  # with the next call
    reply: list[Block] = []  # that call's own, with any results that are logged ahead of its usage
    events: list[Event] = []
    asked: float | None = None  # the time of the latest input, which is when the request went out
    answered: float | None = None

    def add(self, blocks: list[Block], time: float | None) -> None:
        if self.reply:
            self.reply += blocks
        else:
            self.sent += blocks
            self.asked = time or self.asked

    def add_reply(self, blocks: list[Block], time: float | None) -> None:
        self.reply += blocks
        self.answered = time

    def abandon_reply(self) -> None:
        """A reply that is cut off has no usage, but stays in the context."""
        self.sent, self.reply, self.answered = self.sent + self.reply, [], None

    def replace_history(self, blocks: list[Block], time: float | None) -> None:
        self.sent, self.reply, self.asked, self.answered = blocks, [], time, None

    def take(self, origin: Origin, id: str, model: str, time: float | None) -> LoggedCall:
        """The call whose usage was logged at `time`."""
        call = LoggedCall(
            origin=origin,
            id=id,
            previous_id=self.previous_id,
            model=model,
            started=self.asked or time,
            ended=self.answered or time,
            blocks=self.sent,
            events=tuple(dict.fromkeys(self.events)),
            tool_calls=tuple(block for block in self.reply if block.kind == "tool_call"),
        )
        self.previous_id, self.events = id, []
        self.replace_history(self.reply, time)
        return call


def vendor_host(model: str) -> str:
    """Empty for any other model. That one comes through a gateway, whose rules and prices are unknown."""
    return next((host for pattern, host in _VENDORS if re.match(pattern, family_of(model))), "")


def folder_name(path: str | None) -> str:
    return PureWindowsPath(path or "").name or "unknown"  # takes either slash


def made_up_id(program: str, *parts: object) -> str:
    """For a record that has no id, from what every copy of it repeats."""
    return f"{program}-{xxh3_64_hexdigest(repr(parts).encode())}"


def text_size(string: Raw) -> int:
    """Bytes of JSON between the quotes: near enough to characters for an estimate, and known without decoding."""
    return len(string) - 2 if string else 0


def hashed(hasher: Hasher | None, block: Block, text: bytes | Raw) -> Block:
    """A tool call, a result or a user's text, with the hash by which it is known if it comes again."""
    if not hasher:
        return block
    failed = block.kind == "tool_result" and (block.failed or reports_failure(text))
    return replace(block, content=content_digest(hasher, block.kind, text), failed=failed)


def opens_with(raw: Raw, start: bytes) -> bool:
    return memoryview(raw)[: len(start)] == start


def _messages(blocks: list[Block]) -> tuple[Message, ...]:
    """The previous reply, then everything that answered it. Tools run as the reply streams, so their records mix."""
    reply: list[Block] = []
    rest: list[Block] = []
    for block in blocks:
        (reply if block.kind in FROM_MODEL else rest).append(block)
    messages = (Message(tuple(reply), from_model=True),) if reply else ()
    return (*messages, Message(tuple(rest))) if rest else messages
