"""Recognising a compaction by its shape, with no help from the agent and in any language.

    7  H q1 r1 ... q7           the conversation
    8  S "q1 r1 ... q7 r7"      a side call, which quotes that history as text and gets the reply r8
    9  H "Notes: r8" q7 r7 q8   the same agent again: most of its history is gone, and r8 stands there instead

Call 9 shows the compaction. Call 8 is its summariser, and call 7 is the parent of both. A summariser may also be an
ordinary continuation of the conversation. Where none is seen, `replacements` goes by the histories alone.
"""

import re
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from otelctx.analysis.cache.ruler import CHARACTERS_PER_TOKEN
from otelctx.analysis.compaction import replacements
from otelctx.analysis.compaction.replacements import Replacement
from otelctx.analysis.lineage.parents import DISTINCTIVE, Link, heads_alike, shared_system
from otelctx.analysis.lineage.request import FROM_MODEL, Request, history_of, last_turn, shared_prefix, size_of
from otelctx.analysis.memory import Memory, key
from otelctx.records.prompt import Block
from otelctx.records.state import CallState

_OPENING_MESSAGES = 4  # a summary that is sent as the model's turn follows at most the task and a made-up question
_COMPACTS = re.compile("compress|condense|summari[sz]e", re.IGNORECASE)  # in a tool's name
_MOSTLY = 0.75  # of a summariser's input; the rest is its instruction


class Summary(Struct, frozen=True):
    link: Link  # to the last call before it
    evidence: str
    blocks: tuple[Block, ...]  # that hold the summary
    summarisers: tuple[CallState, ...] = ()  # newest first; some agents summarise a long history in parts
    pre_tokens: int | None = None  # the context before it
    unsent: dict[str, int] = {}  # the tokens among those, by part, that no call of the conversation ever held


def quotation_keys(request: Request, most: int | None = None) -> list[int]:
    """For the calls whose replies or messages this request may quote. `most` are taken from a block's two ends."""
    blocks = request.call.quotes.values()
    marks = [it[: most // 2] + it[-most // 2 :] if most and len(it) > most else it for it in blocks]
    sealed = [block.ref for block in request.history if block.kind == "summary" and block.ref]
    replies = [key("reply", message.reply) for message in request.prompt.messages[:_OPENING_MESSAGES] if message.reply]
    return [*sealed, *replies, *chain.from_iterable(marks)]


def find(request: Request, link: Link | None, quoted: list[CallState], memory: Memory) -> Summary | None:
    """`link` is what lineage found, and `quoted` holds the calls that `quotation_keys` led to, newest first."""
    tail = link if link and link.kind == "continues" and link.diverges is not None else None
    if request.call.origin.via == "log":
        quoted = []  # it leaves the summariser out, so a reply that comes back was only kept
    quotations = [(state, block) for state in quoted if (block := _quotation_of(state, request))]
    for summariser, block in quotations:
        before = tail.parent if tail else _summarised_by(summariser, request, memory)
        if not before or any(other.digest == block.digest for other in before.prompt.blocks()):
            continue
        if block.kind == "summary" and block.ref:
            return replace(_summary(request, Replacement(before, "provider", [block])), summarisers=(summariser,))
        if not _could_summarise(summariser, before, request, block, memory):
            continue
        if not (summariser.source or _asked(summariser)) and handed_on(request, before):
            continue
        if tail:
            gone = _replaces(request, before, summariser, block)
        else:
            gone = _starts_anew(request, before, summariser, block, memory)
        if gone:
            others = [state for state, _ in quotations if state is not summariser and _unused(state, before, memory)]
            parts = [state for state in others if state.source]
            return _written_by((summariser, *parts), request, before, block, memory)
    if link and link.diverges is None:
        return None
    if tail:
        found = replacements.before_kept_tail(request, tail, memory)
    else:
        found = replacements.with_nothing_kept(request, memory)
    found = found or replacements.logged(request, memory)
    if not found:
        return None
    # The agent may have written the summary itself, as a tool's arguments. That call is then its summariser.
    own = found.evidence == "kept_tail" and any(_COMPACTS.search(it.name) for it in found.before.reply.tool_calls)
    return replace(_summary(request, found), summarisers=(found.before,) if own else ())


def handed_on(request: Request, before: CallState) -> bool:
    """Whether a talk without tools has become the next step's brief. That frees nothing, so it is no summary."""
    old = history_of(before.prompt)
    if request.turns or request.mentions_summary or before.summary or before.reply.tool_calls:
        return False
    talk = any(block.kind in FROM_MODEL for block in old) and not any(block.ref for block in old)
    kept = any(block.digest in request.digests for block in old)
    return talk and not kept and size_of(request.history) >= size_of(old) + before.reply.size


def _summary(request: Request, found: Replacement) -> Summary:
    link = Link(found.before, "compacts", shared_prefix(history_of(found.before.prompt), request.history))
    return Summary(link, found.evidence, tuple(found.blocks), pre_tokens=found.before.tokens)


def _written_by(
    summarisers: tuple[CallState, ...], request: Request, before: CallState, block: Block, memory: Memory
) -> Summary:
    tokens, unsent = before.tokens or 0, {}
    if summarisers[0] is before:  # it may have left out the tools or the latest turns, and be smaller than its parent
        earlier = memory.find([key("thread", before.branch)])
        tokens = max([tokens, *(state.tokens or 0 for state in earlier if state.id == before.parent)])
    elif before.reply.tool_calls and before.reply.digest not in request.all_replies:
        # The result that tipped the context over the trigger was shown to the summariser alone.
        excess = size_of(history_of(summarisers[0].prompt)) - size_of(history_of(before.prompt))
        unsent = {f"tool_result:{before.reply.tool_calls[0].name}": max(0, excess) // CHARACTERS_PER_TOKEN}
    summary = _summary(request, Replacement(before, "reply", [block]))
    pre_tokens = tokens + sum(unsent.values()) if tokens else None
    return replace(summary, summarisers=summarisers, pre_tokens=pre_tokens, unsent=unsent)


def _quotation_of(state: CallState, request: Request) -> Block | None:
    """The block of the request that holds that call's reply."""
    reply = state.reply
    if reply.tool_calls and not state.source:
        return None  # an agent at work, which may be briefing a subagent
    if not reply.tool_calls and reply.size >= DISTINCTIVE:
        for message in request.prompt.messages:
            if message.reply == reply.digest != 0:
                return next(block for block in message.blocks if block.kind == "assistant")
    sealed = (block for block in request.history if block.kind == "summary" and block.ref in reply.marks)
    return next(chain(sealed, (block for block in request.blocks if request.quotes(block, reply.marks))), None)


def _summarised_by(summariser: CallState, request: Request, memory: Memory) -> CallState | None:
    """The latest call of the conversation that the summariser was shown."""
    if summariser.source or summariser.turn or last_turn(summariser.prompt)[0]:
        return memory.latest(key("thread", summariser.source or summariser.branch))
    # It quoted nothing that was seen. The agent's latest call will do only if words say that this is a summary.
    worded = _asked(summariser) or request.mentions_summary
    return memory.latest(*request.context_keys(), request.head_keys[0]) if worded else None


def _asked(state: CallState) -> bool:
    """Whether the call asked for a summary, in English."""
    return any(block.kind == "summary_request" for block in last_turn(state.prompt)[1])


def _unused(state: CallState, before: CallState, memory: Memory) -> bool:
    """Whether that call's reply is neither about another conversation, nor an earlier summary of this one."""
    branch = memory.branch(before.branch)
    return state.source in (None, before.branch) and not (branch and state.id in branch.summarisers)


def _could_summarise(state: CallState, before: CallState, request: Request, block: Block, memory: Memory) -> bool:
    """Whether the call whose reply `block` holds can be a summariser of the conversation that ended with `before`."""
    if not _unused(state, before, memory) or before.conversation not in (None, request.call.origin.conversation):
        return False
    return state.branch != before.branch or not _ordinary_turn(state, request, block, memory)


def _ordinary_turn(state: CallState, request: Request, block: Block, memory: Memory) -> bool:
    """Tells a conversation's own turn, which a later request repeats, from a summariser that went on from it."""
    history, question = history_of(state.prompt), last_turn(state.prompt)[1]
    if len(state.prompt.messages) == 1:
        return True  # there was nothing to summarise: this is a pipeline, which hands an answer on
    if block.kind == "assistant":
        earlier = request.history[: request.history.index(block)]
        asked = {other.digest for other in question}
        if any(other.kind in FROM_MODEL or other.digest in asked for other in earlier):
            return True  # it is replayed in its place, after its question or after earlier turns
    if _asked(state) or block.kind == "summary" or not heads_alike(request, state):
        return False
    if any(other.ref for other in question):
        # A summariser's instruction interrupts a tool loop. A final answer follows results and routine reminders.
        routine = any(other.kind == "reminder" for other in history[: -len(question)])
        return all(other.ref or (routine and other.kind == "reminder") for other in question)
    # In a chat, a request for a summary looks like any other question, and a new chat may quote the last answer.
    same_question = memory.find([key("message", state.prompt.messages[-1].digest)])
    stock = any(other.prompt.messages != state.prompt.messages for other in same_question)
    return not stock and size_of(history) < replacements.WORTH_SUMMARISING


def _dropped(before: CallState, request: Request) -> list[Block]:
    return [block for block in history_of(before.prompt) if block.digest not in request.digests]


def _replaces(request: Request, before: CallState, summariser: CallState, block: Block) -> bool:
    """Some of the history is kept. Whether enough has gone for `block` to stand in its place."""
    dropped = _dropped(before, request)
    if any(other.digest in before.summary for other in dropped):
        return True
    if request.turns and block in last_turn(request.prompt)[1]:
        # Beside the newest question, a quotation is more often a rewritten query. Then the window merely slid.
        return replacements.collapsed(dropped, history_of(before.prompt))
    passing = [] if summariser is before else last_turn(before.prompt)[1]  # a last message that passes is no history
    dropped = [other for other in dropped if other not in passing]
    # One block that is written anew from the whole history holds notes. If from itself alone, it is an earlier summary.
    condensed = size_of(dropped) >= _MOSTLY * size_of(history_of(summariser.prompt))
    return len(dropped) > 1 or (condensed and block.size >= DISTINCTIVE) or any(it.kind == "summary" for it in dropped)


def _starts_anew(request: Request, before: CallState, summariser: CallState, block: Block, memory: Memory) -> bool:
    """None of the model's turns is kept, so this may also be a new task that is given an old answer."""
    worded, dropped = _asked(summariser) or block.kind == "summary", _dropped(before, request)
    worked = before.reply.tool_calls or any(it.kind in FROM_MODEL or it.digest in before.summary for it in dropped)
    if not (worded or worked):
        return False  # one question and its answer, as in a loop of writer and critic
    # A summariser may have a head of its own, so go by the other calls of the conversation, if there are any.
    calls = [state for state in memory.find([key("thread", before.branch)]) if state is not summariser]
    return any(_same_agent(request, state, block) for state in calls or [summariser])


def _same_agent(request: Request, state: CallState, block: Block) -> bool:
    if block.kind != "system":
        return heads_alike(request, state)
    # The summary has joined the system prompt, and may be longer than all the rest of it.
    old = [other for other in state.prompt.system if other.digest not in state.summary]
    return state.prompt.tools == request.prompt.tools and 2 * shared_system(request, state) >= size_of(old)
