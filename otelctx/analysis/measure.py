"""What one answered call leaves behind: its cache entry, and the state of its window."""

from msgspec import Struct
from msgspec.structs import replace

from otelctx.analysis import budget, composition
from otelctx.analysis.attribution import Loss
from otelctx.analysis.composition import CHARACTERS_PER_TOKEN
from otelctx.analysis.lineage import Link
from otelctx.analysis.request import Request, size_of
from otelctx.records.findings import Context
from otelctx.records.state import Branch, CallState

_RECENT = 0.3  # the weight of the latest call in the rate of growth


class Filling(Struct, frozen=True, gc=False):
    """The `CallState` fields that composition carries from call to call."""

    sizes: dict[str, int]
    unseen: int
    changing: tuple[str, ...]
    summary: tuple[int, ...]


def memo(
    request: Request, call_id: str, link: Link | None, loss: Loss, filled: Filling, thread: Branch, digests: str | None
) -> CallState:
    call, usage, parent = request.call, request.usage, link.parent if link else None
    measured = CallState(  # in steps, since Python is slow to pass more than fifteen keywords
        id=call_id,
        branch=thread.id,
        keys=request.own_keys(thread.id),
        conversation=call.origin.conversation,
        turn=thread.calls - 1,
        model=call.model,
        family=call.family,
        started=call.started,
        sent=usage.prompt if usage else None,
        tokens=request.tokens,
        cached=_left_in_cache(request, loss.reusable),
        lifetime=_lifetime(request, parent),
        warm=bool((usage and usage.read) or (parent and parent.warm and parent.route == call.route)),
        sizes=filled.sizes,
        unseen=filled.unseen,
    )
    if loss.drip or filled.summary or filled.changing:
        measured = replace(measured, drip=loss.drip, summary=filled.summary, changing=filled.changing)
    if not call.seen:
        return measured  # the rest serves only to compare requests
    return replace(
        measured,
        prompt=request.prompt,
        head=request.head,
        held=request.held,
        reply=call.reply,
        agent=call.origin.agent,
        parent=parent.id if parent else None,
        opening=link.parent.opening if link and link.kind in ("continues", "rewinds") else len(request.history),
        digests=digests,
        route=call.route,
        line=call.origin.line,
        duration=call.duration,
        first_byte=call.first_byte,
        cost_usd=call.cost_usd,
        cleared_tokens=call.edit.cleared_tokens,
    )


def _left_in_cache(request: Request, reusable: int | None) -> int | None:
    call = request.call
    usage = call.passes[-1] if call.passes and call.summed == 1 else request.usage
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


def _lifetime(request: Request, parent: CallState | None) -> int | None:
    call, rules = request.call, request.call.rules
    if request.prompt.markers and rules.needs_marker:
        return request.prompt.markers[-1].lifetime or None
    if not call.seen and call.usage:
        if call.usage.write:
            return rules.longest_lifetime if call.usage.write_long else rules.lifetime
        return parent.lifetime if parent else rules.longest_lifetime
    return rules.lifetime


def filling(request: Request, link: Link | None, summary: tuple[int, ...]) -> Filling:
    prompt, tokens = request.prompt, request.tokens
    sizes: dict[str, int] = {}
    added, unseen = prompt.messages, None
    changing = link.parent.changing if link else ()
    if link:
        parent = link.parent
        if parent.head != request.head:
            before = {block.digest for block in parent.prompt.system}
            changing = tuple(b.where for b in prompt.system if b.where in changing or b.digest not in before)
        if link.kind != "shares_head":
            summary, unseen = summary or parent.summary, parent.unseen
            if link.direct and link.kind != "compacts":
                added, sizes = added[len(parent.prompt.messages) :] if request.head else added, parent.sizes
    sizes = composition.history_sizes(added, summary, sizes)
    if not (tokens and (request.held or request.call.rules.named_cache)):
        return Filling(sizes, 0, changing, summary)
    if unseen is None or unseen > tokens // 2:
        head = size_of(prompt.tools + prompt.system)
        hidden = max(0, tokens - (head + sum(sizes.values())) // CHARACTERS_PER_TOKEN)
        unseen = hidden if unseen is None else min(unseen, max(hidden, tokens // 2))
    return Filling(sizes, unseen, changing, summary)


def context(
    request: Request, filled: Filling, thread: Branch, limit: int | None, shed: bool
) -> tuple[Context | None, float, tuple[str, ...]]:
    """With the thread's new rate of growth, and the lines that it has crossed by now.

    `shed` says that this call follows a compaction, after which the lines can be crossed anew.
    """
    tokens, growth, before = request.tokens, thread.growth, thread.crossed
    if not tokens:
        return None, growth, before
    if thread.tokens and not shed and tokens > thread.tokens:
        growth += (tokens - thread.tokens - growth) * (_RECENT if growth else 1)
    prompt, rules = request.prompt, request.call.rules
    sizes = composition.head_sizes(prompt, filled.changing) | filled.sizes if request.head else filled.sizes
    # A prompt that was answered although it is past the listed window shows that the listing is wrong.
    lines = budget.lines_for(rules.window if rules.window and tokens <= rules.window else None, rules.max_output, limit)
    parts, left = composition.scaled(sizes, tokens, filled.unseen), budget.calls_left(lines, tokens, growth)
    found = Context(tokens, parts, lines, (), left)
    if request.head:
        unmarked = rules.needs_marker and (not prompt.markers or prompt.markers[-1].position < prompt.length() - 1)
        deferred = sum([block.kind == "tool" for block in prompt.aside])
        found = replace(found, deferred_tools=deferred, tail_unmarked=unmarked)
    if not (passed := budget.passed(lines, tokens)):
        return found, growth, () if shed else before
    before = tuple(name for name in before if name in passed) if shed else before
    crossed = tuple([name for name in passed if name not in before])
    overdue = "compact" in passed and "compact" in before and not shed and not request.asks_for_summary
    return replace(found, crossed=crossed, overdue=overdue), growth, before + crossed
