"""Recognising a request whose history has been replaced by a summary, with no help from the agent."""

from collections import Counter

from msgspec import Struct

from otelctx.analysis.lineage import TELLING, Link, answered_by, heads_alike
from otelctx.analysis.memory import Memory, key
from otelctx.analysis.request import Request, history_of, shared_prefix, size_of
from otelctx.analysis.spans import TextOf, alike
from otelctx.providers.hashing import marks
from otelctx.records.prompt import Block
from otelctx.records.state import CallState

_MESSAGES_SCANNED = 4
_CHARACTERS_SCANNED = 24_000
_SYSTEM_SCANNED = 4_000
_COLLAPSE, _COLLAPSED_BLOCKS = 0.7, 10


class Summary(Struct, frozen=True):
    link: Link  # to the last call before it
    evidence: str
    blocks: tuple[Block, ...]  # that hold the summary
    summariser: CallState | None = None


def quotation_keys(request: Request, memory: Memory, text_of: TextOf) -> dict[int, Block]:
    """For the calls whose replies this request may open with, each with the block that would quote it."""
    opening = [block for message in request.prompt.messages[:_MESSAGES_SCANNED] for block in message.blocks]
    keys, room = {}, _CHARACTERS_SCANNED
    # Some agents append the summary to the system prompt.
    closing = () if memory.latest(request.head_keys[0]) else request.prompt.system[-1:]
    for block in (*opening, *closing):
        if block.kind == "summary" and block.ref:
            keys[key("mark", block.ref)] = block
        elif block.kind in ("user", "summary", "summary_request", "reminder", "assistant", "system") and room > 0:
            text = text_of(block) or ""
            text = text[-min(room, _SYSTEM_SCANNED) :] if block.kind == "system" else text[:room]
            room -= len(text)
            keys |= {key("mark", mark): block for mark in marks(text)}
    return keys


def quoted(keys: dict[int, Block], memory: Memory) -> list[tuple[CallState, Block]]:
    """Calls most of whose reply turns up, newest first."""
    hits = [(memo, block) for found, block in keys.items() for memo in memory.find([found])]
    counts = Counter(memo.id for memo, _ in hits)
    whole = {
        memo.id: (memo, block) for memo, block in hits if block.ref or 2 * counts[memo.id] > len(set(memo.reply.marks))
    }
    return sorted(whole.values(), key=lambda pair: (pair[0].started or 0, pair[0].line or 0), reverse=True)


def find(
    request: Request, link: Link | None, quotes: list[tuple[CallState, Block]], memory: Memory, text_of: TextOf
) -> Summary | None:
    if link and link.diverges is None:
        return None
    tail = link if link and link.kind == "continues" else None
    for summariser, block in quotes:
        if found := _by_reply(request, tail, summariser, block, memory, text_of):
            return found
    if tail:
        return _by_kept_tail(request, tail, memory, text_of)
    return _by_new_head(request, memory)


def _summary(
    request: Request, before: CallState, evidence: str, blocks: list[Block], by: CallState | None = None
) -> Summary:
    diverges = shared_prefix(history_of(before.prompt), request.history)
    return Summary(Link(before, "compacts", True, diverges), evidence, tuple(blocks), by)


def _by_reply(
    request: Request, tail: Link | None, summariser: CallState, block: Block, memory: Memory, text_of: TextOf
) -> Summary | None:
    before = tail.parent if tail else memory.latest(key("thread", summariser.digests or summariser.branch))
    if not before or any(other.digest == block.digest for other in before.prompt.blocks()):
        return None
    if block.ref:
        return _summary(request, before, "provider", [block], summariser)
    asked = any(other.kind == "summary_request" for other in history_of(summariser.prompt)[-3:])
    if summariser.reply.tool_calls or (block.kind == "assistant" and (answered_by(request, before) or not asked)):
        return None
    if before.conversation not in (None, request.call.origin.conversation):
        return None
    dropped = sum(other.digest not in request.digests for other in history_of(before.prompt))
    if tail:
        return _summary(request, before, "reply", [block], summariser) if dropped > 1 else None
    # A new task may quote an old answer too, so look for a second sign.
    carried = summariser.turn or summariser.digests or len(summariser.prompt.messages) > 2
    worded = asked or block.kind == "summary"
    shrank = 2 * summariser.reply.size > block.size and len(request.prompt.messages) < len(before.prompt.messages)
    same_agent = any(heads_alike(request, memo, text_of) for memo in memory.find([key("thread", before.branch)]))
    if carried and dropped and (worded or (shrank and same_agent)) and (same_agent or asked):
        return _summary(request, before, "reply", [block], summariser)
    return None


def _by_kept_tail(request: Request, tail: Link, memory: Memory, text_of: TextOf) -> Summary | None:
    """Something new stands where many messages stood, and the latest ones follow it."""
    parent, at = tail.parent, tail.diverges or 0
    old, new = history_of(parent.prompt)[at:], request.history[at:]
    places = {block.digest: index for index, block in reversed(list(enumerate(old)))}
    kept = next((index for index, block in enumerate(new) if places.get(block.digest, 0) > index + 1), None)
    if kept is None:  # only the parent's reply is kept
        replayed = (message for message in request.prompt.messages if message.reply == parent.reply.digest)
        first = next((message.blocks[0] for message in replayed if message.blocks), None)
        if first not in new or len(request.prompt.messages) >= len(parent.prompt.messages):
            return None
        kept = new.index(first)
    removed = old[: places.get(new[kept].digest, len(old))]
    added = [block for block in new[:kept] if block.digest not in places and not block.ref]
    worded = [block for block in added if block.kind == "summary"]
    # A note that messages were dropped, or an opening message that was merely edited, leaves a sliding window.
    fresh = [
        block
        for block in added
        if block.size >= TELLING
        and block.kind in ("user", "reminder")
        and (_declared(parent, memory) or all(alike(other, block, text_of) < 0.8 for other in removed[:3]))
    ]
    # A window slides a little at a time. Most of it going at once, under a note or at the limit, is a collapse.
    collapsed = size_of(removed) > _COLLAPSE * size_of(old) and len(removed) > _COLLAPSED_BLOCKS
    thread = memory.thread(parent.branch)
    full = thread and (thread.refusals or "compact" in thread.crossed)
    if worded or fresh or (added and _declared(parent, memory)) or (collapsed and (added or full)):
        return _summary(request, parent, "kept_tail", worded or fresh[:1] or added[:1])
    return None


def _declared(memo: CallState, memory: Memory) -> bool:
    thread = memory.thread(memo.branch)
    return bool(thread and thread.pending and thread.pending.kind == "summary")


def _by_new_head(request: Request, memory: Memory) -> Summary | None:
    """Nothing is kept and no summariser was seen, so the predecessor must be both likely and due."""
    origin = request.call.origin
    nearby = memory.latest(*request.context_keys(), key("run", origin.run))
    before = nearby if nearby and (nearby.head == request.head or _declared(nearby, memory)) else None
    before = before or memory.latest(request.head_keys[0])
    thread = memory.thread(before.branch) if before else None
    if not before or not thread or origin.compacting or before.conversation != origin.conversation:
        return None
    known = {block.digest for block in history_of(before.prompt)}
    added = [block for block in request.history if block.digest not in known]
    worded = [block for block in added[:8] if block.kind == "summary" and not block.ref]
    if before is nearby and _declared(before, memory):
        return _summary(request, before, "declared", worded or added[:1])
    usage = request.call.usage
    shrank = usage and before.tokens and usage.prompt < before.tokens and len(before.prompt.messages) > 2
    forced = thread.refusals or ("compact" in thread.crossed and before.reply.tool_calls)
    # A one-line task may mention a summary too.
    likely = size_of(worded or (added[:1] if forced else ())) >= TELLING
    if shrank and likely and len(request.turns) < 2:
        return _summary(request, before, "new_head", worded or added[:1])
    return None
