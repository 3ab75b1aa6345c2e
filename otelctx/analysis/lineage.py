"""Which earlier call a request goes on from, found without any id."""

from typing import Literal

from msgspec import Struct

from otelctx.analysis.memory import Memory, key
from otelctx.analysis.request import Request, history_of, shared_prefix, size_of
from otelctx.analysis.spans import TextOf, alike, span_of
from otelctx.records.prompt import Block
from otelctx.records.state import CallState

TELLING = 200  # characters; less than this may recur by chance, as "ok" and "continue" do
_NEAR_HEAD = 0.9
_SAME_BLOCK = 0.6
_TELLING_REPLY = 40


class Link(Struct, frozen=True, gc=False):
    parent: CallState
    kind: Literal["continues", "rewinds", "compacts", "shares_head"]
    whole: bool  # all that the parent cached should have been read, not just a shared part
    diverges: int | None = None  # the first history block that differs; None if the parent's history is all there
    direct: bool = False  # exactly one turn has been added


def next_in_line(request: Request, memory: Memory) -> Link | None:
    """The usual case, with no search: one more turn on a call that has no successor yet."""
    if request.held:
        return Link(request.named, "continues", whole=True, direct=True) if request.named else None
    keys = request.tip_keys()
    if not keys:
        return None
    answered = memory.find(key("reply", reply) for reply in request.replies)
    for memo in [memo for memo in answered if keys[-1] in memo.keys] + memory.find(keys):
        if memory.is_tip(memo):
            return Link(memo, "continues", whole=True, direct=True)
    return None


def search(request: Request, memory: Memory, text_of: TextOf) -> Link | None:
    """The call that shares most history with this one, else one whose head it should reuse."""
    if request.held:
        return None
    ranked = []
    for memo in memory.find(request.history_keys()):
        if found := _by_history(request, memo, text_of):
            link, shared = found
            same_head = memo.head == request.head
            rank = (
                link.kind != "shares_head",
                link.diverges is None and shared == len(request.history) and same_head,  # a retry
                link.direct and same_head,  # ahead of a side call that branched off it
                shared,
                same_head,
                memo.family == request.call.family,
                memory.is_tip(memo),
                memo.started or 0,
                memo.line or 0,
            )
            ranked.append((rank, link))
    best = max(ranked, key=lambda pair: pair[0])[1] if ranked else None
    if best and best.kind != "shares_head":
        return best
    return _by_head(request, memory, text_of, best)


def _by_history(request: Request, memo: CallState, text_of: TextOf) -> tuple[Link, int] | None:
    old, new = history_of(memo.prompt), request.history
    if not old:
        return None
    if memo.held:
        # A replay of history that the server held. The model's own turns were never seen, so go by the rest.
        sent = {block.digest for message in memo.prompt.messages if not message.from_model for block in message.blocks}
        replayed = sent <= request.digests and len(request.prompt.messages) > len(memo.prompt.messages)
        return (Link(memo, "continues", whole=True), len(old)) if replayed else None

    prefix = shared_prefix(old, new)
    diverges = prefix if prefix < len(old) else None
    grew = len(request.prompt.messages) > len(memo.prompt.messages)
    ours, theirs = request.call.origin.conversation, memo.conversation
    if diverges is None and (grew or memo.turn or len(new) > len(old)) and (ours == theirs or not theirs):
        direct = request.turns[:1] == [len(memo.prompt.messages)]
        if grew or memo.turn or heads_alike(request, memo, text_of):
            return Link(memo, "continues", whole=True, direct=direct), prefix
    if diverges is not None and (ours == theirs or not theirs):
        later = {block.digest for block in new[prefix:]}
        back = [block for block in old[prefix:] if block.digest in later]
        if _goes_on(request, memo, old, prefix, back, text_of):
            return Link(memo, "continues", whole=True, diverges=prefix), prefix + len(back)
        if memo.opening <= prefix and (memo.opening < len(new) or memo.turn > 1) and request.turns:
            return Link(memo, "rewinds", whole=False, diverges=prefix), prefix
    same_model = memo.family == request.call.family
    if prefix and (same_model or len(new) == len(old) == prefix) and heads_alike(request, memo, text_of):
        return Link(memo, "shares_head", whole=diverges is None, diverges=diverges), prefix
    return None


def _goes_on(
    request: Request, memo: CallState, old: list[Block], prefix: int, back: list[Block], text_of: TextOf
) -> bool:
    """Tells an edited history from a rewind or a new task, where nothing after the divergence comes back."""
    if answered_by(request, memo):
        return True
    new, grew = request.history, len(request.prompt.messages) > len(memo.prompt.messages)
    if any(block.ref for block in back) or (request.turns and size_of(back) >= TELLING):
        # Instructions that close every task come back too, so something that the model said must.
        return grew or any(block.kind in ("assistant", "tool_call", "tool_result") for block in back)
    if prefix == len(new):
        return False
    before, after = old[prefix], new[prefix]
    if grew:
        same_block = before.ref == after.ref != 0 or alike(before, after, text_of) >= _SAME_BLOCK
        return (prefix > 0 and len(back) > 1) or (same_block and (prefix > 0 or memo.head == request.head))
    # The last block may be one that grows in place.
    span = span_of(before, after, text_of) if prefix == len(old) - 1 and before.size >= TELLING else None
    return span is not None and span.start == len(span.old)


def answered_by(request: Request, memo: CallState) -> bool:
    """The request replays that call's reply, and the reply is not one that any call might give."""
    reply = memo.reply
    return reply.digest in request.replies and (reply.size >= _TELLING_REPLY or bool(reply.tool_calls))


def _by_head(request: Request, memory: Memory, text_of: TextOf, best: Link | None) -> Link | None:
    """`best` shares some opening messages too, so it stands unless its head differs or it may have gone cold."""
    exact = memory.latest(request.head_keys[0])
    if best and (not exact or best.parent.head == request.head):
        lifetime, then, now = best.parent.lifetime, best.parent.started, request.call.started
        if not (exact and lifetime and then and now and now - then > lifetime) or exact is best.parent:
            return best
    others = [memo for found in request.head_keys[1:] if (memo := memory.latest(found))]
    if exact and request.head_length:
        others = [exact]
    others.sort(key=lambda memo: (memo.started or 0, memo.line or 0), reverse=True)
    if parent := next((memo for memo in others if heads_alike(request, memo, text_of)), None):
        return Link(parent, "shares_head", False, shared_prefix(history_of(parent.prompt), request.history))
    return best


def heads_alike(request: Request, memo: CallState, text_of: TextOf) -> bool:
    """The same head, or one that is probably meant to be the same."""
    if memo.head == request.head:
        return True
    if memo.agent != request.call.origin.agent:
        return False
    old, new = memo.prompt, request.prompt
    old_names, new_names = ({tool.name for tool in prompt.tools} for prompt in (old, new))
    # One tool more or fewer is drift. Beyond that it is another agent with its own kit.
    if len(old_names ^ new_names) > max(1, len(new_names) // 5):
        return False
    same = 0
    kept = {block.digest for block in old.system}
    gone = [block for block in old.system if all(block.digest != other.digest for other in new.system)]
    for block in new.system:
        share = 1.0 if block.digest in kept else max((alike(other, block, text_of) for other in gone[:4]), default=0)
        same += int(block.size * share)
    whole = max(size_of(old.system), size_of(new.system))
    return same >= _NEAR_HEAD * whole or (same > whole / 2 and whole - same < TELLING)
