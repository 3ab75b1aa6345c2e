"""A text as a row of hashed chunks. Two outlines show where two versions differ, and neither shows the text."""

from collections.abc import Iterable
from struct import Struct
from typing import Literal, NamedTuple

# A value that a program fills in anew each time.
Field = Literal["a timestamp", "a date", "an id", "a counter"]
FIELDS: tuple[Field | None, ...] = (None, "a timestamp", "a date", "an id")

_LAYOUT = Struct("<IIHBBB")


class Chunk(NamedTuple):
    """A few hundred characters of whole lines or sentences, or a single one that holds a field."""

    digest: int
    size: int  # characters
    without_digits: int  # digests that stay the same when only digits, or only white space, change
    without_spaces: int
    line_breaks: int
    field: int  # an index into `FIELDS`


def pack(chunks: Iterable[Chunk]) -> bytes:
    return b"".join([_LAYOUT.pack(*chunk) for chunk in chunks])


def unpack(outline: bytes) -> list[Chunk]:
    return list(map(Chunk._make, _LAYOUT.iter_unpack(outline)))
