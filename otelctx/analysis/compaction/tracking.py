"""Which compactions one answered call shows, and what they do to its branch."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from otelctx.analysis.compaction import clearing, failures, reporting, thrash
from otelctx.analysis.compaction.summaries import Summary
from otelctx.analysis.lineage.parents import Link
from otelctx.analysis.lineage.request import Request, history_of, size_of
from otelctx.records.events import Compaction
from otelctx.records.findings import Break
from otelctx.records.state import Branch, CallState
from otelctx.settings import Settings

_SUMMARISERS_KEPT = 4  # a reply that has been used as a summary is no new compaction when a later request holds it too


def shown_by(
    request: Request, call_id: str, link: Link | None, summary: Summary | None, broken: Break | None, branch: Branch
) -> tuple[Compaction, ...]:
    """The compaction that came just before an answered call, and the one that its response reports."""
    earlier = None
    if summary and (branch.pending or summary.evidence != "provider"):
        earlier = reporting.from_summary(summary, request, call_id, branch)
    elif branch.pending and request.history_on_server:
        earlier = reporting.settled(branch.pending, request.call, call_id, request.usage)
    elif link and not summary and (request.call.seen or broken):
        earlier = clearing.context_edit(request, link, call_id, broken, branch)
    reported = reporting.by_provider(request, call_id, branch) or failures.failure(request, call_id, branch)
    return tuple(filter(None, (earlier, reported)))


def charged(branch: Branch, summariser: CallState | None) -> Branch:
    """The branch, having paid for a summariser that could not be tied to it at the time."""
    if not summariser or branch.id in (summariser.branch, summariser.source):
        return branch
    usd = branch.usd if summariser.cost_usd is None else (branch.usd or 0) + summariser.cost_usd
    return replace(branch, other_calls=branch.other_calls + 1, usd=usd)


def applied(
    branch: Branch,
    request: Request,
    found: Sequence[Compaction],
    summary: Summary | None,
    link: Link | None,
    broken: Break | None,
    parts: dict[str, int],
    settings: Settings,
) -> Branch:
    """The branch after the compactions that one call showed. `parts` are what fills its window."""
    if link and link.parent.compacted:
        resent = link.kind == "continues" and link.diverges is None and not link.parent.history_on_server
        branch = replace(branch, summary_dropped=resent)
    if link and link.parent.summary and link.diverges is not None and link.same_branch:
        branch = replace(branch, history_back=_history_back(branch, request, link.parent, summary))
    summarisers = summary.summarisers if summary else ()
    if summary and summarisers:
        branch = branch if branch.pending else charged(branch, summarisers[0])
        used = (*branch.summarisers, *(state.id for state in summarisers))[-_SUMMARISERS_KEPT:]
        unsent = {} if branch.refusals else summary.unsent  # a refused prompt has shown them already
        branch = replace(branch, summarisers=used, parts=dict(Counter(branch.parts) + Counter(unsent)))
    for each in found:
        if parts and not each.settled:  # this call is the summariser, so it shows what had built up
            branch = replace(branch, parts=parts)
        if each.kind == "summary" or clearing.rebuilt_more_than_freed(each, broken):
            branch = thrash.record(branch, each, parts if each.settled else None, settings, len(summarisers))
        if not each.failed:
            branch = replace(branch, pending=None if each.settled else each, failing_for="")
    return branch


def _history_back(branch: Branch, request: Request, before: CallState, summary: Summary | None) -> bool:
    """Whether the history that was last summarised is still being sent, by the agent or to its next summariser."""
    held = history_of(before.prompt)
    if not any(block.digest in before.summary for block in held):
        return branch.history_back  # the call that dropped the summary has told
    if not summary:
        dropped = before.head == request.head and request.digests.isdisjoint(before.summary)
        return dropped and len(request.history) > 2 * len(held) and size_of(request.history) > size_of(held)
    # Every turn is in one of the two requests, so a summariser that was shown more than both had another source.
    shown = max((size_of(history_of(state.prompt)) for state in summary.summarisers), default=0)
    return before.reply.digest in request.all_replies and shown > size_of(held) + size_of(request.history)
