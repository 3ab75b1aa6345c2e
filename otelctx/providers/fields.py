"""Recognising the values that programs fill in anew each time: clocks, dates, ids and counters."""

import re
from functools import lru_cache

from otelctx.records.outline import FIELDS, Field

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_PATTERNS: dict[Field, str] = {  # the first that matches names the value
    "a timestamp": r"(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?|\b1[6-9]\d{8}(?:\d{3}|\.\d+)?\b",
    "a date": rf"\d{{4}}[-/]\d\d[-/]\d\d|\d\d?[/.]\d\d?[/.]\d{{4}}|\b{_MONTH} \d\d?\b|\b\d\d? {_MONTH}"
    r"|\b(?:mon|tues|wednes|thurs|fri|satur|sun)day\b",
    "an id": r"\b(?=[\w-]*\d)(?=[\w-]*[a-z])[\w-]{8,}|\b\d{8,}|\b(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{5,}\b",
    "a counter": r"\d+",
}
PATTERNS = {name: re.compile(pattern, re.IGNORECASE) for name, pattern in _PATTERNS.items()}
_DIGIT = re.compile(r"\d")
_NEAR_DIGIT = 120  # characters searched around a line's first digit, so that a very long line costs no more


def field_in(line: str) -> int:
    """The index in `FIELDS` of what a line holds. Counters are left out, since any number could be one."""
    digit = _DIGIT.search(line)
    return _first_field(line[max(0, digit.start() - _NEAR_DIGIT) : digit.start() + 3 * _NEAR_DIGIT]) if digit else 0


def holds_field(text: str) -> bool:
    return bool(_DIGIT.search(text)) and any(map(field_in, text.splitlines()))


@lru_cache(maxsize=4_096)  # a prompt with a clock in it comes again with all its other lines unchanged
def _first_field(text: str) -> int:
    return next((index for index, name in enumerate(FIELDS) if name and PATTERNS[name].search(text)), 0)
