"""Which compactions an answered turn shows."""

from otelctx.analysis.compaction import clearing, records
from otelctx.analysis.lineage.placement import Placed
from otelctx.records.events import Compaction
from otelctx.records.findings import Break
from otelctx.records.state import Branch


def shown_by(placed: Placed, broken: Break | None, branch: Branch) -> tuple[Compaction, ...]:
    """The compaction that came just before the call, and the one that its response reports."""
    call_id, request, link, summary, _, source = placed
    if source:
        return ()
    earlier = None
    if summary and (branch.pending or summary.evidence != "provider"):
        earlier = records.from_summary(summary, request, call_id, branch)
    elif branch.pending and request.history_on_server:
        earlier = records.settled(branch.pending, request.call, call_id, request.usage)
    elif link and not summary and (request.call.seen or broken):
        earlier = clearing.context_edit(request, link, call_id, broken, branch)
    return tuple(filter(None, (earlier, records.by_provider(request, call_id, branch))))
