"""Hashes of text: whole, and in ways that survive an edit or a quotation."""

import re
from collections.abc import Iterator
from zlib import crc32

from xxhash import xxh3_64_intdigest

from otelctx.providers.fields import field_in
from otelctx.records.outline import Chunk, pack

_SKETCH_EDGE, _SKETCH_LINE = 64, 32  # characters

# A clause ends at punctuation, and at the tags, quotes and escapes that programs wrap a quotation in.
_CLAUSE_END = re.compile(r'[.!?:;](?:\s|$)|[\n<>"\]\u3002\uff01\uff1f\uff1a\u0964]|\.?\\n?')
_PHRASE_END = re.compile(r"(?<=[\u0e00-\u0eff]) ")  # Thai and Lao have a space where others have punctuation
_ESCAPED = re.compile(r"\\+u(?!d[89a-f])([0-9a-f]{4})", re.IGNORECASE)  # as JSON may spell all but ASCII
_SHORTEST_CLAUSE = 24  # bytes, so that it means about as much in any script; shorter ones recur by chance
_MARKED_BYTES = 64
_REPLY_MARKS = 3
_REPLY_TAIL = 2_000  # characters
_OPENING = 400  # characters; a summariser's input often keeps only the start of each tool result

_LONG_LINE = 400  # characters; such a line is cut at its sentences
_SENTENCE_END = re.compile(r"(?<=\. )|(?<=\u3002)|(?<=\\n)")
_SMALLEST_CHUNK = 128  # characters
_CUT_ONE_IN, _MOST_PIECES = 3, 64
_DIGITS, _SPACES = b"0123456789", b" \t\r\n"


def digest(data: str | bytes) -> int:
    """63 bits, so that it fits an SQLite integer."""
    return xxh3_64_intdigest(data.encode(errors="replace") if isinstance(data, str) else data) >> 1


def reply_digest(text: str, tool_id: str) -> int:
    """The same for a reply and for the message that replays it, however the client reshapes it."""
    key = tool_id or text.strip()
    return digest(key) if key else 0


def sketch(text: str) -> tuple[int, ...]:
    """Both ends and two lines chosen by content. A small edit leaves most of the four as they were."""
    lines = sorted({digest(line) for line in text.splitlines() if len(line) > _SKETCH_LINE})
    return (digest(text[:_SKETCH_EDGE]), digest(text[-_SKETCH_EDGE:]), *lines[:2])


def marks(text: str) -> list[int]:
    """A hash of the end of each clause. Whatever introduces or wraps a quotation, its marks are still there.

    Short clauses, such as the lines of a terse list, are marked together with the short ones before them.
    """
    text = _ESCAPED.sub(lambda escape: chr(int(escape[1], 16)), text) if "\\u" in text else text
    text = text if text.isascii() else _PHRASE_END.sub("\n", text)
    found, run = [], b""
    for clause in [clause.strip().encode() for clause in _CLAUSE_END.split(text)]:
        if len(clause) >= _SHORTEST_CLAUSE:
            found.append(crc32(clause[-_MARKED_BYTES:]))
            run = b""
        elif clause and len(run := (run + clause)[-_MARKED_BYTES:]) == _MARKED_BYTES:
            found.append(crc32(run))
    return found


def reply_marks(text: str) -> tuple[int, ...]:
    """A few from near the end, since agents often drop a summariser's preamble."""
    found = marks(text[-_REPLY_TAIL:])
    found = found[len(found) // 2 :]
    return tuple(found[:: max(1, len(found) // _REPLY_MARKS)][-_REPLY_MARKS:])


def opening_mark(text: str) -> int:
    """One from near the start, or 0. The last whole clause there is the least likely to be boilerplate."""
    found = marks(text[:_OPENING])
    whole = found[:-1] if len(text) > _OPENING else found
    return whole[-1] if whole else 0


def outline(text: str, searched: int) -> bytes:
    """Chunks end where the text itself says, so an edit changes only the chunks that it touches.

    Digits and white space have no say in that, so that a change in those alone can be recognised.
    Fields are looked for within `searched` characters of either end.
    """
    chunks: list[Chunk] = []
    pieces: list[str] = []
    size = at = 0
    for piece in _pieces(text):
        field = field_in(piece) if at < searched or at > len(text) - searched else 0
        at += len(piece)
        if field and pieces:
            chunks.append(_chunk(pieces, 0))
            pieces, size = [], 0
        pieces.append(piece)
        size += len(piece)
        cut = size >= _SMALLEST_CHUNK and crc32(piece.encode().translate(None, _DIGITS + _SPACES)) % _CUT_ONE_IN == 0
        if field or cut or len(pieces) == _MOST_PIECES or at == len(text):
            chunks.append(_chunk(pieces, field))
            pieces, size = [], 0
    return pack(chunks)


def _pieces(text: str) -> Iterator[str]:
    for line in text.splitlines(keepends=True):
        yield from filter(None, _SENTENCE_END.split(line)) if len(line) > _LONG_LINE else (line,)


def _chunk(pieces: list[str], field: int) -> Chunk:
    text = "".join(pieces)
    data = text.encode()
    # A line such as "Customer: 12345678" could be found by trying every number, so a short one keeps few bits.
    bits = 0xFFFF if len(text) < _SMALLEST_CHUNK else 0xFFFF_FFFF
    whole, without_spaces = crc32(data) & bits, crc32(data.translate(None, _SPACES)) & 0xFF
    return Chunk(
        whole, len(text), crc32(data.translate(None, _DIGITS)) & 0xFFFF, without_spaces, text.count("\n"), field
    )
