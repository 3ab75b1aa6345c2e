"""Split a request body into its fields and messages, without scanning the messages that an earlier body began with.

An agent sends its history again on every call. Hashing those bytes is twenty times quicker than scanning them as JSON,
and two bodies that begin with the same bytes begin with the same messages.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Generic, TypeVar

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from otelctx.providers.dialect import Json

T = TypeVar("T")

STRIDE = 16_384  # bytes between the places where a body can be recognised
_HOLE = Raw(b'"otelctx:hole"')

_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_split = msgspec.json.Decoder(list[Raw] | str | Json | None).decode


class KnownRun(Struct, Generic[T], frozen=True, gc=False):
    """Consecutive messages that have been read: `items[first:last]`, from bytes `start` to `end` of their body."""

    items: Sequence[T]
    first: int
    last: int
    start: int
    end: int


class Body(Generic[T]):
    """`runs` holds what earlier bodies to the same `url` began with, by the hash of a prefix that holds it."""

    def __init__(self, url: str, data: bytes, runs: dict[int, KnownRun[T]]) -> None:
        self._data, self._runs = data, runs
        view, prefix = memoryview(data), xxh3_64_intdigest(url.encode(errors="replace"))
        self._prefixes = [
            prefix := xxh3_64_intdigest(view[end - STRIDE : end], prefix) for end in range(STRIDE, len(data), STRIDE)
        ]
        self._run = run = next(filter(None, map(runs.get, reversed(self._prefixes))), None)
        self.fields = _fields(b"".join((view[: run.start], _HOLE, view[run.end :])) if run else data)

    def messages(self, field: str) -> tuple[list[Raw], Sequence[T], list[Raw]]:
        """Those before the run that is known, what was made of that run, and those after it."""
        raws = _listed(self.fields.get(field))
        if (run := self._run) and raws[run.first : run.first + 1] == [_HOLE]:
            return raws[: run.first], run.items[run.first : run.last], raws[run.first + 1 :]
        self._run = None  # if there was one, a second field of the same name has replaced it
        return raws, (), []

    def remember(self, field: str, raws: list[Raw], items: Sequence[T], first: int) -> int:
        """`raws` are the last of the messages, and `items` all of them as read. Says how many runs were added.

        A run begins at `first`, so that the messages before it are always split anew.
        """
        if not self._prefixes or first >= len(items):
            return 0
        data, known = self._data, len(items) - len(raws)
        if self._run:
            start, ends = self._run.start, _ends(data, self._run.end, raws)
        else:
            opening = bytes(memoryview(self.fields[field])[:256])
            at = data.find(opening)
            if not opening.startswith(b"[") or data.find(opening, at + 1) >= 0:  # the parser does not say which it is
                return 0
            ends = _ends(data, at + 1, raws)
            start = ends[first] - len(raws[first])
        before = len(self._runs)
        for index in range((self._run.end if self._run else start) // STRIDE, len(self._prefixes)):
            whole = bisect_right(ends, (index + 1) * STRIDE)
            if whole and known + whole > first:
                self._runs[self._prefixes[index]] = KnownRun(items, first, known + whole, start, ends[whole - 1])
        return len(self._runs) - before


def _ends(data: bytes, at: int, raws: list[Raw]) -> list[int]:
    """Only commas and white space stand between them."""
    return [at := data.index(memoryview(raw)[0], at) + len(raw) for raw in raws]


def _listed(raw: Raw | None) -> list[Raw]:
    found = _split(raw) if raw else None
    if isinstance(found, str):
        found = {"role": "user", "content": found}
    return [Raw(msgspec.json.encode(found))] if isinstance(found, dict) else found or []
