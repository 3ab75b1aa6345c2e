"""What is new in a request, noted while its text is still at hand. Nothing after this module sees text.

Which call a request goes on from is for analysis to decide. This only prepares for that: it says how each new block
differs from the one that last stood in its place, and which clauses the block could be quoting.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from math import inf

from msgspec.structs import replace

from otelctx.providers.edits import text_edit
from otelctx.providers.hashing import Hasher
from otelctx.records.call import Call, TextEdit
from otelctx.records.prompt import Block, Prompt

_REMEMBERED = 100_000  # messages and places; forgetting them only repeats some work
# Characters searched for quotations: at the start and end of one block, and in one request.
_START, _END, _SEARCHED = 64_000, 16_000, 256_000
_NEVER_QUOTE = ("tool", "thinking", "image", "cleared")
_TOOL_USE = ("tool_call", "tool_result")


class Novelty:
    def __init__(self, hasher: Hasher, text_of: Callable[[Block], str | None], show_text: bool) -> None:
        self._hasher, self._text_of, self._show_text = hasher, text_of, show_text
        self._sent: dict[int, float] = {}  # when each message and system block was first sent, and each reply given
        self._latest: dict[Hashable, Sequence[Block]] = {}  # what last stood in each place

    def examine(self, call: Call) -> Call:
        """Add `edits` and `quotes`. A request that failed leaves no trace, so that its retry is examined too."""
        if len(self._sent) + len(self._latest) > _REMEMBERED:
            self._sent, self._latest = {}, {}
        # Records may be read out of order, so a block is new unless an earlier call sent it.
        prompt, sent, now = call.prompt, self._sent.get, call.started or 0
        fresh = [index for index, message in enumerate(prompt.messages) if sent(message.digest, inf) > now]
        system = [block for block in prompt.system if sent(block.digest, inf) > now]
        places = dict(_places(prompt, fresh))
        pairs = {_first_difference(self._latest.get(place, ()), blocks) for place, blocks in places.items()}
        edits = tuple(filter(None, [self._edit(*pair) for pair in pairs if pair]))
        if call.answered:
            self._sent |= {each.digest: now for each in system}
            self._sent |= {prompt.messages[index].digest: now for index in fresh}
            self._sent[call.reply.digest] = now
            self._latest |= places
        return replace(call, edits=edits, quotes=self._quotes(prompt, system, fresh))

    def _edit(self, old: Block, new: Block) -> TextEdit | None:
        before, after = self._text_of(old), self._text_of(new)
        if before is None or after is None or before == after:
            return None
        return text_edit((old.digest, new.digest), before, after, self._show_text)

    def _quotes(self, prompt: Prompt, system: list[Block], fresh: list[int]) -> dict[int, tuple[int, ...]]:
        blocks = system + [block for index in fresh for block in prompt.messages[index].blocks]
        # Tool calls and results are large, and quote nothing, unless the client made them up to carry a summary.
        # Such a call comes before all real ones, and no reply gave it.
        calls = ((block, message) for message in prompt.messages for block in message.blocks if block.ref)
        first, message = next(calls, (None, None))
        made_up = first.ref if first and message and message.reply not in self._sent else None
        quotes, room = {}, _SEARCHED
        for block in blocks:
            if room <= 0 or block.kind in _NEVER_QUOTE or (block.kind in _TOOL_USE and block.ref != made_up):
                continue
            text = self._text_of(block) or ""
            searched = text if len(text) <= _START + _END else f"{text[:_START]}\n{text[-_END:]}"
            room -= len(searched)
            if found := self._hasher.marks(searched):
                quotes[block.digest] = tuple(found)
        return quotes


def _places(prompt: Prompt, fresh: list[int]) -> Iterator[tuple[Hashable, Sequence[Block]]]:
    """Each part of the request, under names by which its previous version can be found."""
    messages = prompt.messages
    task = messages[0].digest if messages else 0
    largest = max(prompt.system, key=lambda block: block.size, default=None)
    kit = sum([hash(tool.name) for tool in prompt.tools])
    for name in (task, kit, *(largest.sketch if largest else ())):
        yield ("tools", name), prompt.tools
        yield ("system", name), prompt.system
    for index in fresh:
        yield (
            messages[index - 1].digest if index else ("first", kit, largest and largest.digest),
            messages[index].blocks,
        )


def _first_difference(old: Sequence[Block], new: Sequence[Block]) -> tuple[Block, Block] | None:
    if old == new:
        return None
    return next(((a, b) for a, b in zip(old, new, strict=False) if a.digest != b.digest), None)
