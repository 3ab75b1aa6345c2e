"""Every prompt token of a call, put into exactly one part."""

from collections.abc import Sequence

from otelctx.analysis.cache.lengths import Lengths
from otelctx.analysis.lineage.parents import Link
from otelctx.analysis.lineage.request import Request
from otelctx.records.findings import Break, Ledger


def account(
    request: Request, link: Link | None, lengths: Lengths | None, losses: Sequence[Break], turns_missed: int
) -> Ledger | None:
    """`lengths` is None where the call cannot be judged."""
    if not (billed := request.call.usage):
        return None
    read = min(billed.read or 0, billed.prompt)
    rest = billed.prompt - read
    if not lengths:
        return Ledger(read=read, unjudged=rest)
    wasted = [loss for loss in losses if not loss.expected]
    lost = min(sum([loss.lost_tokens for loss in wasted]), rest)
    deliberate = min(sum([loss.lost_tokens for loss in losses if loss.expected]), rest - lost)
    rest -= lost + deliberate
    unavoidable = max(0, min(lengths.repeated - lengths.read - lost - deliberate, rest))
    past_seen = not (turns_missed or (lengths.doubtful and not (link and link.direct))) and _past_seen(request, link)
    new, unjudged = (rest - unavoidable, 0) if past_seen else (0, rest - unavoidable)
    usd = None if wasted and not request.call.rates else sum([loss.lost_usd or 0.0 for loss in wasted], 0.0)
    return Ledger(read, new, unavoidable, deliberate, lost, unjudged, usd)


def _past_seen(request: Request, link: Link | None) -> bool:
    """Whether tokens that are not known to be repeated can be called new."""
    call = request.call
    if link and link.kind != "shares_head":
        return (link.parent.sent is not None or request.comparable(link.parent)) and (
            call.summed == 1 or bool(call.passes)
        )
    if call.previous_id or (call.seen and call.server_conversation):
        return False
    if not call.seen:
        return bool(call.origin.thread)  # a log starts where its thread does, but a span could be any turn
    if not request.turns:
        return True
    # The model's turns in a first call are either examples or a past that went unseen. Examples fill a fixed template.
    templated = link and not link.parent.turn and len(link.parent.prompt.messages) == len(request.prompt.messages)
    return bool(templated)
