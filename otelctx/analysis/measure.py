"""What one answered call leaves behind: its cache entry, and the state of its window."""

from msgspec import Struct
from msgspec.structs import replace

from otelctx.analysis import budget, composition
from otelctx.analysis.composition import CHARACTERS_PER_TOKEN
from otelctx.analysis.lineage import Link
from otelctx.analysis.request import Request, size_of
from otelctx.records.call import Call, Usage
from otelctx.records.findings import Context
from otelctx.records.memory import Memo, Thread

_RECENT = 0.3  # the weight of the latest call in the rate of growth


class Filling(Struct, frozen=True):
    """The `Memo` fields that composition carries from call to call."""

    sizes: dict[str, int]
    unseen: int
    changing: tuple[str, ...]
    summary: tuple[int, ...]


def first_pass(call: Call) -> Usage | None:
    """The only usage that can be compared with the parent's."""
    usage = call.passes[0] if call.passes else call.usage
    if usage and call.summed > 1 and not call.passes:
        # The first pass is somewhere in the sum, so only a loss that shows in the sum is certain.
        return replace(usage, prompt=usage.prompt // call.summed)
    return usage


def context_tokens(call: Call) -> int | None:
    if call.summed > 1 and call.usage:
        return call.usage.prompt // call.summed
    usage = call.passes[-1] if call.passes else call.usage
    return usage.prompt if usage else None


def left_in_cache(request: Request, reusable: int | None) -> int | None:
    call = request.call
    usage = call.passes[-1] if call.passes and call.summed == 1 else first_pass(call)
    if not usage or usage.read is None:
        return None
    if call.rules.named_cache:
        return usage.read
    if call.summed > 1 and not call.passes:
        return min(usage.prompt, max(usage.write or 0, reusable or 0)) if call.rules.needs_marker else reusable
    bills_writes = usage.write or (usage.write == 0 and usage.read and request.prompt.markers)
    if not call.rules.needs_marker and (call.rules.known or not bills_writes):
        return usage.prompt
    if usage.write is None:  # a gateway that does not pass writes on
        markers, blocks = request.prompt.markers, request.blocks
        return usage.prompt * size_of(blocks[: markers[-1].position + 1]) // max(size_of(blocks), 1) if markers else 0
    # Some gateways report the same tokens as both read and written.
    return usage.read if usage.read == usage.write else min(usage.prompt, usage.read + usage.write)


def lifetime_of(request: Request, parent: Memo | None) -> int | None:
    call, rules = request.call, request.call.rules
    if request.prompt.markers and rules.needs_marker:
        return request.prompt.markers[-1].lifetime or None
    if not call.seen and call.usage:
        if call.usage.write:
            return rules.longest_lifetime if call.usage.write_long else rules.lifetime
        return parent.lifetime if parent else rules.longest_lifetime
    return rules.lifetime


def filling(request: Request, link: Link | None, summary: tuple[int, ...], tokens: int | None) -> Filling:
    prompt, parent = request.prompt, link.parent if link else None
    changing = parent.changing if parent else ()
    if parent and parent.head != request.head:
        before = {block.digest for block in parent.prompt.system}
        changing = tuple(b.where for b in prompt.system if b.where in changing or b.digest not in before)
    follows = parent if link and link.kind != "shares_head" else None
    summary = summary or (follows.summary if follows else ())
    if follows and link and link.direct and link.kind != "compacts":
        added = prompt.messages[len(follows.prompt.messages) :] if request.head else prompt.messages
        sizes = composition.history_sizes(added, summary, follows.sizes)
    else:
        sizes = composition.history_sizes(prompt.messages, summary, {})
    unseen = 0
    if tokens and (request.held or request.call.rules.named_cache):
        head = size_of(prompt.tools + prompt.system) if request.head_length else 0
        hidden = max(0, tokens - (head + sum(sizes.values())) // CHARACTERS_PER_TOKEN)
        unseen = min(follows.unseen, max(hidden, tokens // 2)) if follows else hidden
    return Filling(sizes, unseen, changing, summary)


def context(
    request: Request, tokens: int, filled: Filling, thread: Thread, limit: int | None, shed: bool
) -> tuple[Context, Thread]:
    """`shed` says that this call follows a compaction, after which the lines can be crossed anew."""
    prompt, rules = request.prompt, request.call.rules
    sizes = composition.head_sizes(prompt, filled.changing) | filled.sizes if request.head else filled.sizes
    parts = composition.scaled(sizes, tokens, filled.unseen)
    # A prompt that was answered although it is past the listed window shows that the listing is wrong.
    window = rules.window if rules.window and tokens <= rules.window else None
    lines = budget.lines_for(window, rules.max_output, limit)
    passed = budget.passed(lines, tokens)
    before = tuple(name for name in thread.crossed if name in passed) if shed else thread.crossed
    crossed = tuple([name for name in passed if name not in before]) if passed else ()
    growth = thread.growth
    if thread.tokens and not shed and tokens > thread.tokens:
        growth += (tokens - thread.tokens - growth) * (_RECENT if growth else 1)
    markers = prompt.markers
    found = Context(
        tokens,
        parts,
        lines,
        crossed,
        budget.calls_left(lines, tokens, growth),
        overdue="compact" in passed and "compact" in before and not shed and not request.asks_for_summary,
        deferred_tools=sum([block.kind == "tool" for block in prompt.aside]) if prompt.aside else 0,
        tail_unmarked=bool(request.head and rules.needs_marker)
        and (not markers or markers[-1].position < prompt.length() - 1),
    )
    return found, replace(thread, tokens=tokens, growth=growth, crossed=before + crossed, parts=parts)
