"""How two versions of a text differ, said without quoting either."""

import re
from collections.abc import Callable

from msgspec import Struct

from otelctx.records.prompt import Block

TextOf = Callable[[Block], str | None]

_CONTEXT = 40
_LONGEST_EXCERPT = 120
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# The first pattern that overlaps the change names it.
_LOOKS = tuple(
    (name, re.compile(pattern, re.IGNORECASE))
    for name, pattern in (
        ("a timestamp", r"(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?|\b1[6-9]\d{8}(?:\d{3}|\.\d+)?\b"),
        ("a date", rf"\d{{4}}[-/]\d\d[-/]\d\d|\d\d?[/.]\d\d?[/.]\d{{4}}|\b{_MONTH} \d\d?\b|\b\d\d? {_MONTH}"),
        ("a date", r"\b(?:mon|tues|wednes|thurs|fri|satur|sun)day\b"),
        ("an id", r"\b(?=[\w-]*\d)(?=[\w-]*[a-z])[\w-]{8,}|\b\d{8,}|\b(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{5,}\b"),
        ("a counter", r"\d+"),
    )
)
_WIDEST_FIELD = 120


class Span(Struct, frozen=True):
    """`old[start:old_end]` became `new[start:new_end]`."""

    old: str
    new: str
    start: int
    old_end: int
    new_end: int

    def looks_like(self) -> str | None:
        before, after = self.old[self.start : self.old_end], self.new[self.start : self.new_end]
        if "".join(before.split()) == "".join(after.split()):
            return "whitespace"
        text, end = (self.new, self.new_end) if after else (self.old, self.old_end)
        if end - self.start > _WIDEST_FIELD:
            # Two changing fields far apart make one wide span. Then judge the first, if the lines otherwise agree.
            old_line, new_line = (
                version[self.start :].partition("\n")[0][:_CONTEXT] for version in (self.old, self.new)
            )
            if re.sub(r"[\da-f]+", "", old_line)[:12] != re.sub(r"[\da-f]+", "", new_line)[:12]:
                return None
            end = self.start + 1
        left = max(0, self.start - _CONTEXT)
        for name, pattern in _LOOKS:
            overlaps = (
                min(end, m.end()) - max(self.start, m.start()) for m in pattern.finditer(text, left, end + _CONTEXT)
            )
            if 3 * sum(overlap for overlap in overlaps if overlap > 0) >= end - self.start:
                return name
        return None

    def describe(self) -> str:
        if self.start == self.new_end:
            said = f"{self.old_end - self.start:,} characters were removed at character {self.start:,}"
        else:
            verb = "were inserted" if self.start == self.old_end else "changed"
            said = f"characters {self.start:,}-{self.new_end:,} {verb}"
        return f"{said}; it looks like {looks}" if (looks := self.looks_like()) else said

    def excerpt(self) -> tuple[str, str]:
        left = max(0, self.start - _CONTEXT)
        right = left + _LONGEST_EXCERPT
        return self.old[left : min(right, self.old_end + _CONTEXT)], self.new[
            left : min(right, self.new_end + _CONTEXT)
        ]


def span_of(old: Block, new: Block, text_of: TextOf) -> Span | None:
    """None if either text is gone, as after a restart, or if the change is not in the text."""
    before, after = text_of(old), text_of(new)
    if before is None or after is None or before == after:
        return None
    start = common_start(before, after)
    tail = common_start(before[start:][::-1], after[start:][::-1])
    return Span(before, after, start, len(before) - tail, len(after) - tail)


def alike(old: Block, new: Block, text_of: TextOf) -> float:
    """The share of the larger block that both have, from 0 to 1."""
    if old.loose == new.loose:
        return 1.0
    larger = max(old.size, new.size, 1)
    if span := span_of(old, new, text_of):
        ends = span.start + len(span.old) - span.old_end
        lines = set(span.old.splitlines())
        return max(ends, sum(len(line) + 1 for line in span.new.splitlines() if line in lines)) / larger
    matched = len(set(old.sketch) & set(new.sketch))
    return min(old.size, new.size) / larger if matched and 2 * matched >= len(new.sketch) else 0.0


def common_start(a: str, b: str) -> int:
    low, high = 0, min(len(a), len(b))
    while low < high:  # comparing slices runs at C speed
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[low:middle] == b[low:middle] else (low, middle - 1)
    return low
