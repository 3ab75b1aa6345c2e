"""What a host sends to a server, as bytes.

Each record stands alone, so one that is lost, repeated or sent through a relay costs no other. It is a MessagePack
array: the version, the kind, the record, and the caller's span in hex, since a trace id is too large for an integer.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Literal, TypeVar

from msgspec import DecodeError, Raw, Struct, msgpack
from msgspec.structs import asdict, astuple, replace

from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote, HostReport
from otelctx.records.outline import LAYOUT
from otelctx.records.prompt import OUTLINED_MESSAGES, Block, Message, Prompt, message_digest

T = TypeVar("T")
Record = Call | CompactionNote | HostReport

# Raise this when an older server would misread or refuse a record. A new field with a default needs no new version.
VERSION = 2
FIRST_KEYED = 2  # the hashes in older records give their text away, and match no others
MAX_RECORD_BYTES = 16 * 2**20  # about 130,000 messages

_KINDS: dict[str, type[Record]] = {"call": Call, "note": CompactionNote, "host": HostReport}
_NAMES = {kind: name for name, kind in _KINDS.items()}
_OUTLINED_AT_END = 4  # messages, which hold the turn that is new and the one before it
_SHARED, _LONGEST_SHARED = 50_000, 512  # messages that stay decoded, as do that many tools; and the bytes in each
_LARGEST = 2**36  # for any figure. As a time it is in the year 4147, which can still be shown as a date.


class WireError(ValueError):
    """The message quotes nothing from the record."""


class _Versioned(Struct, array_like=True):
    """The part that every version shares."""

    version: int


class _Frame(_Versioned, array_like=True):
    kind: Literal["call", "note", "host"]
    record: Raw
    span: tuple[str, str, str] | None


class _SentPrompt(Prompt, frozen=True, gc=False):
    tools: tuple[Raw, ...] = ()  # type: ignore[assignment]
    messages: tuple[Raw, ...] = ()  # type: ignore[assignment]


class _SentCall(Call, frozen=True, kw_only=True, gc=False):
    prompt: _SentPrompt = _SentPrompt()


def encode(record: Record) -> bytes:
    span = record.origin.span and [f"{number:x}" for number in record.origin.span]
    record = replace(record, origin=replace(record.origin, span=None))
    if isinstance(record, Call) and record.seen:
        record = _with_less_history(record)
    return msgpack.encode((VERSION, _NAMES[type(record)], record, span))


def decode(data: bytes, oldest: int = FIRST_KEYED) -> Record:
    """Raises `WireError`."""
    if len(data) > MAX_RECORD_BYTES:
        raise WireError(f"a record is larger than {MAX_RECORD_BYTES:,} bytes")
    try:
        if (version := version_of(data)) > VERSION:
            raise WireError(
                f"a record has version {version}, and this server reads up to {VERSION}: upgrade the server"
            )
        if version < oldest:
            raise WireError(
                "a record is from otelctx 0.2 or older, whose hashes are not keyed: upgrade otelctx on the host"
            )
        frame = msgpack.decode(data, type=_Frame)
        # Older records' outlines have another layout, and are dropped when they are keyed.
        current = frame.kind == "call" and version >= FIRST_KEYED
        record: Record = _call(frame.record) if current else msgpack.decode(frame.record, type=_KINDS[frame.kind])
        if frame.span:
            trace_id, span_id, flags = (int(number, 16) for number in frame.span)
            record = replace(record, origin=replace(record.origin, span=(trace_id, span_id, flags)))
    except WireError:
        raise
    except (DecodeError, ValueError, RecursionError):
        raise WireError("a record is damaged") from None
    if not all(abs(figure) <= _LARGEST for figure in _figures(record) if figure):  # NaN fails too
        raise WireError("a record holds an impossible time, count or price")
    return record


def version_of(data: bytes) -> int:
    return msgpack.decode(data, type=_Versioned).version


def _with_less_history(call: Call) -> Call:
    """Hashes do not compress. A message's digest follows from its blocks, and two calls seldom first differ midway."""
    messages = [Message(it.blocks, 0, it.from_model, it.reply, it.from_system) for it in call.prompt.messages]
    for index in range(OUTLINED_MESSAGES, len(messages) - _OUTLINED_AT_END):
        if any(block.outline for block in messages[index].blocks):
            blocks = tuple([replace(block, outline=b"") for block in messages[index].blocks])
            messages[index] = replace(messages[index], blocks=blocks)
    return replace(call, prompt=replace(call.prompt, messages=tuple(messages)))


def _call(data: Raw) -> Call:
    sent = msgpack.decode(data, type=_SentCall)
    prompt = sent.prompt
    _check_outlines(prompt.system)
    messages = _messages(prompt.messages) if sent.seen else tuple(map(_message, map(bytes, prompt.messages)))
    whole = replace(Prompt(**asdict(prompt)), tools=_tools(prompt.tools), messages=messages)
    return replace(Call(**asdict(sent)), prompt=whole)


def _check_outlines(blocks: Iterable[Block]) -> None:
    if any(len(block.outline) % LAYOUT.size for block in blocks):
        raise WireError("a record is damaged")


def _tool(data: bytes) -> Block:
    _check_outlines([tool := msgpack.decode(data, type=Block)])
    return tool


def _message(data: bytes) -> Message:
    _check_outlines((message := msgpack.decode(data, type=Message)).blocks)
    return message


def _with_digest(message: Message) -> Message:
    return replace(message, digest=message_digest(message.blocks))


def _sharing(decode: Callable[[bytes], T]) -> Callable[[Iterable[Raw]], tuple[T, ...]]:
    """A call repeats the tools and messages of the one before. The two then hold the same objects, decoded once."""
    remembered = lru_cache(_SHARED)(decode)
    return lambda raws: tuple([remembered(it) if len(it) <= _LONGEST_SHARED else decode(it) for it in map(bytes, raws)])


_tools, _messages = _sharing(_tool), _sharing(lambda data: _with_digest(_message(data)))


def _figures(record: Record) -> list[float | None]:
    """Those that are added up across calls, or shown as dates. One wild value would spoil every report."""
    if isinstance(record, HostReport):
        return [*record.skipped.values(), record.key_id]
    if isinstance(record, CompactionNote):
        return [record.time, record.duration, record.pre_tokens, record.post_tokens]
    figures = [record.started, record.duration, record.first_byte, record.cost_usd, record.edit.cost_usd, record.key_id]
    return figures + [it for part in (record.usage, record.rates, *record.passes) if part for it in astuple(part)]
