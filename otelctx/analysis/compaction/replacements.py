"""Recognising a summary whose summariser was not seen, from the two histories alone.

There is no cause and effect to go by, so these rules ask for more: a sliding window and a new task must not pass.
"""

from itertools import groupby
from typing import NamedTuple

from otelctx.analysis.lineage import differences
from otelctx.analysis.lineage.parents import DISTINCTIVE, Link
from otelctx.analysis.lineage.request import FROM_MODEL, Request, history_of, size_of
from otelctx.analysis.memory import Memory, hex_key, key
from otelctx.records.prompt import Block
from otelctx.records.state import Branch, CallState

WORTH_SUMMARISING = 40_000  # characters of history, or about 10,000 tokens; triggers are rarely set lower
_SLIDING_BLOCKS = 10  # a sliding window drops a few turns at a time
_SLIDING_SHARE = 0.7  # and keeps much of what it held
_LONG_ARGUMENTS = 500  # characters; more than a path or a command
_EDITED = 0.8  # a message this like the one that stood in its place was edited, and is no summary


class Replacement(NamedTuple):
    before: CallState  # the last call with the old history
    evidence: str
    blocks: list[Block]  # that hold the summary


def collapsed(dropped: list[Block], old: list[Block]) -> bool:
    """Whether more has gone at once than a sliding window drops."""
    return len(dropped) > _SLIDING_BLOCKS and size_of(dropped) > _SLIDING_SHARE * size_of(old)


def before_kept_tail(request: Request, tail: Link, memory: Memory) -> Replacement | None:
    """Something new stands where many messages stood, and the latest ones follow it."""
    parent, branch = tail.parent, memory.branch(tail.parent.branch)
    old, new = history_of(parent.prompt)[tail.diverges :], request.history[tail.diverges :]
    if not (starts := _tail_starts(request, parent, old, new)):
        return None
    dropped, kept = old[: starts[0]], new[starts[1] :]
    known = {block.digest for block in old}
    added = [block for block in new[: starts[1]] if block.digest not in known and not block.ref]

    written = [block for block in added if block.kind == "summary"]
    if not written and _turns_in(dropped) > 1:  # one turn goes on every call of a sliding window
        written = _new_text(request, added, dropped) or _notes_in_a_tool_call(kept, known)
    out_of_room = branch and (branch.refusals or "compact" in branch.crossed)
    if written or (added and _declared(branch)) or (collapsed(dropped, old) and (added or out_of_room)):
        return Replacement(parent, "kept_tail", written or added[:1])
    return None


def _tail_starts(request: Request, parent: CallState, old: list[Block], new: list[Block]) -> tuple[int, int] | None:
    """Where the kept tail begins in `old` and in `new`. It must have moved up by more than one block."""
    places = {block.digest: index for index, block in reversed(list(enumerate(old)))}
    for index, block in enumerate(new):
        if places.get(block.digest, 0) > index + 1:
            return places[block.digest], index
    # The tail may be only the parent's reply, which its own request did not hold.
    replayed = (message for message in request.prompt.messages if message.reply == parent.reply.digest)
    first = next((message.blocks[0] for message in replayed if message.blocks), None)
    shorter = len(request.prompt.messages) < len(parent.prompt.messages)
    return (len(old), new.index(first)) if shorter and first in new else None


def _turns_in(blocks: list[Block]) -> int:
    return sum(from_model for from_model, _ in groupby(block.kind in FROM_MODEL for block in blocks))


def _new_text(request: Request, added: list[Block], dropped: list[Block]) -> list[Block]:
    """The first added block that is neither a short note that messages were dropped, nor an edit of an old one."""
    texts = [block for block in added if block.kind in ("user", "reminder") and block.size >= DISTINCTIVE]
    replaced = dropped[: len(added)]
    return [b for b in texts if all(differences.likeness(old, b, request.call) < _EDITED for old in replaced)][:1]


def _notes_in_a_tool_call(kept: list[Block], known: set[int]) -> list[Block]:
    """The model may write the summary itself, as a tool's arguments. That call is then most of what is left."""
    calls = [block for block in kept if block.kind == "tool_call" and block.digest not in known]
    return [block for block in calls if block.size >= _LONG_ARGUMENTS and 2 * block.size > size_of(kept)]


def _declared(branch: Branch | None) -> bool:
    return bool(branch and branch.pending and branch.pending.kind == "summary")


def logged(request: Request, memory: Memory) -> Replacement | None:
    """An agent's log has said that this thread compacted, so the requests need not resemble each other at all."""
    origin = request.call.origin
    if origin.via != "log" or origin.compacting:
        return None
    before = memory.recall(key("thread", branch := hex_key(origin.conversation, origin.thread)))
    if not (before and _declared(memory.branch(branch))):
        return None
    return Replacement(before, "declared", [block for block in request.history if block.kind == "summary"][:1])


def with_nothing_kept(request: Request, memory: Memory) -> Replacement | None:
    """Accept the agent's previous call as the parent only if the agent said that it compacted, or the new history calls
    itself a summary, or the old one had run out of room."""
    origin = request.call.origin
    nearby = memory.latest(*request.context_keys(), key("run", origin.run))
    declared = nearby is not None and _declared(memory.branch(nearby.branch))
    before = nearby if nearby and (nearby.head == request.head or declared) else memory.latest(request.head_keys[0])
    branch = memory.branch(before.branch) if before else None
    if not before or not branch or origin.compacting or before.conversation != origin.conversation:
        return None
    known = {block.digest for block in history_of(before.prompt)}
    added = [block for block in request.history if block.digest not in known]
    worded = [block for block in added if block.kind == "summary" and not block.ref]
    if declared:
        return Replacement(before, "declared", worded or added[:1])
    out_of_room = branch.refusals or ("compact" in branch.crossed and before.reply.tool_calls)
    if not (out_of_room or before.reply.tool_calls or size_of(history_of(before.prompt)) >= WORTH_SUMMARISING):
        return None  # a short task was finished, and the next one may well open with a summary of something
    blocks = worded or (added[:1] if out_of_room else [])
    shrank = _turns_in(request.history) <= 1 <= _turns_in(history_of(before.prompt))
    shrank = shrank and size_of(request.history) < size_of(history_of(before.prompt))
    # A one-line task may mention a summary too.
    return Replacement(before, "new_head", blocks) if shrank and size_of(blocks) >= DISTINCTIVE else None
