"""Which of an agent's calls are built from one template."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import takewhile

from otelctx.analysis.lineage.differences import Unit, units
from otelctx.analysis.lineage.request import FROM_MODEL, size_of
from otelctx.records.prompt import OUTLINED_MESSAGES, Block, Prompt
from otelctx.records.stored import Recorded

ALIKE = 0.5  # of the text that recurs; tenants share more, and agents with only boilerplate in common share less
ALIKE_WITH_SAME_TOOLS = 0.2
COMMON = 0.25  # of the calls; rarer text, such as a document from a pool, counts for less
SLIGHT_HEAD = 500  # characters; with less, the instructions are in the opening message
MOST_TEMPLATES = 12  # of one agent and release


def opening(prompt: Prompt) -> tuple[Block, ...]:
    """The blocks before the model's first turn."""
    blocks = (block for message in prompt.messages[:OUTLINED_MESSAGES] for block in message.blocks)
    return tuple(takewhile(lambda block: block.kind not in FROM_MODEL and not block.ref, blocks))


def alike(calls: Sequence[Recorded]) -> list[list[Recorded]]:
    """The calls of each template, in the order given."""
    versions: defaultdict[tuple[Block, ...], list[int]] = defaultdict(list)
    for index, (_, state) in enumerate(calls):
        head = state.prompt.tools + state.prompt.system
        versions[head if size_of(head) >= SLIGHT_HEAD else head + opening(state.prompt)].append(index)
    chunks = {version: {*units(version)} for version in versions}
    sent = Counter[Unit]()
    for version, indexes in versions.items():
        sent.update(dict.fromkeys(chunks[version], len(indexes)))
    weights = {chunk: chunk[1] * min(1, (n - 1) / (COMMON * len(calls))) for chunk, n in sent.items() if n > 1}

    def weight(some: set[Unit]) -> float:
        return sum([weights[chunk] for chunk in some])

    groups: list[tuple[set[Unit], float, set[str], list[int]]] = []
    for version, indexes in versions.items():
        own, tools = chunks[version] & weights.keys(), {block.name for block in version if block.kind == "tool"}
        size = weight(own)
        for theirs, their_size, their_tools, members in groups:
            needed = ALIKE_WITH_SAME_TOOLS if tools and tools == their_tools else ALIKE
            if weight(own & theirs) >= needed * max(size, their_size):
                members += indexes
                break
        else:
            groups += [(own, size, tools, [*indexes])] if len(groups) < MOST_TEMPLATES else []
    return [[calls[index] for index in sorted(members)] for *_, members in groups]
