"""The tokens up to any place in a prompt.

Usage gives exact counts at a few places: where this prompt ends, where earlier ones ended, and where a read stopped.
Only between two of those are tokens estimated, from the weight of the text.
"""

from bisect import bisect_left
from collections.abc import Mapping

from otelctx.analysis.cache.footprint import Footprint

CHARACTERS_PER_TOKEN = 4  # of English
ERROR = 0.4  # of an estimated stretch; tokenisers differ by this much on code, tables and other languages
PROVIDERS_TEXT = 600  # tokens that a provider may add unseen, such as its instructions for tool use


class Ruler:
    def __init__(self, footprint: Footprint, counts: Mapping[int, int], tokens: int) -> None:
        """`counts` are by length in units, and `tokens` is the whole prompt's."""
        self._footprint, self._weight, length = footprint, footprint.weight, footprint.length
        self._ends, self._tokens = [length], [min(counts.get(length, tokens), tokens)]
        for end in sorted(counts, reverse=True):
            if end < self._ends[0] and counts[end] <= self._tokens[0]:  # else the server has since dropped some of it
                self._ends.insert(0, end)
                self._tokens.insert(0, counts[end])
        self._ends.insert(0, 0)
        self._tokens.insert(0, 0)

    def __call__(self, end: int) -> int:
        """The tokens in the first `end` units."""
        return round(self._measure(end)[0])

    def at_least(self, end: int) -> int:
        """What a read must reach if it went this far."""
        tokens, error, behind = self._measure(end)
        if error and any(block.kind == "image" for block in self._footprint.blocks[self._footprint.position(end) :]):
            return round(min(tokens - error, behind))  # a PDF may take far more tokens than its size suggests
        return round(tokens - error)

    def allows(self, end: int, count: int) -> bool:
        """Whether the first `end` units can have that many tokens."""
        tokens, error, _ = self._measure(end)
        return self.at_least(end) - PROVIDERS_TEXT <= count <= tokens + error + PROVIDERS_TEXT

    def _measure(self, end: int) -> tuple[float, float, float]:
        """The estimate, its error, and a floor that rests on nothing after `end`."""
        index = min(bisect_left(self._ends, end), len(self._ends) - 1)
        high = self._tokens[index]
        if end >= self._ends[index]:
            return high, 0, high
        low, start = self._tokens[index - 1], self._weight(self._ends[index - 1])
        behind, whole = self._weight(end) - start, self._weight(self._ends[index]) - start
        tokens = (high - low) * behind / max(whole, 1)
        floor = low + (1 - ERROR) * behind / CHARACTERS_PER_TOKEN
        return low + tokens, ERROR * min(tokens, high - low - tokens), floor
