"""A request as fingerprints: hashes, sizes, positions, tool names and settings, but no text."""

from itertools import chain
from typing import Annotated, Literal

from msgspec import Meta, Struct, json
from xxhash import xxh3_64_intdigest

Hash = Annotated[int, Meta(ge=0, le=2**63 - 1)]

OUTLINED_MESSAGES = 12  # at the start of a history, whose outlines always reach the analysis

Kind = Literal[
    "tool",
    "system",
    "billing",
    "user",
    "assistant",
    "thinking",
    "tool_call",
    "tool_result",
    "hosted_result",  # of a tool that the provider ran, within the model's own turn
    "cleared",  # a tool result replaced by a placeholder
    "image",
    "reminder",
    "summary",
    "summary_request",
    "other",  # an item of a type that otelctx does not know
]


class Block(Struct, frozen=True, array_like=True, gc=False):
    """A tool, a system block or one block of a message."""

    kind: Kind
    size: int  # characters; for an image, the characters that would cost as much
    digest: Hash = 0  # of the content, in its key order, without markers
    loose: Hash = 0  # the same with keys sorted
    where: str = ""  # "tools[3]"; within a message, the rest of the path: ".content[0]"
    name: str = ""  # of the tool that is defined or called
    ref: int = 0  # pairs a tool call with its result
    sketch: tuple[int, ...] = ()  # a few hashes that survive a small edit, by which other versions are looked up
    mark: int = 0  # a hash of one clause, to see the block quoted; for an image, of its URL without the query
    outline: bytes = b""  # see `records.outline`; the model's turns and tool results have none
    weight: int = 0  # the characters of English that would take as many tokens; 0 where only `size` is known
    content: Hash = 0  # of a tool call, a result or a user's text, without ids and timings; see `providers.contents`
    failed: bool = False  # a tool result that reports an error


class Message(Struct, frozen=True, array_like=True, gc=False):
    blocks: tuple[Block, ...]
    digest: int = 0  # `message_digest(blocks)`, where the request was seen
    from_model: bool = False
    reply: int = 0  # equals `Reply.digest` of the call that produced it
    from_system: bool = False  # its role is system or developer


def message_digest(blocks: tuple[Block, ...]) -> int:
    return xxh3_64_intdigest(json.encode([block.digest for block in blocks])) >> 1


class Marker(Struct, frozen=True, array_like=True, gc=False):
    """A cache breakpoint."""

    position: int  # the marked block's index in `Prompt.blocks()`
    where: str
    lifetime: int  # seconds
    scope: str = ""


class Prompt(Struct, frozen=True, omit_defaults=True, gc=False):
    """Blocks stand in the provider's prefix order: tools, system, messages."""

    tools: tuple[Block, ...] = ()
    system: tuple[Block, ...] = ()
    messages: tuple[Message, ...] = ()
    path: str = "messages"  # what the request calls its messages
    offset: int = 0  # the index, as sent, of `messages[0]`
    markers: tuple[Marker, ...] = ()
    foreign_marker: str = ""  # a marker in a dialect that this provider ignores
    params: dict[str, str] = {}  # values that could hold users' data are hashed
    aside: tuple[Block, ...] = ()  # sent, but normally outside the prefix: deferred tools, a billing block

    def blocks(self) -> list[Block]:
        return [*self.tools, *self.system, *chain.from_iterable([message.blocks for message in self.messages])]

    def length(self) -> int:
        """`len(blocks())`, without the list."""
        return len(self.tools) + len(self.system) + sum([len(message.blocks) for message in self.messages])

    def place(self, position: int) -> str:
        """The path, in the request as sent, of `blocks()[position]`."""
        head = self.tools + self.system
        if position < len(head):
            return head[position].where
        position -= len(head)
        for index, message in enumerate(self.messages):
            if position < len(message.blocks):
                return self.place_in(index, position)
            position -= len(message.blocks)
        return self.path

    def last_place(self) -> str:
        if self.messages and self.messages[-1].blocks:
            return self.place_in(len(self.messages) - 1, -1)
        return self.place(length - 1) if (length := self.length()) else self.path

    def place_in(self, message: int, block: int) -> str:
        index = message + self.offset  # negative for history that the server holds
        return f"{self.path}[{index}]{self.messages[message].blocks[block].where}" if index >= 0 else self.path
