"""The regions of one template: where each stands, what it looks like and how often it changes."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from otelctx.analysis.cache.ruler import CHARACTERS_PER_TOKEN
from otelctx.analysis.lineage.differences import CHANCE_MATCH
from otelctx.analysis.lineage.request import weight_of
from otelctx.analysis.memory import hex_key
from otelctx.analysis.templates.alignment import Slot, slots
from otelctx.analysis.templates.grouping import opening
from otelctx.records import outline
from otelctx.records.call import Looks
from otelctx.records.findings import Break
from otelctx.records.outline import FIELDS, Chunk
from otelctx.records.prompt import Block
from otelctx.records.stored import Recorded
from otelctx.records.templates import Region, Template, TemplateBlock, Varies

MOSTLY = 0.75  # of the turns, or of the conversations, for a region to change with each
NEIGHBOURS = 8  # chunks kept from either side of a region


class Text:
    """Consecutive blocks as one row of chunks. A block with no outline is one chunk."""

    def __init__(self, blocks: tuple[Block, ...]) -> None:
        self.blocks = blocks
        rows = [outline.units(block.outline) or [block.digest] for block in blocks]
        self.units = tuple([unit for row in rows for unit in row])
        self.starts = list(accumulate(map(len, rows), initial=0))

    @cached_property
    def chunks(self) -> list[Chunk]:
        return [
            it for block in self.blocks for it in outline.unpack(block.outline) or [Chunk(0, block.size, 0, 0, 0, 0)]
        ]

    def place(self, index: int) -> tuple[int, int]:
        """The block that holds a chunk, and its line there."""
        index = min(index, len(self.units) - 1)
        block = bisect_right(self.starts, index) - 1
        return block, (_lines(self.blocks[block].outline) or [1])[index - self.starts[block]]


class Varying(NamedTuple):
    """A region, with its chunks in each call's `Text`."""

    section: Literal["tools", "system", "opening"]
    region: Region
    spans: dict[str, tuple[int, int]]  # by call
    values: Sequence[Hashable]  # on each call


class Fitted:
    """A template, fitted to the calls that were built from it."""

    def __init__(self, calls: Sequence[Recorded]) -> None:
        self.calls, self._text = calls, lru_cache(None)(Text)
        self.numbers = index = {it.call.id: number for number, it in enumerate(calls)}
        turns = ((it.call.parent or "", number) for number, it in enumerate(calls) if it.call.link == "continues")
        self._turns = [(index[parent], number) for parent, number in turns if parent in index]
        prompts = [it.state.prompt for it in calls]
        measured = [(it.state.sent, weight_of(it.state.prompt.blocks())) for it in calls[:1] if it.state.sent]
        self._per_weight = measured[0][0] / max(measured[0][1], 1) if measured else 1 / CHARACTERS_PER_TOKEN
        self.system = [self._text(prompt.system) for prompt in prompts]
        self.opening = [self._text(opening(prompt)) for prompt in prompts]
        self.opening_changes = any(self.opening[parent] is not self.opening[child] for parent, child in self._turns)
        self.varying = [
            *self._in_tools(),
            *self._regions("system", self.system),
            *self._regions("opening", self.opening),
        ]

    def template(self, regions: Sequence[Region]) -> Template:
        call, state = self.calls[-1]
        places, prompt = {region.where for region in regions}, state.prompt
        blocks = [
            TemplateBlock(where, (_lines(block.outline) or [1])[-1], self._tokens(weight_of([block])))
            for position, block in enumerate((*prompt.tools, *prompt.system, *self.opening[-1].blocks))
            if (where := prompt.place(position)) in places or block.kind == "system"
        ]
        return Template(
            id=hex_key(call.agent, call.release, self.calls[0].call.id),
            agent=call.agent,
            release=call.release,
            calls=len(self.calls),
            key_id=state.key_id,
            blocks=tuple(blocks),
            regions=tuple(regions),
        )

    def _tokens(self, weight: float) -> int:
        return round(weight * self._per_weight)

    def _in_tools(self) -> Iterator[Varying]:
        lists = [it.state.prompt.tools for it in self.calls]
        if len({*lists}) == 1:
            return
        names = [tuple([tool.name for tool in tools]) for tools in lists]
        if len({*names}) > 1:
            latest = next(tools for tools in reversed(lists) if tools)
            region = Region(
                where=latest[0].where.partition("[")[0],
                first_line=1,
                last_line=1,
                varies=self._varies(names),
                looks="a reordering" if len({*map(frozenset, names)}) == 1 else None,
                values=len({*names}),
                tokens=self._tokens(weight_of(latest)),
                static_behind=self._tokens(weight_of(self.system[-1].blocks)),
                problems=self._problems(lambda _, it: it.cause == "tools_changed" and it.lines is None),
                after=tuple([chunk.digest for chunk in outline.unpack(latest[0].outline)[:NEIGHBOURS]]),
            )
            yield Varying("tools", region, {}, names)
        by_name = [{tool.name: tool for tool in tools} for tools in lists]
        for name in by_name[-1]:
            if all(name in tools for tools in by_name) and len({tools[name].loose for tools in by_name}) > 1:
                yield from self._regions("tools", [self._text((tools[name],)) for tools in by_name])

    def _regions(self, section: Literal["tools", "system", "opening"], texts: list[Text]) -> Iterator[Varying]:
        versions = [*dict.fromkeys(texts)]
        if len(versions) < 2:
            return
        numbers = {text: number for number, text in enumerate(versions)}

        def values(slot: Slot) -> list[Hashable]:
            each = [text.units[start:end] for text, (start, end) in zip(versions, slot, strict=True)]
            return [each[numbers[text]] for text in texts]

        found: list[tuple[Slot, Varies]] = []
        for gap in slots([text.units for text in versions], [text.starts for text in versions]):
            for slot in [slot for slot in gap if len({*values(slot)}) > 1]:
                varies = self._varies(values(slot))
                if found and self._one_region(versions[-1], *found[-1], slot, varies):
                    found[-1] = [(a[0], b[1]) for a, b in zip(found[-1][0], slot, strict=True)], varies
                else:
                    found.append((slot, varies))
        for slot, _ in found:
            spans = {it.call.id: slot[numbers[text]] for it, text in zip(self.calls, texts, strict=True)}
            others = [other for other, _ in found if other is not slot]
            latest = max(at for at, (start, end) in enumerate(spans.values()) if start < end)
            static = self._static(texts[latest], [other[numbers[texts[latest]]] for other in (slot, *others)])
            yield Varying(
                section, self._region(section, texts, spans, latest, static, values(slot)), spans, values(slot)
            )

    @staticmethod
    def _static(text: Text, spans: list[tuple[int, int]]) -> list[int]:
        varying = {index for start, end in spans for index in range(start, end)}
        return [index for index in range(len(text.units)) if index not in varying]

    @staticmethod
    def _one_region(text: Text, before: Slot, its_varies: Varies, slot: Slot, varies: Varies) -> bool:
        """Whether two slots are lines of one passage."""
        (start, end), (then, last) = before[-1], slot[-1]
        apart = sum(chunk.size for chunk in text.chunks[end:then])
        same_block = start == end or then == last or text.place(end - 1)[0] == text.place(then)[0]
        return varies == its_varies and same_block and (not apart or (end - start > 1 and apart < CHANCE_MATCH))

    def _region(
        self,
        section: str,
        texts: list[Text],
        spans: dict[str, tuple[int, int]],
        latest: int,
        static: list[int],
        values: list[Hashable],
    ) -> Region:
        text, (start, end), prompt = texts[latest], [*spans.values()][latest], self.calls[latest].state.prompt
        (block, first), (last_block, last) = text.place(start), text.place(end - 1)
        if last_block != block:
            last = (_lines(text.blocks[block].outline) or [1])[-1]
        versions = {
            value: text.chunks[slice(*span)] for value, text, span in zip(values, texts, spans.values(), strict=True)
        }
        weights = {value: sum([chunk.weight for chunk in chunks]) for value, chunks in versions.items()}
        behind = sum(text.chunks[index].weight for index in static if index >= end)

        def holds(number: int, change: Break) -> bool:
            own, (start, end) = texts[number], spans[self.calls[number].call.id]
            if not (change.lines and own.units and change.position is not None):
                return False
            offset = self._offset(section, number, own)
            low, high = (
                (offset + it[0], it[1])
                for it in (own.place(max(start - (start == end), 0)), own.place(max(end - 1, start)))
            )
            return low <= (change.position, change.lines[0]) <= high

        return Region(
            where=prompt.place(self._offset(section, latest, text) + block),
            first_line=first,
            last_line=last,
            varies=self._varies(values),
            looks=_looks([*versions.values()]),
            values=len(versions),
            tokens=self._tokens(sum(map(weights.__getitem__, values)) / len(values)),
            static_behind=self._tokens(behind + (weight_of(prompt.system) if section == "tools" else 0)),
            problems=self._problems(holds),
            before=tuple([text.chunks[index].digest for index in static if index < start][-NEIGHBOURS:]),
            after=tuple([text.chunks[index].digest for index in static if index >= end][:NEIGHBOURS]),
        )

    def _offset(self, section: str, number: int, text: Text) -> int:
        """The position of the text's first block in that call's prompt."""
        prompt = self.calls[number].state.prompt
        if section == "tools":
            return prompt.tools.index(text.blocks[0])
        return len(prompt.tools) + len(prompt.system) * (section == "opening")

    def _problems(self, concerns: Callable[[int, Break], bool]) -> tuple[str, ...]:
        changes = (
            (number, change)
            for number, (call, _) in enumerate(self.calls)
            for loss in call.losses
            for change in (loss.changes if not loss.expected else ())
        )
        return tuple(dict.fromkeys(change.problem for number, change in changes if concerns(number, change)))

    def _varies(self, values: Sequence[Hashable]) -> Varies:
        within = sum([values[parent] != values[child] for parent, child in self._turns])
        if within:
            return "call" if within >= MOSTLY * len(self._turns) else "sometimes"
        distinct = len({*values})
        if distinct >= MOSTLY * (len(values) - len(self._turns)):
            return "conversation" if self._turns else "call"
        # A date moves on and never comes back. Tenants take turns.
        return "sometimes" if sum([a != b for a, b in pairwise(values)]) < distinct else "group"


def _looks(versions: list[list[Chunk]]) -> Looks | None:
    digests = [[chunk.digest for chunk in chunks] for chunks in versions]
    if all(own == digests[0] for own in digests):
        return "whitespace"
    if all(sorted(own) == sorted(digests[0]) for own in digests):
        return "a reordering"
    if max(map(len, versions)) > 1:
        return None
    [(field, count)] = Counter(FIELDS[chunk.field] for chunks in versions for chunk in chunks).most_common(1)
    same_wording = len({chunk.without_digits for chunks in versions for chunk in chunks}) == 1
    return field if 2 * count > len(versions) and (same_wording or field != "a counter") else None


@lru_cache(maxsize=256)
def _lines(packed: bytes) -> list[int]:
    return [*outline.lines(packed)]
