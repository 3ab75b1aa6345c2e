"""Recognising a compaction by its shape, with no help from the agent and in any language.

    7  H q1 r1 ... q7           the conversation
    8  S "q1 r1 ... q7 r7"      a side call, which quotes that history as text and gets the reply r8
    9  H "Notes: r8" q7 r7 q8   the same agent again: most of its history is gone, and r8 stands there instead

Call 9 shows the compaction. Call 8 is its summariser, and call 7 is the parent of both. A summariser may also be an
ordinary continuation of the conversation, and some agents have none that can be seen.
"""

from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from otelctx.analysis import differences
from otelctx.analysis.composition import CHARACTERS_PER_TOKEN
from otelctx.analysis.lineage import DISTINCTIVE, Link, heads_alike, shared_system
from otelctx.analysis.memory import Memory, key
from otelctx.analysis.request import FROM_MODEL, Request, history_of, last_turn, shared_prefix, size_of
from otelctx.records.prompt import Block
from otelctx.records.state import Branch, CallState

_BRANCHES_TRIED = 4
_WORTH_SUMMARISING = 40_000  # characters of history; agents set their triggers above these 10,000 tokens
_COLLAPSE, _COLLAPSED_BLOCKS = 0.7, 10  # a window slides a little at a time; this much at once is a compaction
_LONG_ARGUMENTS = 500  # characters; more than a path or a command
_EDITED = 0.8  # an opening message this like the old one was edited, and is no summary


class Summary(Struct, frozen=True):
    link: Link  # to the last call before it
    evidence: str
    blocks: tuple[Block, ...]  # that hold the summary
    summariser: CallState | None = None
    pre_tokens: int | None = None  # where the last call before it does not show that
    unsent: dict[str, int] = {}  # tokens, by part, that joined the history after that call and went with it


def quotation_keys(request: Request) -> list[int]:
    """For the calls whose replies or messages this request may quote."""
    sealed = [block.ref for block in request.history if block.kind == "summary" and block.ref]
    replies = [key("reply", message.reply) for message in request.prompt.messages[:_BRANCHES_TRIED] if message.reply]
    return [*sealed, *replies, *chain.from_iterable(request.call.quotes.values())]


def find(request: Request, link: Link | None, quoted: list[CallState], memory: Memory) -> Summary | None:
    """`link` is what lineage found, and `quoted` holds the calls that `quotation_keys` led to, newest first."""
    tail = link if link and link.kind == "continues" and link.diverges is not None else None
    for summariser in quoted:
        block = _quotation_of(summariser, request)
        if block and (found := _by_reply(request, tail, summariser, block, memory)):
            return found
    if tail:
        return _by_kept_tail(request, tail, memory)
    return None if link and link.diverges is None else _by_new_head(request, memory)


def _quotation_of(state: CallState, request: Request) -> Block | None:
    """The block of the request that holds that call's reply."""
    reply = state.reply
    if reply.tool_calls and not state.source:
        return None  # an agent at work, which may be briefing a subagent
    for message in request.prompt.messages:
        if message.reply == reply.digest != 0 and reply.size >= DISTINCTIVE:
            return next(block for block in message.blocks if block.kind == "assistant")
    sealed = (block for block in request.history if block.kind == "summary" and block.ref in reply.marks)
    return next(chain(sealed, (block for block in request.blocks if request.quotes(block, reply.marks))), None)


def _summary(
    request: Request, before: CallState, evidence: str, blocks: list[Block], by: CallState | None = None
) -> Summary:
    diverges = shared_prefix(history_of(before.prompt), request.history)
    return Summary(Link(before, "compacts", True, diverges), evidence, tuple(blocks), by)


def _by_reply(
    request: Request, tail: Link | None, summariser: CallState, block: Block, memory: Memory
) -> Summary | None:
    """`block` holds the reply of `summariser`. Whether it stands for history that is gone."""
    before = tail.parent if tail else _summarised_by(summariser, request, memory)
    if not before or any(other.digest == block.digest for other in before.prompt.blocks()):
        return None
    if block.kind == "summary" and block.ref:
        return _summary(request, before, "provider", [block], summariser)
    branch = memory.branch(before.branch)
    if before.conversation not in (None, request.call.origin.conversation):
        return None
    if (branch and summariser.id in branch.summarisers) or summariser.source not in (None, before.branch):
        return None
    if summariser.branch == before.branch and not _may_summarise(summariser, request, block, memory):
        return None
    if tail:
        found = _replaces(request, before, summariser, block)
    else:
        found = _starts_anew(request, before, summariser, block, memory)
    if not found:
        return None
    # A summariser that went on from the conversation without its tools or system prompt is smaller than it was.
    sizes = [state.tokens or 0 for state in memory.find([key("thread", before.branch)]) if state.id == before.parent]
    pre_tokens = max(before.tokens or 0, *sizes) if summariser is before and sizes else None
    unsent = _unsent(request, before, summariser)
    return replace(_summary(request, before, "reply", [block], summariser), pre_tokens=pre_tokens, unsent=unsent)


def _unsent(request: Request, before: CallState, summariser: CallState) -> dict[str, int]:
    """A tool result that tips the context over the trigger may be seen by a separate summariser alone."""
    calls = before.reply.tool_calls
    if not calls or before.reply.digest in request.all_replies:
        return {}
    excess = size_of(history_of(summariser.prompt)) - size_of(history_of(before.prompt))
    return {f"tool_result:{calls[0].name}": excess // CHARACTERS_PER_TOKEN} if excess > 0 else {}


def _summarised_by(summariser: CallState, request: Request, memory: Memory) -> CallState | None:
    if summariser.source or summariser.turn or len(summariser.prompt.messages) > 2:
        return memory.latest(key("thread", summariser.source or summariser.branch))
    # It quoted nothing that was seen. The agent's latest call will do only if words say that this is a summary.
    worded = _asked(summariser) or request.worded
    return memory.latest(*request.context_keys(), request.head_keys[0]) if worded else None


def _asked(state: CallState) -> bool:
    return any(block.kind == "summary_request" for block in history_of(state.prompt)[-3:])


def _may_summarise(state: CallState, request: Request, block: Block, memory: Memory) -> bool:
    """Tells a summariser that went on from the conversation from one of its ordinary turns."""
    turn, question = last_turn(state.prompt)
    if not turn:
        return False  # there was nothing to summarise: this is a pipeline, which hands an answer on
    if block.kind == "assistant":
        # An ordinary turn is replayed after its question, or after earlier turns.
        earlier = request.history[: request.history.index(block)]
        if any(other.kind in FROM_MODEL or other in question for other in earlier):
            return False
    if _asked(state) or block.kind == "summary" or not heads_alike(request, state):
        return True
    if all(other.ref for other in question):
        return False  # an agent's final answer follows a tool result. A new task that quotes it is a new task.
    if any(other.ref for other in question):
        return True  # it interrupted a tool loop
    # In a chat, a request for a summary looks like any other question, and a new chat may quote the last answer.
    asked_before = any(other.turn and other.reply != state.reply for other in memory.find([_last_message(state)]))
    return asked_before or size_of(history_of(state.prompt)) >= _WORTH_SUMMARISING


def _last_message(state: CallState) -> int:
    return key("message", state.prompt.messages[-1].digest)


def _replaces(request: Request, before: CallState, summariser: CallState, block: Block) -> bool:
    """Some of the history is kept. Whether enough has gone for `block` to stand in its place."""
    old, question = history_of(before.prompt), last_turn(before.prompt)[1]
    dropped = [other for other in old if other.digest not in request.digests]
    if any(other.digest in before.summary for other in dropped):
        return True
    if request.turns and block in last_turn(request.prompt)[1]:
        # Beside the newest question, a quotation is more often a rewritten query. Then the window merely slid.
        return 2 * size_of(dropped) > size_of(old) and len(dropped) > _COLLAPSED_BLOCKS
    # One block that is refreshed on every turn holds notes, and a last message that passes is no history.
    return len([other for other in dropped if summariser is before or other not in question]) > 1


def _starts_anew(request: Request, before: CallState, summariser: CallState, block: Block, memory: Memory) -> bool:
    """None of the model's turns is kept, so this may also be a new task that is given an old answer."""
    dropped = [other for other in history_of(before.prompt) if other.digest not in request.digests]
    worded = _asked(summariser) or block.kind == "summary"
    recent = memory.find([key("thread", before.branch)])
    worked = before.reply.tool_calls or any(other.kind in FROM_MODEL or other.ref for other in dropped)
    if not dropped or not (worded or worked):
        return False
    if not any(_same_agent(request, state, block) for state in recent if state is not summariser or len(recent) == 1):
        return _asked(summariser) and summariser is before and bool(request.head_length) and not before.prompt.tools
    apart = summariser.branch != before.branch or summariser.head != request.head
    return worded or apart or len(request.prompt.messages) < len(before.prompt.messages) - 1


def _same_agent(request: Request, state: CallState, block: Block) -> bool:
    if block.kind != "system":
        return heads_alike(request, state)
    # The summary has joined the system prompt, and may be longer than all the rest of it.
    old = [other for other in state.prompt.system if other.digest not in state.summary]
    return state.prompt.tools == request.prompt.tools and 2 * shared_system(request, state) >= size_of(old)


def _by_kept_tail(request: Request, tail: Link, memory: Memory) -> Summary | None:
    """No summariser was seen, but something new stands where many messages stood, and the latest ones follow it."""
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
    branch = memory.branch(parent.branch)
    # A note that messages were dropped, or an opening message that was merely edited, leaves a sliding window.
    fresh = [
        block
        for block in added
        if block.size >= DISTINCTIVE
        and block.kind in ("user", "reminder")
        and all(differences.likeness(other, block, request.call) < _EDITED for other in removed[:3])
    ]
    if not added and new[kept].digest not in places and sum(block.kind == "tool_call" for block in removed) > 1:
        # The model itself wrote the summary, as the arguments of the one tool call that is kept.
        fresh = [block for block in new[kept:] if block.kind == "tool_call" and 2 * block.size > size_of(new[kept:])]
        fresh = [block for block in fresh if block.size >= _LONG_ARGUMENTS]
    collapsed = size_of(removed) > _COLLAPSE * size_of(old) and len(removed) > _COLLAPSED_BLOCKS
    full = branch and (branch.refusals or "compact" in branch.crossed)
    if worded or fresh or (added and _declared(branch)) or (collapsed and (added or full)):
        return _summary(request, parent, "kept_tail", worded or fresh[:1] or added[:1])
    return None


def _declared(branch: Branch | None) -> bool:
    return bool(branch and branch.pending and branch.pending.kind == "summary")


def _by_new_head(request: Request, memory: Memory) -> Summary | None:
    """Nothing is kept and no summariser was seen. Accept the agent's previous call as the parent only if the agent said
    that it compacted, or the new history calls itself a summary, or the old one had run out of room."""
    origin = request.call.origin
    nearby = memory.latest(*request.context_keys(), key("run", origin.run))
    declared = bool(nearby) and _declared(memory.branch(nearby.branch) if nearby else None)
    before = nearby if nearby and (nearby.head == request.head or declared) else memory.latest(request.head_keys[0])
    branch = memory.branch(before.branch) if before else None
    if not before or not branch or origin.compacting or before.conversation != origin.conversation:
        return None
    known = {block.digest for block in history_of(before.prompt)}
    added = [block for block in request.history if block.digest not in known]
    worded = [block for block in added[:8] if block.kind == "summary" and not block.ref]
    if declared:
        return _summary(request, before, "declared", worded or added[:1])
    usage = request.call.usage
    shrank = usage and before.tokens and usage.prompt < before.tokens and len(before.prompt.messages) > 2
    forced = branch.refusals or ("compact" in branch.crossed and before.reply.tool_calls)
    # A one-line task may mention a summary too.
    likely = size_of(worded or (added[:1] if forced else ())) >= DISTINCTIVE
    if shrank and likely and len(request.turns) < 2:
        return _summary(request, before, "new_head", worded or added[:1])
    return None
