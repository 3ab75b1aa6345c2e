"""AWS's binary event stream, rewritten as SSE text."""

import struct
import zlib
from collections.abc import Iterator

import msgspec

CONTENT_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")  # the frame's length, its headers' length, a checksum
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by header type; the others carry their length


class _Chunk(msgspec.Struct):
    """InvokeModel wraps each of the model's own events in one of these."""

    event: bytes = msgspec.field(name="bytes")


class _Event(msgspec.Struct):
    type: str = "chunk"


def as_sse(stream: bytes) -> bytes:
    """Every event up to the first that is cut short or damaged."""
    events = []
    try:
        for headers, data in _frames(stream):
            name = headers.get(b":event-type") or headers.get(b":exception-type") or b"error"
            if name == b"chunk":
                data = msgspec.json.decode(data, type=_Chunk).event
                name = msgspec.json.decode(data, type=_Event).type.encode()
            events.append(b"event: %s\ndata: %s\n\n" % (_one_line(name), _one_line(data)))
    except (msgspec.DecodeError, UnicodeError, IndexError, RecursionError):
        pass
    return b"".join(events)


def _one_line(text: bytes) -> bytes:
    return text.translate(None, b"\r\n")


def _frames(stream: bytes) -> Iterator[tuple[dict[bytes, bytes], bytes]]:
    start = 0
    while start + _PRELUDE.size <= len(stream):
        length, headers_length, _ = _PRELUDE.unpack_from(stream, start)
        frame = stream[start : start + length]
        body = _PRELUDE.size + headers_length
        if not body + 4 <= length == len(frame) or zlib.crc32(frame[:-4]) != int.from_bytes(frame[-4:]):
            return
        yield _headers(frame[_PRELUDE.size : body]), frame[body:-4]
        start += length


def _headers(block: bytes) -> dict[bytes, bytes]:
    headers = {}
    at = 0
    while at < len(block):
        type_at = at + 1 + block[at]
        name = block[at + 1 : type_at]
        at = type_at + 1
        size = _VALUE_SIZES.get(block[type_at])
        if size is None:
            size = int.from_bytes(block[at : at + 2])
            at += 2
        headers[name] = block[at : at + size]
        at += size
    return headers
