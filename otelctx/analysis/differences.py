"""How two versions of a block differ: to the character where one process saw both, else from their outlines."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from otelctx.records.call import Call, Looks, TextEdit
from otelctx.records.outline import FIELDS, Chunk, lines, unpack
from otelctx.records.prompt import Block

Unit = tuple[int, int]  # the digest and size of a chunk, or of a block that has no outline
_QUESTION = 128  # characters by which two questions on one text may well differ in length


def edit_between(old: Block, new: Block, call: Call) -> TextEdit | None:
    """None if nothing shows where the change is. `call` is the one that sent `new`."""
    exact = next((edit for edit in call.edits if (edit.old, edit.new) == (old.digest, new.digest)), None)
    return exact or _from_outlines(old, new)


def _from_outlines(old: Block, new: Block) -> TextEdit | None:
    if not (old.outline and new.outline) or old.outline == new.outline:
        return None
    before, after = list(unpack(old.outline)), list(unpack(new.outline))
    same, numbers = _shared(before, after), list(lines(new.outline)) or [1]
    start = sum(chunk.size + 1 for chunk in after[:same])
    before, after = before[same:], after[same:]
    tail = _shared(before[::-1], after[::-1])
    before, after = before[: len(before) - tail], after[: len(after) - tail]
    looks = _looks_like(before, after)
    if looks and before and after and after[0].field:
        before, after = before[:1], after[:1]  # there may be more fields further on; the first is the one that costs
    old_end, new_end = (start + sum(chunk.size for chunk in chunks) for chunks in (before, after))
    first, last = (numbers[min(at, len(numbers) - 1)] for at in (same, same + max(len(after) - 1, 0)))
    return TextEdit(old.digest, new.digest, start, old_end, new_end, looks, None, (first, last))


def _shared(old: Sequence[object], new: Sequence[object]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(old), len(new)))


def _looks_like(before: list[Chunk], after: list[Chunk]) -> Looks | None:
    """Judged by the first chunk that differs."""
    if not (before and after):
        return FIELDS[(before or after)[0].field] if len(before or after) == 1 else None
    old, new = before[0], after[0]
    if old.digest == new.digest:
        return "whitespace"
    return FIELDS[new.field] if old.field == new.field or old.without_digits == new.without_digits != 0 else None


def describe(edit: TextEdit) -> str:
    if edit.lines:
        first, last = edit.lines
        place = f"line {first:,}" if first == last else f"lines {first:,}-{last:,}"
        said = f"{place} changed, within characters {edit.start:,}-{max(edit.old_end, edit.new_end):,}"
        verb = "holds" if edit.looks in FIELDS else "looks like"
        return f"{said}; it {verb} {edit.looks}" if edit.looks else said
    if edit.start == edit.new_end:
        said = f"{edit.old_end - edit.start:,} characters were removed at character {edit.start:,}"
    else:
        verb = "were inserted" if edit.start == edit.old_end else "changed"
        said = f"characters {edit.start:,}-{edit.new_end:,} {verb}"
    return f"{said}; it looks like {edit.looks}" if edit.looks else said


def grew(old: Block, new: Block, call: Call) -> bool:
    """Whether `new` is `old` with more at its end."""
    edit = edit_between(old, new, call) if new.size > old.size else None
    if edit and edit.lines:  # an outline cannot see into the last chunk, which the new text has joined
        last = unpack(old.outline)[-1].size  # less growth than that is as likely another question on the same text
        return edit.start > 0 and edit.start >= old.size - last and new.size - old.size > max(last, _QUESTION)
    return edit is not None and edit.start == old.size


def likeness(old: Block, new: Block, call: Call) -> float:
    """The share of the larger block that both have, from 0 to 1."""
    if old.loose == new.loose:
        return 1.0
    larger = max(old.size, new.size, 1)
    edit = edit_between(old, new, call)
    ends = edit.start + old.size - edit.old_end if edit and not edit.lines else 0
    if old.outline and new.outline:
        wording = {chunk.without_digits for chunk in unpack(old.outline) if chunk.field}
        known = set(units([old]))
        kept = [c.size for c in unpack(new.outline) if c[:2] in known or (c.field and c.without_digits in wording)]
        return min(1.0, max(ends, sum(kept)) / larger)
    matched = len(set(old.sketch) & set(new.sketch))
    return min(old.size, new.size) / larger if matched and 2 * matched >= len(new.sketch) else ends / larger


def units(blocks: Iterable[Block]) -> list[Unit]:
    """The smallest pieces by which text can be recognised somewhere else."""
    found: list[Unit] = []
    for block in blocks:
        found += [chunk[:2] for chunk in unpack(block.outline)] if block.outline else [(block.digest, block.size)]
    return found


def common_opening(old: Sequence[Block], new: Sequence[Block]) -> int:
    """The characters with which both begin, to the nearest chunk."""
    before = units(old)
    return length(before[: _shared(before, units(new))])


def longest_moved(old: Sequence[Block], new: Sequence[Block]) -> list[Unit]:
    """The longest stretch of text that both have after the point where they part."""
    before, after = units(old), units(new)
    same = _shared(before, after)
    later = set(before[same:])
    stretches = [list(run) for recurs, run in groupby(after[same:], later.__contains__) if recurs]
    return max(stretches, key=length, default=[])


def length(stretch: Iterable[Unit]) -> int:
    return sum([size for _, size in stretch])
