"""A prompt as a row of hashed units, in the order in which the provider reads them.

A block is one unit. In the head and the opening messages its outline comes first, so that a prefix can end inside it.
Each tier opens with a unit for the settings that void it, so that a changed setting is a changed prefix like any other.

    model, route | tools... | speed | line line line system[0] | thinking | line line messages[0] | messages[1] ...
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, chain
from math import inf

from xxhash import xxh3_64_intdigest

from otelctx.analysis.cache.index import UNIT, Mark
from otelctx.analysis.memory import key
from otelctx.records.call import Rules
from otelctx.records.outline import unpack
from otelctx.records.prompt import OUTLINED_MESSAGES, Block, Marker, Prompt

_SAMPLED_CHUNKS = (4, 16, 64, 256)  # into a block; each is about as far again as a loss that is worth finding
_MOST_KEYS = 24


class Footprint:
    def __init__(self, prompt: Prompt, rules: Rules, cache: object = None) -> None:
        """`cache` tells apart caches that share no entries."""
        self.prompt = prompt
        messages = [message.blocks for message in prompt.messages]
        opening = tuple(chain.from_iterable(messages[:OUTLINED_MESSAGES]))
        later = list(chain.from_iterable(messages[OUTLINED_MESSAGES:]))
        self.blocks = [*prompt.tools, *prompt.system, *opening, *later]
        self.outlined = len(self.blocks) - len(later)
        pieces: list[bytes] = []
        self.ends: list[int] = []  # of each block, in units
        self.tiers: dict[str, int] = {}  # the unit with which each opens
        at = 0
        for tier, blocks in ("tools", prompt.tools), ("system", prompt.system), ("messages", opening):
            settings = sorted([item for item in prompt.params.items() if rules.voids.get(item[0]) == tier])
            pieces.append(unit(key(tier, cache, settings)))
            self.tiers[tier], at = at, at + 1
            for block in blocks:
                pieces += block.outline, unit(block.digest)
                self.ends.append(at := at + len(block.outline) // UNIT + 1)
        self.units = b"".join(pieces) + array("Q", [block.digest for block in later]).tobytes()
        self.length = at + len(later)
        self.ends += range(at + 1, self.length + 1)
        self._weights = list(accumulate([block.weight or block.size for block in self.blocks], initial=0))

    @property
    def ends_in_chunks(self) -> bool:
        return 0 < len(self.blocks) == self.outlined and bool(self.blocks[-1].outline)

    def start(self, position: int) -> int:
        """The unit with which a block begins. Past the last block, that is the end."""
        if position >= len(self.blocks):
            return self.length
        return self.ends[position] - 1 - (len(self.blocks[position].outline) // UNIT if position < self.outlined else 0)

    def position(self, unit: int) -> int:
        """The block that holds that unit."""
        return bisect_right(self.ends, unit)

    def weight(self, end: int) -> int:
        """Of the first `end` units: the characters of English that would take as many tokens."""
        position = bisect_right(self.ends, end)
        before = self._weights[position]
        if (inside := end - self.start(position)) <= 0:
            return before
        chunks = _chunk_weights(self.blocks[position].outline)
        return before + (self._weights[position + 1] - before) * chunks[inside] // max(chunks[-1], 1)

    def marks(self, rules: Rules, markers_shown: bool, lifetime: float | None) -> tuple[Mark, ...]:
        """Where markers are not needed or not shown, the whole prompt is taken to be cached, for `lifetime`."""
        if not (rules.needs_marker and markers_shown):
            return (Mark(self.length, lifetime or inf),) if rules.caches else ()
        markers = [marker for marker in self.prompt.markers if 0 <= marker.position < len(self.ends)]
        return tuple([Mark(self.ends[it.position], it.lifetime or inf, self._reach(it, rules)) for it in markers])

    def _reach(self, marker: Marker, rules: Rules) -> int:
        if not rules.lookback or marker.position < rules.lookback:
            return 0
        passed = 0
        for position in range(marker.position, 0, -1):
            passed += positions(self.blocks[position], self.blocks[position - 1], rules)
            if passed >= rules.lookback:
                return self.ends[position]
        return 0

    def keys(self, blocks: int) -> list[int]:
        """For some prefixes of the first `blocks` blocks. By these, a store finds the calls that began alike."""
        ends = sorted({*self._sampled(min(blocks, self.outlined))})
        return [key("prefix", self.digest(end)) for end in ends[-_MOST_KEYS:]]

    def digest(self, end: int) -> int:
        return xxh3_64_intdigest(memoryview(self.units)[: end * UNIT])

    def _sampled(self, blocks: int) -> Iterator[int]:
        for position in range(max(len(self.prompt.tools) - 1, 0), blocks):
            start, end = self.start(position), self.ends[position]
            yield from (start + chunks for chunks in _SAMPLED_CHUNKS[: bisect_left(_SAMPLED_CHUNKS, end - start)])
            yield end


def positions(block: Block, before: Block, rules: Rules) -> int:
    """How much of a marker's look-back a block uses up: 1 or 0."""
    in_a_run = block.kind == before.kind and block.kind in ("tool_call", "tool_result")
    if rules.positions == "turns":
        return block.kind == "user" or (block.kind == "tool_result" and not in_a_run)
    return rules.positions == "blocks" or not in_a_run


def unit(digest: int) -> bytes:
    return digest.to_bytes(UNIT, "little")


@lru_cache(maxsize=256)
def _chunk_weights(outline: bytes) -> list[int]:
    return list(accumulate([chunk.weight for chunk in unpack(outline)], initial=0))
