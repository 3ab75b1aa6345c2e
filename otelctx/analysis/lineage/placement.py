"""A call's place among the others: its parent, its branch, and any summary that has replaced its history."""

from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from otelctx.analysis.compaction import side_calls, summaries
from otelctx.analysis.compaction.summaries import Summary
from otelctx.analysis.lineage import parents
from otelctx.analysis.lineage.parents import Link
from otelctx.analysis.lineage.request import LATEST_TURN, Request, history_of, shared_prefix
from otelctx.analysis.memory import Memory, hex_key, key
from otelctx.records.exchange import Origin
from otelctx.records.state import Branch

_MARKS_RECALLED = 400  # looked up in the store for one request, shared among its new blocks
_FEWEST_MARKS = 60  # of each block, so that long blocks around a summary do not crowd it out


class Placed(NamedTuple):
    """A call, with its place among the others."""

    id: str
    request: Request
    link: Link | None
    summary: Summary | None  # that has replaced the parent's history
    branch: Branch
    source: Branch | None  # for a side call, the branch whose history it quotes


def place(request: Request, call_id: str, memory: Memory) -> Placed:
    link, summary = _parent(request, memory)
    origin = request.call.origin
    source = None
    if link and link.kind == "side_call":
        source = branch_named(memory, link.parent.branch, origin)
    elif link and link.parent.source and (link.kind != "shares_head" or link.diverges is None) and not request.turns:
        source = branch_named(
            memory, link.parent.source, origin
        )  # the same side call again, or with more of the history
    branch = _branch_for(memory, request, link, call_id)
    if source:
        branch = replace(branch, conversation=source.conversation)
    elif origin.compacting and origin.thread:  # a log names its summariser's thread, of which it is no turn
        source = branch
    return Placed(call_id, request, _reconsider(memory, request, link, branch), summary, branch, source)


def _parent(request: Request, memory: Memory) -> tuple[Link | None, Summary | None]:
    if (link := parents.next_in_line(request, memory)) or request.history_on_server:
        return link, None
    keys = summaries.quotation_keys(request)
    some = summaries.quotation_keys(request, max(_MARKS_RECALLED // (len(request.call.quotes) or 1), _FEWEST_MARKS))
    memory.fetch([*request.history_keys, *request.head_keys, *request.prefix_keys, *some, LATEST_TURN])
    link = parents.next_in_line(request, memory) or parents.search(request, memory)
    if link and link.diverges is None and (link.direct or memory.is_tip(link.parent)):
        return link, None
    link = link and _since_compaction(request, link, memory)
    quoted = sorted(memory.find(keys), key=lambda state: (state.started or 0, state.line or 0), reverse=True)
    memory.fetch([key("thread", state.source or state.branch) for state in quoted[:2]])
    if summary := summaries.find(request, link, quoted, memory):
        return summary.link, summary
    if link and link.kind == "continues" and summaries.handed_on(request, link.parent):
        return Link(link.parent, "shares_head", diverges=0), None
    # One summariser quotes the last one's reply, and still belongs to the conversation, not to that summariser.
    # Another keeps the conversation's opening as it is, but drops its tools and flattens its turns.
    stripped = link and link.parent.prompt.tools and not request.prompt.tools
    if link and link.same_branch and (request.turns or not (link.parent.source or stripped)):
        return link, None
    side_call = side_calls.find(request, quoted, memory)
    # An agent that keeps its history in its system prompt quotes its own last call, and is no side call.
    own = link and side_call and link.parent is side_call.parent and link.parent.head != request.head
    return link if own and not stripped else side_call or link, None


def _since_compaction(request: Request, link: Link, memory: Memory) -> Link:
    """A request that ends within the kept tail resembles a call from before the compaction. Its summary dates it."""
    tip = link.same_branch and memory.recall(key("thread", link.parent.branch))
    if not tip or request.digests.intersection(tip.summary) <= set(link.parent.summary):
        return link
    return Link(tip, "rewinds", shared_prefix(history_of(tip.prompt), request.history))


def _branch_for(memory: Memory, request: Request, link: Link | None, call_id: str) -> Branch:
    call, origin = request.call, request.call.origin
    if origin.thread:
        return branch_named(memory, logged_branch(origin.conversation, origin.thread), origin)
    if link and link.same_branch:
        branch = branch_named(memory, link.parent.branch, origin)
        if link.parent.source and not branch.calls:  # a side call that goes on as a conversation of its own
            return replace(branch, conversation=branch_named(memory, link.parent.source, origin).conversation, calls=1)
        return branch
    # A first call that is refused and sent again is one conversation.
    attempts = memory.branch(attempt := own_id(origin, request.head ^ origin.isolation, request.opening))
    if (attempts and not attempts.calls) or not (call.answered or attempts):
        return branch_named(memory, attempt, origin)
    return Branch(id=(name := hex_key(call_id)), conversation=origin.conversation or name, agent=origin.agent)


def branch_named(memory: Memory, branch_id: str, origin: Origin) -> Branch:
    if not (branch := memory.branch(branch_id)):
        memory.fetch([], [branch_id])
        branch = memory.branch(branch_id) or Branch(id=branch_id, conversation=branch_id, agent=origin.agent)
    named = origin.conversation or branch.conversation
    return branch if named == branch.conversation else replace(branch, conversation=named)


def _reconsider(memory: Memory, request: Request, link: Link | None, branch: Branch) -> Link | None:
    """Only the branch shows that history which the request does not carry was compacted or rewound."""
    if not link or link.kind != "continues":
        return link
    if request.history_on_server and branch.pending and branch.pending.kind == "summary":
        return replace(link, kind="compacts")
    # One call since the parent may be a retry, or a summariser that went on from it. A log holds neither.
    since = branch.calls - link.parent.turn - 1
    moved_on = link.parent.branch == branch.id and since > (1 if request.call.seen else 0)
    rewound = moved_on and link.diverges is None and not memory.is_tip(link.parent)
    return replace(link, kind="rewinds") if rewound else link


def own_id(origin: Origin, *parts: object) -> str:
    return hex_key(origin.conversation, *parts, *filter(None, [origin.service]))


logged_branch = lru_cache(maxsize=1_024)(hex_key)  # a log names the same one on every line
