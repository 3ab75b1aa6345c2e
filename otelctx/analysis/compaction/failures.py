"""Compactions that do not happen: a summariser that is refused, says nothing or is cut off."""

from msgspec.structs import replace

from otelctx.analysis.cache.ruler import CHARACTERS_PER_TOKEN
from otelctx.analysis.compaction.reporting import new_record
from otelctx.analysis.lineage.parents import Link
from otelctx.analysis.lineage.request import Request, last_turn, size_of
from otelctx.analysis.window.composition import HEAD_PARTS
from otelctx.records.call import Call
from otelctx.records.events import Compaction
from otelctx.records.state import Branch

_MOST = 0.5  # of a history; a kept tail is often left out of the summariser's input
_SHORTEST_SUMMARY = 64  # tokens; a call that is allowed fewer gives a label or a score, and is meant to be cut off
_TRANSIENT = (408, 409, 429)  # clients retry these, and they say nothing about the request


def failure(request: Request, call_id: str, branch: Branch, side_call: bool = False) -> Compaction | None:
    """A summariser was refused, or said nothing. Inside `otelctx.compaction()`, the agent reports that itself."""
    call = request.call
    refused = call.status is not None and 400 <= call.status < 500 and call.status not in _TRANSIENT
    empty = call.usage is not None and call.usage.output is not None and not call.reply.digest
    apart = side_call or (_interrupts(request) and not request.prompt.tools)
    summarises = _summarises(request, branch, side_call) or (apart and (request.mentions_summary or call.overflow))
    if not ((refused or empty) and call.seen and summarises) or call.origin.compacting:
        return None
    record = new_record(branch, "summary", call_id, call_id, call.started, "reply")
    return replace(record, failed=True, pre_tokens=branch.tokens, duration=call.duration, cost_usd=call.cost_usd)


def _summarises(request: Request, branch: Branch, side_call: bool) -> bool:
    """A failed call's reply is never used, so go by its words, or by its being shown most of the history."""
    if not side_call:
        return request.asks_for_summary
    history = sum(tokens for part, tokens in branch.parts.items() if part.partition(":")[0] not in HEAD_PARTS)
    return request.mentions_summary or size_of(request.history) >= _MOST * CHARACTERS_PER_TOKEN * history > 0


def noted(branch: Branch, request: Request, call_id: str, side_call: bool) -> Branch:
    """The branch, knowing whether its latest summariser was cut off. The agent may go on before it asks again."""
    call = request.call
    if not (branch.cut_off or call.reply.truncated) or not _summarises(request, branch, side_call):
        return branch
    room = (call.usage and call.usage.output) or call.max_tokens or _SHORTEST_SUMMARY
    cut_off = call.reply.truncated and room >= _SHORTEST_SUMMARY
    return replace(branch, cut_off=(call_id, call.cost_usd) if cut_off else None)


def retried(request: Request, call_id: str, link: Link | None, branch: Branch, side_call: bool) -> Compaction | None:
    """The last summary was cut off at its output limit, and this call asks for it again."""
    if request.call.origin.compacting:
        return None
    resent = link is not None and link.diverges is None and not link.direct
    if branch.cut_off and _summarises(request, branch, side_call):
        summariser, usd = branch.cut_off
    elif link and resent and link.parent.reply.truncated and (side_call or _interrupts(request)):
        summariser, usd = link.parent.id, link.parent.cost_usd
    else:
        return None
    record = new_record(branch, "summary", summariser, call_id, request.call.started, "reply")
    return replace(
        record, failed=True, pre_tokens=branch.tokens, cost_usd=usd, summariser=summariser, summariser_usd=usd
    )


def _interrupts(request: Request) -> bool:
    """Whether the request puts an instruction after a tool's results, as a summariser does in any language."""
    question = last_turn(request.prompt)[1]
    return any(block.ref for block in question) and not question[-1].ref


def overflows_by_output(call: Call) -> bool:
    """Whether a prompt that was refused as too long would fit, but for the room reserved for the reply."""
    stated = call.overflow_size
    return bool(stated and stated.window and stated.prompt and stated.prompt <= stated.window)
