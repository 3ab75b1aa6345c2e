"""Calls that are about a conversation and are no turn of it, such as a summariser's or a judge's."""

from itertools import chain

from otelctx.analysis.lineage.parents import Link
from otelctx.analysis.lineage.request import FROM_MODEL, Request, history_of
from otelctx.analysis.memory import Memory, key
from otelctx.records.prompt import Block
from otelctx.records.state import CallState

_BRANCHES_TRIED = 4  # of each kind below; it bounds the work on a call that is no side call
_BLOCKS_QUOTED = 2  # one may be a stock phrase, or an answer that is handed on to the next step of a pipeline


def find(request: Request, quoted: list[CallState], memory: Memory) -> Link | None:
    """A link to the conversation whose history this request carries as text, as a summariser's or a judge's does."""
    carriers = [block for block in request.blocks if block.kind != "tool_result"]
    marks = set(chain.from_iterable(request.call.quotes.get(block.digest, ()) for block in carriers))
    # Only a few blocks of each call are indexed, so the conversations that were last active are tried too.
    named = list(dict.fromkeys(state.source or state.branch for state in quoted))[:_BRANCHES_TRIED]
    active = [branch.id for branch in memory.recent_branches(_BRANCHES_TRIED) if branch.calls] if marks else []
    for branch in dict.fromkeys(named + active):
        tip = memory.latest(key("thread", branch))
        if not tip or tip.conversation not in (None, request.call.origin.conversation):
            continue
        if (
            tip.head == request.head
            and not (tip.turn and request.mentions_summary)
            and (request.head_length or not tip.turn)
        ):
            continue  # the agent's next task, made from the same template or documents
        blocks = [b for b in history_of(tip.prompt) if b.mark in marks and b.digest not in request.digests]
        if _takes_part(request, blocks) and not request.mentions_summary:
            return None
        blocks = [block for block in blocks if block.ref or not _boilerplate(block, memory)]
        replied = 2 * len(marks.intersection(tip.reply.marks)) > len(set(tip.reply.marks))
        produced = replied or any(block.kind in FROM_MODEL or block.ref for block in blocks)
        enough = request.mentions_summary or len({block.mark for block in blocks}) + replied >= _BLOCKS_QUOTED
        if (produced and enough) or any(block.digest in tip.summary for block in blocks):
            return Link(tip, "side_call", diverges=0)
    return None


def _takes_part(request: Request, quoted: list[Block]) -> bool:
    """In a group chat, each agent is sent the others' turns whole, as a user's. It is a member, and no onlooker."""
    said = {(block.mark, block.size) for block in request.history if block.kind == "user"}
    return any(block.kind == "assistant" and (block.mark, block.size) in said for block in quoted)


def _boilerplate(block: Block, memory: Memory) -> bool:
    """Whether other texts have the clause that marks this one, as messages made from one template do."""
    ends = ((*state.prompt.messages[:2], *state.prompt.messages[-1:]) for state in memory.find([block.mark]))
    others = (other for message in chain.from_iterable(ends) for other in message.blocks[:1])
    return any(other.mark == block.mark and other.kind == block.kind and other.size != block.size for other in others)
