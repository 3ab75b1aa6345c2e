"""Compactions that do not happen: a summariser that is refused, times out, says nothing, breaks off or is ignored.

A summariser is usually known by what becomes of its reply. One that fails has no reply to go by, so it is known by its
wording, or by how much of the history it is shown.
"""

from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from otelctx.analysis.cache.ruler import CHARACTERS_PER_TOKEN
from otelctx.analysis.compaction.records import new_record
from otelctx.analysis.compaction.replacements import WORTH_SUMMARISING
from otelctx.analysis.lineage.parents import Link, shared_system
from otelctx.analysis.lineage.placement import Placed
from otelctx.analysis.lineage.request import Request, history_of, last_turn, size_of
from otelctx.analysis.window.composition import HEAD_PARTS
from otelctx.records.call import Call
from otelctx.records.events import Compaction
from otelctx.records.state import Branch

_MOST = 0.5  # of a history; a kept tail is often left out of the summariser's input
_SHORTEST_SUMMARY = 64  # tokens; a call that is allowed fewer gives a label or a score, and is meant to be cut off
_FULL_SUMMARY = 1_200  # characters; a title or a line of status is shorter, and is not meant to replace the history
_SAME_HISTORY = 1.2  # times the context at the last summary; notes that are kept on the side wait for more news
_BY_STATUS = {None: "timeout", 408: "timeout", 504: "timeout", 429: "overloaded", 503: "overloaded", 529: "overloaded"}
PASSING = ("overloaded", "server_error")  # SDKs retry these by themselves


def failure_of(call: Call) -> str | None:
    """Why the call gave no reply to use, as a key of `culprits.FAILURES`."""
    if call.overflow:
        stated = call.overflow_size
        fits = stated and stated.window and stated.prompt and stated.prompt <= stated.window
        return "reserved_output" if fits else "refused"
    if not call.answered:
        return _BY_STATUS.get(call.status, "server_error" if (call.status or 0) >= 500 else "refused")
    reply, usage = call.reply, call.usage
    if call.edit.compaction:
        return None
    if reply.truncated:
        room = (usage and usage.output) or call.max_tokens or _SHORTEST_SUMMARY
        return None if room < _SHORTEST_SUMMARY else "cut_off" if reply.digest else "empty"
    return "timeout" if reply.unfinished else "empty" if call.seen and not reply.digest else None


def record_of(call: Call, call_id: str, branch: Branch) -> Compaction:
    """For a summariser that failed, or whose summary may go unused."""
    why = failure_of(call) or "unused"
    return replace(
        new_record(branch, "summary", call_id, call_id, call.started, "reply"),
        failed=True,
        failure=why,
        pre_tokens=branch.tokens,
        duration=call.duration,
        cost_usd=call.cost_usd if call.answered or why == "timeout" else 0.0,
        summariser=call_id,
        summariser_usd=call.cost_usd,
    )


class SummaryAttempt(NamedTuple):
    """What a summariser's call shows."""

    failed: tuple[Compaction, ...]  # the attempt before it, now that it is asked for again, and its own
    doubtful: Compaction | None  # its own summary, whole or not, which may still be used
    size: int  # the characters of history that it was shown
    succeeded: bool


def attempt_by(placed: Placed, branch: Branch, within: int) -> SummaryAttempt | None:
    """None if the call is no summariser. Inside `otelctx.compaction()`, the agent reports a failure itself.

    A whole summary has failed if another, of much the same history, is written `within` so many turns.
    """
    request, call = placed.request, placed.request.call
    why, resent = failure_of(call), _resent(placed, branch)
    whole, earlier = not why and _whole_summary(request, branch), branch.doubtful
    if not (why or resent or whole or broke_off(branch) or branch.failures) or not call.seen or call.origin.compacting:
        return None
    if not (resent or whole or _summarises(placed, branch, why)):
        return None
    # The result that tipped the context over the trigger may have been shown to the summariser alone.
    ignored, tokens = False, max(branch.tokens or 0, request.tokens or 0)
    if earlier and not broke_off(branch):
        soon, grown = branch.turns - branch.doubted <= within + 1, tokens / (earlier.pre_tokens or 1)
        ignored = whole and soon and 1 / _SAME_HISTORY <= grown <= _SAME_HISTORY
        earlier = earlier if ignored else None
    own = record_of(call, placed.id, branch) if why or whole else None
    own = replace(own, pre_tokens=tokens or None) if own and whole else own
    doubtful = own if call.answered and call.reply.digest else None
    failed = filter(None, (earlier or resent, None if doubtful else own))
    return SummaryAttempt(tuple(failed), doubtful, size_of(request.history), succeeded=not (why or ignored))


def broke_off(branch: Branch) -> bool:
    return branch.doubtful is not None and branch.doubtful.failure != "unused"


def _whole_summary(request: Request, branch: Branch) -> bool:
    """Whether the call was asked in English to summarise most of a long history, and did."""
    reply = request.call.reply
    if reply.size < _FULL_SUMMARY or reply.tool_calls:
        return False
    asked = any(block.kind == "summary_request" for block in request.history[-1:])
    return asked and size_of(request.history) > _MOST * _history_size(branch) >= _MOST * WORTH_SUMMARISING


def _history_size(branch: Branch) -> int:
    tokens = sum([n for part, n in branch.parts.items() if part.partition(":")[0] not in HEAD_PARTS])
    return tokens * CHARACTERS_PER_TOKEN


def _summarises(placed: Placed, branch: Branch, why: str | None) -> bool:
    request, link = placed.request, placed.link
    if request.summarises:
        return True
    if not (link and (placed.source or (_interrupts(request) and not request.prompt.tools))):
        return False
    if request.mentions_summary or request.call.overflow:
        return True
    shown = size_of(request.history)
    if link.kind != "side_call" and request.same_head(link.parent) and (broke_off(branch) or branch.failures):
        return 2 * shown >= branch.failed_size  # it goes on from the summariser that failed
    if not placed.source and 2 * shared_system(request, link.parent) >= size_of(link.parent.prompt.system):
        return False  # the agent itself, told to answer without its tools
    history = _history_size(branch)
    if why in (*PASSING, "timeout") and history < WORTH_SUMMARISING:
        return False  # an outage strikes any call, such as the one that gives a new conversation its title
    return shown >= _MOST * history > 0 or (shown >= WORTH_SUMMARISING and _quotes_older_half(request, link))


def _quotes_older_half(request: Request, link: Link) -> bool:
    """A summariser may be shown only the start of each result. A judge is shown only the latest turns."""
    history, marks = history_of(link.parent.prompt), set(chain.from_iterable(request.call.quotes.values()))
    older = [block for block in history[: len(history) // 2] if block.ref]
    return any(block.mark in marks or block.digest in request.digests for block in older)


def _resent(placed: Placed, branch: Branch) -> Compaction | None:
    """In any language: the very same instruction again, after its reply was cut off."""
    link = placed.link
    if not (link and link.parent.reply.truncated and link.diverges is None and not link.direct):
        return None
    if not (placed.source or _interrupts(placed.request)):
        return None
    parent = link.parent
    return replace(
        new_record(branch, "summary", parent.id, parent.id, parent.started, "reply"),
        failed=True,
        failure="cut_off",
        pre_tokens=branch.tokens,
        cost_usd=parent.cost_usd,
        summariser=parent.id,
        summariser_usd=parent.cost_usd,
    )


def _interrupts(request: Request) -> bool:
    """Whether the request puts an instruction after a tool's results, as a summariser does in any language."""
    question = last_turn(request.prompt)[1]
    return any(block.ref for block in question) and not question[-1].ref
