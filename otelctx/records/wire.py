"""What a host sends to a server, as bytes.

Each record stands alone, so one that is lost, repeated or sent through a relay costs no other. It is a MessagePack
array: the version, the kind, the record, and the caller's span in hex, since a trace id is too large for an integer.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import DecodeError, Raw, Struct, msgpack
from msgspec.structs import astuple, replace

from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote, HostReport
from otelctx.records.outline import LAYOUT
from otelctx.records.prompt import OUTLINED_MESSAGES, Block, Message, message_digest

Record = Call | CompactionNote | HostReport

# Raise this when an older server would misread or refuse a record. A new field with a default needs no new version.
VERSION = 2
FIRST_KEYED = 2  # the hashes in older records give their text away, and match no others
MAX_RECORD_BYTES = 16 * 2**20  # about 130,000 messages

_KINDS: dict[str, type[Record]] = {"call": Call, "note": CompactionNote, "host": HostReport}
_NAMES = {kind: name for name, kind in _KINDS.items()}
_OUTLINED_AT_END = 4  # messages, which hold the turn that is new and the one before it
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


def encode(record: Record) -> bytes:
    span = record.origin.span and [f"{number:x}" for number in record.origin.span]
    # A message's digest follows from its blocks. Hashes do not compress, and these would be a seventh of the bytes.
    record = _with_digests(replace(record, origin=replace(record.origin, span=None)), lambda _: 0)
    if isinstance(record, Call):
        record = _with_fewer_outlines(record)
    return msgpack.encode((VERSION, _NAMES[type(record)], record, span))


def decode(data: bytes) -> Record:
    return _with_digests(check(data), message_digest)


def check(data: bytes, oldest: int = FIRST_KEYED) -> Record:
    """Raises `WireError` for anything that `decode` would refuse. The record still lacks its messages' digests."""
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
        record: Record = msgpack.decode(frame.record, type=_KINDS[frame.kind])
        if frame.span:
            trace_id, span_id, flags = (int(number, 16) for number in frame.span)
            record = replace(record, origin=replace(record.origin, span=(trace_id, span_id, flags)))
    except WireError:
        raise
    except (DecodeError, ValueError, RecursionError):
        raise WireError("a record is damaged") from None
    if not all(abs(figure) <= _LARGEST for figure in _figures(record) if figure):  # NaN fails too
        raise WireError("a record holds an impossible time, count or price")
    # Older records' outlines have another layout, and are dropped when they are keyed.
    blocks = record.prompt.blocks() if isinstance(record, Call) and version >= FIRST_KEYED else ()
    if any(len(block.outline) % LAYOUT.size for block in blocks):
        raise WireError("a record is damaged")
    return record


def version_of(data: bytes) -> int:
    return msgpack.decode(data, type=_Versioned).version


def _with_fewer_outlines(call: Call) -> Call:
    """Every call resends its whole history, and the middle of that is seldom where two calls first differ."""
    messages = list(call.prompt.messages)
    for index in range(OUTLINED_MESSAGES, len(messages) - _OUTLINED_AT_END):
        if any(block.outline for block in messages[index].blocks):
            blocks = tuple([replace(block, outline=b"") for block in messages[index].blocks])
            messages[index] = replace(messages[index], blocks=blocks)
    return replace(call, prompt=replace(call.prompt, messages=tuple(messages)))


def _with_digests(record: Record, digest: Callable[[tuple[Block, ...]], int]) -> Record:
    if not isinstance(record, Call) or not record.seen:
        return record
    messages = [Message(it.blocks, digest(it.blocks), it.from_model, it.reply) for it in record.prompt.messages]
    return replace(record, prompt=replace(record.prompt, messages=tuple(messages)))


def _figures(record: Record) -> list[float | None]:
    """Those that are added up across calls, or shown as dates. One wild value would spoil every report."""
    if isinstance(record, HostReport):
        return [*record.skipped.values(), record.key_id]
    if isinstance(record, CompactionNote):
        return [record.time, record.duration, record.pre_tokens, record.post_tokens]
    figures = [record.started, record.duration, record.first_byte, record.cost_usd, record.edit.cost_usd, record.key_id]
    return figures + [it for part in (record.usage, record.rates, *record.passes) if part for it in astuple(part)]
