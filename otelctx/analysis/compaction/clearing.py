"""Context edits, which clear old tool results and write no summary."""

from collections.abc import Sequence

from msgspec.structs import replace

from otelctx.analysis.causes import CAUSES
from otelctx.analysis.causes.history import cleared
from otelctx.analysis.compaction.records import new_record
from otelctx.analysis.lineage.parents import Link
from otelctx.analysis.lineage.request import Request, history_of, size_of
from otelctx.records.call import Call, Usage
from otelctx.records.events import Compaction
from otelctx.records.findings import Break
from otelctx.records.state import Branch, Clearing

_UNPAID_IN_A_ROW = 2  # one edit that comes too soon may follow a single large result


def context_edit(request: Request, link: Link, call_id: str, broken: Break | None, branch: Branch) -> Compaction | None:
    """Old content was cleared, by the client or the server."""
    call, usage, parent = request.call, request.usage, link.parent
    by_server = call.edit.cleared_tokens - parent.cleared_tokens
    edited = link.kind == "continues" and link.diverges is not None
    blamed = broken and broken.cause == "context_edit"
    if by_server <= 0 and not blamed and not (edited and cleared(history_of(parent.prompt), request.history)):
        return None
    evidence = "placeholder" if by_server <= 0 and edited else "provider"
    return replace(
        new_record(branch, "context_edit", parent.id, call_id, call.started, evidence),
        pre_tokens=usage.prompt + by_server if usage and by_server > 0 else parent.tokens,
        post_tokens=usage.prompt if usage else None,
        cost_usd=broken.lost_usd if broken and blamed else 0.0 if call.rates else None,
    )


def freed_tokens(request: Request, link: Link, usage: Usage) -> int:
    by_server = request.call.edit.cleared_tokens - link.parent.cleared_tokens
    gone = size_of(cleared(history_of(link.parent.prompt), request.history))
    by_client = gone * usage.prompt // max(size_of(request.blocks), 1)
    return max(by_server, by_client, (link.parent.tokens or 0) - usage.prompt, 1)


def weigh(broken: Break, freed: int, call: Call, branch: Branch) -> tuple[Break, Branch]:
    """Clearing saves a read of the freed tokens on each later call. Done again too soon, it never pays."""
    if not (call.rates and call.rates.read and broken.lost_usd):
        return broken, branch
    last = branch.clearing
    unpaid = last.unpaid + 1 if last and branch.calls - last.turn < last.payback else 0
    payback = broken.lost_usd / (freed * call.rates.read)
    if last and unpaid >= _UNPAID_IN_A_ROW:
        detail = (
            f"{broken.detail} Clearing costs more than it saves: the last one needed {last.payback:.0f} calls "
            f"to pay for its rebuild, and got {branch.calls - last.turn}."
        )
        broken = replace(broken, expected=False, detail=detail, fix=CAUSES[broken.cause].fixes["wasteful"])
    return broken, replace(branch, clearing=Clearing(branch.calls, payback, unpaid))


def rebuilt_more_than_freed(edit: Compaction, losses: Sequence[Break]) -> bool:
    freed = (edit.pre_tokens or 0) - (edit.post_tokens or 0)
    return any(loss.reported and loss.cause == "context_edit" and loss.lost_tokens > freed for loss in losses)
