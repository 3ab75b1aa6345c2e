"""Hashes of text: whole, and in ways that survive an edit or a quotation."""

import re

from xxhash import xxh3_64_intdigest

_CLAUSE_END = re.compile(r"[.!?。](?:\s|$)|[\n<\"\]]")
_MARK = 32
_EDGE = 64


def digest(data: str | bytes) -> int:
    """63 bits, so that it fits an SQLite integer."""
    return xxh3_64_intdigest(data.encode(errors="replace") if isinstance(data, str) else data) >> 1


def sketch(text: str) -> tuple[int, ...]:
    """Both ends and two lines chosen by content. A small edit leaves most of the four as they were."""
    lines = sorted({digest(line) for line in text.splitlines() if len(line) > _MARK})
    return (digest(text[:_EDGE]), digest(text[-_EDGE:]), *lines[:2])


def marks(text: str) -> list[int]:
    """The end of each clause. Whatever introduces or wraps a quotation, its marks are still there."""
    clauses = (clause.strip() for clause in _CLAUSE_END.split(text))
    return [digest(clause[-_MARK:]) for clause in clauses if len(clause) >= _MARK]


def reply_digest(text: str, tool_id: str) -> int:
    """The same for a reply and for the message that replays it, however the client reshapes it."""
    key = tool_id or text.strip()
    return digest(key) if key else 0
