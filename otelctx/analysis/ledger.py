"""Every prompt token of a call, put into exactly one part. What no cause explains is still counted."""

from otelctx.analysis.attribution import Loss
from otelctx.analysis.lineage import Link
from otelctx.analysis.request import Request
from otelctx.records.findings import Ledger


def account(request: Request, link: Link | None, loss: Loss, turns_missed: int) -> Ledger | None:
    billed, first = request.call.usage, request.usage
    if not billed or not first:
        return None
    if billed.read is None:
        return Ledger(unjudged=billed.prompt)
    read = min(billed.read, billed.prompt)
    missed = min(loss.missed, billed.prompt - read)
    out_of_reach = min(max(0, (loss.repeated or 0) - (first.read or 0) - missed), billed.prompt - read - missed)
    parts: dict[str, int] = {"new": 0, "unavoidable": out_of_reach, "deliberate": 0, "lost": 0, "unjudged": 0}
    parts[loss.part] += missed
    past_seen = not turns_missed and _past_seen(request, link, loss)
    parts["new" if past_seen else "unjudged"] += billed.prompt - read - missed - out_of_reach
    lost_usd = loss.usd if parts["lost"] else 0.0
    return Ledger(read=read, lost_usd=lost_usd, **parts)


def _past_seen(request: Request, link: Link | None, loss: Loss) -> bool:
    """Whether tokens that the parent did not send can be called new."""
    call = request.call
    if link and link.kind != "shares_head":
        return loss.repeated is not None and (call.summed == 1 or bool(call.passes))
    if call.previous_id or (call.seen and call.server_conversation):
        return False
    if not call.seen:
        return bool(call.origin.thread)  # a log starts where its thread does, but a span could be any turn
    if not request.turns:
        return True
    # The model's turns in a first call are either examples or a past that went unseen. Examples fill a fixed template.
    templated = link and not link.parent.turn and len(link.parent.prompt.messages) == len(request.prompt.messages)
    return bool(templated)
