"""What one answered call leaves behind: its cache entry, and the state of its window."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from otelctx.analysis.cache.ruler import CHARACTERS_PER_TOKEN
from otelctx.analysis.compaction.summaries import Summary
from otelctx.analysis.lineage.differences import length, units
from otelctx.analysis.lineage.parents import Link
from otelctx.analysis.lineage.request import Request, size_of
from otelctx.analysis.window import budget, composition
from otelctx.records.call import Reply
from otelctx.records.events import Compaction
from otelctx.records.findings import Context, Lines
from otelctx.records.prompt import Prompt
from otelctx.records.state import Branch, CallState

_RECENT = 0.3  # the weight of the latest call in the rate of growth


class Filling(Struct, frozen=True, gc=False):
    """The `CallState` fields that composition carries from call to call."""

    sizes: dict[str, int]
    unseen: int
    changing: dict[str, int]
    summary: tuple[int, ...]


def turns_missed(request: Request, link: Link | None, summary: Summary | None, branch: Branch) -> int:
    """The calls between the parent and this one that went to another host. The history still shows their replies."""
    if not link or link.direct or link.parent.history_on_server or link.kind not in ("continues", "compacts"):
        return 0
    if summary and branch.stride == 1 and branch.calls > 1:
        return 0  # every turn so far was seen, so these were made up, as when files are put back as tool results
    known = {message.digest for message in link.parent.prompt.messages}
    summarising = set(summary.blocks if summary else ())
    turns, before = 0, False
    for message in request.prompt.messages:
        fresh = message.from_model and message.digest not in known and summarising.isdisjoint(message.blocks)
        seen = message.digest in known or message.reply == link.parent.reply.digest
        if seen and message.from_model and any(block.ref for block in message.blocks):
            turns, before = 0, False  # what stands before a tool call that the parent held or made is older than it
        turns, before = turns + (fresh and not before), fresh
    grew = len(request.prompt.messages) > len(link.parent.prompt.messages)
    edited_in_place = link.kind == "continues" and link.diverges is not None and grew
    # A turn that was merely rewritten looks new too, so in a history that only grew, count from its length.
    most = (len(request.prompt.messages) - len(link.parent.prompt.messages)) // 2 if edited_in_place else turns
    return max(0, min(turns, most) - 1)


def advanced(branch: Branch, missed: int) -> Branch:
    return replace(branch, missed=branch.missed + missed, stride=max(branch.stride, missed + 1)) if missed else branch


def counted(branch: Branch, request: Request, parts: dict[str, int], side_call: bool) -> Branch:
    """The branch with this call added. A side call belongs to its conversation, but is no turn of it."""
    call = request.call
    if side_call:
        return replace(branch, other_calls=branch.other_calls + 1)
    # The call after a refusal may be a summariser that is shown less, so the refused prompt still says what built up.
    tokens, parts = (None, {}) if branch.refusals else (request.tokens, parts)
    return replace(
        branch,
        calls=branch.calls + 1,
        refusals=0,
        overloaded="" if branch.overloaded == call.family else branch.overloaded,
        tokens=tokens or branch.tokens,
        shortest=min(filter(None, (branch.shortest, request.tokens)), default=None),
        parts=parts or branch.parts,
    )


def state(
    request: Request,
    call_id: str,
    link: Link | None,
    reusable: int | None,
    filled: Filling,
    branch: Branch,
    source: Branch | None,
) -> CallState:
    call, usage, parent = request.call, request.usage, link.parent if link else None
    measured = CallState(
        id=call_id,
        branch=branch.id,
        keys=request.own_keys(branch.id, side_call=bool(source), opens=not (link and link.direct)),
        conversation=call.origin.conversation,
        release=call.origin.release,
        turn=0 if source else branch.calls,
        model=call.model,
        family=call.family,
        started=call.started,
        cost_usd=call.cost_usd,
        sent=usage.prompt if usage else None,
        read=usage.read if usage else None,
        tokens=request.tokens,
        cached=_left_in_cache(request, reusable),
        lifetime=_lifetime(request, parent),
        warm=bool((usage and usage.read) or (parent and parent.warm and parent.route == call.route)),
        sizes=filled.sizes,
        unseen=filled.unseen,
        changing=filled.changing,
        summary=filled.summary,
    )
    if not call.seen:
        # The rest serves only to compare requests.
        measured = replace(measured, reply=Reply(truncated=True)) if call.reply.truncated else measured
        return replace(measured, prompt=Prompt(params=call.prompt.params)) if call.prompt.params else measured
    goes_on = parent and link and link.kind in ("continues", "rewinds")
    return replace(
        measured,
        prompt=request.prompt,
        head=request.head,
        visible=call.visible,
        history_on_server=request.history_on_server,
        reply=call.reply,
        agent=call.origin.agent,
        parent=parent.id if parent else None,
        opening=parent.opening if parent and goes_on else len(request.history),
        source=source.id if source else None,
        static=parent.static if parent and goes_on else link.static if link else None,
        route=call.route,
        line=call.origin.line,
        duration=call.duration,
        first_byte=call.first_byte,
        key_id=call.key_id,
        tier=call.tier,
        host=call.origin.host,
        cleared_tokens=call.edit.cleared_tokens,
        compacted=call.edit.compaction == "done",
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
    # A span may leave out the writes. So does Codex's log, for a provider that places its own markers.
    writes_hidden = (usage.write is None and call.visible == "messages") or (
        request.rules.implicit_marker and not (call.seen or usage.write)
    )
    if not request.rules.needs_marker or writes_hidden:
        return usage.prompt
    if usage.write is None:  # a gateway that does not pass writes on
        markers, blocks = request.prompt.markers, request.blocks
        return usage.prompt * size_of(blocks[: markers[-1].position + 1]) // max(size_of(blocks), 1) if markers else 0
    # Some gateways report the same tokens as both read and written.
    return usage.read if usage.read == usage.write else min(usage.prompt, usage.read + usage.write)


def _lifetime(request: Request, parent: CallState | None) -> int | None:
    call, rules = request.call, request.rules
    if request.prompt.markers and rules.needs_marker:
        return request.prompt.markers[-1].lifetime or None
    if not call.shows("markers") and call.usage and not rules.best_effort:
        if call.usage.write:
            return rules.longest_lifetime if call.usage.write_long else rules.lifetime
        return parent.lifetime if parent else rules.longest_lifetime
    return rules.lifetime


def filling(request: Request, link: Link | None, summary: tuple[int, ...]) -> Filling:
    prompt, tokens = request.prompt, request.tokens
    sizes: dict[str, int] = {}
    added, unseen = prompt.messages, None
    changing = link.parent.changing if link and link.kind != "side_call" else {}
    if link and link.kind != "side_call":
        parent = link.parent
        # A summariser that has neither the agent's tools nor its system prompt is no change to that prompt.
        if parent.head != request.head and bool(parent.prompt.tools) == bool(prompt.tools):
            before = {*units(parent.prompt.system)}
            novel = {b.where: length(chunk for chunk in units([b]) if chunk not in before) for b in prompt.system}
            changing = {where: most for where, size in novel.items() if (most := max(size, changing.get(where, 0)))}
        if link.same_branch:
            earlier = request.digests.intersection(parent.summary) if summary else ()  # some agents pile them up
            summary, unseen = (*earlier, *summary) if summary else parent.summary, parent.unseen
            if link.direct and link.kind != "compacts":
                added, sizes = added[len(parent.prompt.messages) :] if request.head else added, parent.sizes
    sizes = composition.history_sizes(added, summary, sizes)
    if not (tokens and (request.history_on_server or request.call.rules.named_cache)):
        return Filling(sizes, 0, changing, summary)
    # What no request shows is worked out once, when it is most of the prompt, and then stays the same.
    hidden = max(0, tokens - (size_of(prompt.tools + prompt.system) + sum(sizes.values())) // CHARACTERS_PER_TOKEN)
    return Filling(sizes, hidden if unseen is None or unseen >= tokens else unseen, changing, summary)


def estimated_parts(request: Request, filled: Filling) -> dict[str, int]:
    """What fills the window of a call that reported no usage, as a stream does unless it is asked to."""
    if not request.head:
        return {}
    sizes = composition.head_sizes(request.prompt, filled.changing, filled.summary) | filled.sizes
    return {part: size // CHARACTERS_PER_TOKEN for part, size in sizes.items()}


def overflowed(branch: Branch, request: Request, link: Link | None) -> Branch:
    """A prompt that is refused as too long may be the only one to hold what filled the window."""
    parts = estimated_parts(request, filling(request, link, ()))
    stated = request.call.overflow_size and request.call.overflow_size.prompt
    return replace(branch, parts=parts, tokens=stated or sum(parts.values())) if parts else branch


def context(
    request: Request, filled: Filling, branch: Branch, limit: int | None, found: Sequence[Compaction]
) -> tuple[Context | None, Branch]:
    """With the branch's new rate of growth, and the lines that it has crossed by now."""
    tokens, growth, before = request.tokens, branch.growth, branch.crossed
    if not tokens:
        return None, branch
    emptied = any(each.settled and not each.failed for each in found)  # so the lines can be crossed anew
    if branch.tokens and not emptied and tokens > branch.tokens:
        growth += (tokens - branch.tokens - growth) * (_RECENT if growth else 1)
    prompt, rules = request.prompt, request.rules
    sizes = composition.head_sizes(prompt, filled.changing, filled.summary) if request.head else {}
    if request.call.edit.post_tokens:  # the server has replaced the history that the request shows
        sizes["summary"] = max(1, tokens * CHARACTERS_PER_TOKEN - sum(sizes.values()))
    else:
        sizes |= filled.sizes
    lines = budget.lines_of(request.call, tokens, limit, branch.compacts_at)
    measured = Context(tokens, composition.scaled(sizes, tokens, filled.unseen), lines)
    passed = budget.passed(lines, tokens)
    before = tuple([name for name in before if name in passed]) if emptied else before
    crossed = tuple([name for name in passed if name not in before])
    stuck = "compact" in passed and "compact" in before and not emptied and not request.summarises
    measured = replace(
        measured,
        crossed=crossed,
        calls_left=budget.calls_left(lines, tokens, growth),
        overdue=stuck and lines is not None and _should_compact(request, lines),
        deferred_tools=sum([block.kind == "tool" for block in prompt.aside]),
        tail_unmarked=bool(request.call.shows("markers") and rules.needs_marker and not request.marked_to_the_end),
    )
    return measured, replace(branch, growth=growth, crossed=before + crossed, window=lines.window if lines else None)


def _should_compact(request: Request, lines: Lines) -> bool:
    """A line that was only learnt may be wrong, and a chat about one long document has no history to summarise."""
    if lines.learnt or lines.source != "model":
        return not lines.learnt
    sizes = [size_of(request.prompt.system), *(size_of(message.blocks) for message in request.prompt.messages)]
    return not request.call.seen or 2 * max(sizes) < sum(sizes)
