"""The record of each compaction: what it freed, kept, put back and cost."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from otelctx.analysis import thrash
from otelctx.analysis.attribution import Loss
from otelctx.analysis.causes import CAUSES
from otelctx.analysis.causes.history import cleared
from otelctx.analysis.composition import CHARACTERS_PER_TOKEN
from otelctx.analysis.lineage import DISTINCTIVE, Link
from otelctx.analysis.request import FROM_MODEL, Request, history_of, size_of
from otelctx.analysis.reusable import rebuild_usd
from otelctx.analysis.summaries import Summary
from otelctx.records.call import Call, Usage
from otelctx.records.events import Compaction
from otelctx.records.exchange import CompactionNote
from otelctx.records.findings import Break, Context
from otelctx.records.prompt import Block
from otelctx.records.state import Branch, CallState, Clearing
from otelctx.settings import Settings

_RETRIED = (408, 409, 429)
_UNPAID_IN_A_ROW = 2


def _record(
    branch: Branch, kind: str, after: object, call: str | None, time: float | None, evidence: str
) -> Compaction:
    """Named after the last call before it, so that the proxy and a transcript give one compaction the same id."""
    return Compaction(
        id=f"{kind}:{after}",
        kind=kind,
        agent=branch.agent,
        conversation=branch.conversation,
        thread=branch.id,
        call=call,
        time=time,
        evidence=evidence,
    )


def shown_by(
    request: Request, call_id: str, link: Link | None, summary: Summary | None, broken: Break | None, branch: Branch
) -> tuple[Compaction, ...]:
    """The compaction that came just before an answered call, and the one that its response reports."""
    earlier = None
    if summary and (branch.pending or summary.evidence != "provider"):
        earlier = _from_summary(summary, request, call_id, branch)
    elif branch.pending and request.held:
        earlier = _settled(branch.pending, request.call, call_id, request.usage)
    elif link and not summary and (request.call.seen or broken):
        earlier = _from_edit(request, link, call_id, broken, branch)
    reported = (
        (_by_provider(request, call_id, branch) or failure(request, call_id, branch)) if request.call.seen else None
    )
    return tuple(filter(None, (earlier, reported))) if earlier or reported else ()


def from_note(
    note: CompactionNote, branch: Branch, before: CallState | None, summariser: CallState | None
) -> Compaction:
    after = before.id if before else note.previous_id
    if note.failed or not after or (branch.pending and branch.pending.id == f"{note.kind}:{after}"):
        after = f"{branch.id}:{note.time}:{branch.version}"
    evidence = "transcript" if note.origin.line else "declared"
    measured = before.tokens if before else None
    return replace(
        _record(branch, note.kind, after, before.id if before else None, note.time, evidence),
        settled=note.failed,
        failed=note.failed,
        trigger=note.trigger,
        # A record of clearing counts the messages alone, which cannot be set against the next prompt.
        pre_tokens=(note.pre_tokens or measured) if note.kind == "summary" else (measured or note.pre_tokens),
        post_tokens=note.post_tokens,
        messages_summarised=note.messages_summarised,
        duration=note.duration,
        cost_usd=summariser.cost_usd if summariser else None,
        summariser=summariser.id if summariser else None,
        summariser_usd=summariser.cost_usd if summariser else None,
    )


def _by_provider(request: Request, call_id: str, branch: Branch) -> Compaction | None:
    """The response says that the provider compacted."""
    call, edit = request.call, request.call.edit
    if not edit.compaction:
        return None
    failed = edit.compaction == "failed"
    return replace(
        _record(branch, "summary", call_id, call_id, call.started, "provider"),
        settled=failed or edit.post_tokens is not None,
        failed=failed,
        trigger="auto" if edit.post_tokens else None,  # a request to compact does not say who wanted it
        pre_tokens=edit.pre_tokens or (call.usage.prompt if call.usage and not edit.post_tokens else None),
        post_tokens=None if failed else edit.post_tokens,
        messages_summarised=None if request.held or failed else len(request.prompt.messages),
        cost_usd=edit.cost_usd,
    )


def failure(request: Request, call_id: str, branch: Branch, side_call: bool = False) -> Compaction | None:
    """A summariser was refused, or said nothing. Inside `otelctx.compaction()`, the agent reports that itself."""
    call = request.call
    refused = call.status is not None and 400 <= call.status < 500 and call.status not in _RETRIED
    empty = call.usage is not None and call.usage.output is not None and not call.reply.digest
    summarises = request.asks_for_summary or (side_call and (request.worded or call.overflow))
    if not ((refused or empty) and call.seen and summarises) or call.origin.compacting:
        return None
    record = _record(branch, "summary", call_id, call_id, call.started, "reply")
    return replace(record, failed=True, pre_tokens=branch.tokens, duration=call.duration, cost_usd=call.cost_usd)


def retried(request: Request, call_id: str, link: Link | None, branch: Branch, side_call: bool) -> Compaction | None:
    """The last summary was cut off at its output limit, and this call asks for it again."""
    resent = link is not None and link.diverges is None and not link.direct and request.asks_for_summary
    if not branch.cut_off or not (side_call or resent) or request.call.origin.compacting:
        return None
    summariser, usd = branch.cut_off
    record = _record(branch, "summary", summariser, call_id, request.call.started, "reply")
    return replace(
        record, failed=True, pre_tokens=branch.tokens, cost_usd=usd, summariser=summariser, summariser_usd=usd
    )


def overflows_by_output(request: Request, link: Link | None) -> bool:
    """Whether a prompt that was refused as too long would fit, but for the room reserved for the reply."""
    call, stated = request.call, request.call.overflow_size
    if stated and stated.window and stated.prompt:
        return stated.prompt <= stated.window and bool(stated.output or call.max_tokens)
    window = (stated and stated.window) or call.rules.window
    if not (link and link.parent.sent and window and call.max_tokens and stated and stated.output):
        return False
    return link.parent.sent * size_of(request.blocks) <= window * size_of(link.parent.prompt.blocks())


def charged(branch: Branch, summariser: CallState | None) -> Branch:
    """The branch, having paid for a summariser that could not be tied to it at the time."""
    if not summariser or branch.id in (summariser.branch, summariser.source):
        return branch
    usd = branch.usd if summariser.cost_usd is None else (branch.usd or 0) + summariser.cost_usd
    return replace(branch, other_calls=branch.other_calls + 1, usd=usd)


def applied(
    branch: Branch,
    found: Sequence[Compaction],
    summary: Summary | None,
    link: Link | None,
    loss: Loss,
    context: Context | None,
    settings: Settings,
) -> Branch:
    """The branch after the compactions that one call showed."""
    if link and link.parent.compacted:
        branch = replace(branch, summary_dropped=link.kind == "continues" and link.diverges is None)
    if summary and summary.summariser:
        branch = branch if branch.pending else charged(branch, summary.summariser)
        branch = replace(branch, summarisers=(*branch.summarisers[-3:], summary.summariser.id))
    for each in found:
        if context and not each.settled:  # this call is the summariser, so it shows what had built up
            branch = replace(branch, parts=context.parts)
        if each.kind == "summary" or _rebuilt_more_than_freed(each, loss):
            branch = thrash.record(branch, each, context.parts if context and each.settled else None, settings)
        if not each.failed:
            branch = replace(branch, pending=None if each.settled else each, failing_for="")
    return branch


def _rebuilt_more_than_freed(edit: Compaction, loss: Loss) -> bool:
    freed = (edit.pre_tokens or 0) - (edit.post_tokens or 0)
    return loss.cache_break is not None and loss.cache_break.cause == "context_edit" and loss.missed > freed


def _from_summary(summary: Summary, request: Request, call_id: str, branch: Branch) -> Compaction:
    before, summariser, call, usage = summary.link.parent, summary.summariser, request.call, request.usage
    last = before.parent if summariser is before and before.parent else before.id
    record = branch.pending or _record(branch, "summary", last, call_id, call.started, summary.evidence)
    old = {message.digest for message in before.prompt.messages}
    kept = [m for m in request.prompt.messages if m.digest in old or m.reply == before.reply.digest != 0]
    kept_blocks, put_back = _kept_and_put_back(summary, request)
    extra = size_of(summary.blocks) - summariser.reply.size if summariser and summariser.reply.size else 0
    per_character = usage.prompt / max(size_of(request.blocks), 1) if usage else 1 / CHARACTERS_PER_TOKEN
    record = replace(
        record,
        pre_tokens=record.pre_tokens or summary.pre_tokens or before.tokens,
        messages_summarised=max(0, len(before.prompt.messages) - len(kept)),
        messages_kept=len(kept),
        kept_tokens=round(size_of(kept_blocks) * per_character),
        reinjected_tokens=round((size_of(put_back) + (extra if extra >= DISTINCTIVE else 0)) * per_character),
        duration=record.duration or (summariser.duration if summariser else None),
        cost_usd=record.cost_usd or (summariser.cost_usd if summariser and summary.evidence == "reply" else None),
    )
    if summariser and summary.evidence == "reply":
        record = replace(record, summariser=summariser.id, summariser_usd=summariser.cost_usd)
    return _settled(record, call, call_id, usage)


def _kept_and_put_back(summary: Summary, request: Request) -> tuple[list[Block], list[Block]]:
    """Text that was there before is kept if it still follows the same turn, and put back if it has moved."""
    old, new, prefix = history_of(summary.link.parent.prompt), request.history, summary.link.diverges or 0
    known = {block.digest for block in old}
    neighbours = {(a.digest, b.digest) for a, b in pairwise(old)}
    first_turn = next((index for index, block in enumerate(old) if block.kind in FROM_MODEL), len(old))
    opening = {block.digest for block in old[:first_turn]}
    # What follows the model's last turn is the conversation going on.
    last_turn = max((index for index, block in enumerate(new) if block.kind in FROM_MODEL), default=len(new))
    kept, put_back = list(new[:prefix]), []
    for index in range(prefix, len(new)):
        block = new[index]
        in_place = any((a.digest, b.digest) in neighbours for a, b in pairwise(new[max(0, index - 1) : index + 2]))
        if block.kind in FROM_MODEL or block.ref or (in_place and block.digest not in opening):
            kept += [block] if block.digest in known else []
        elif block not in summary.blocks and (index < last_turn or block.kind == "reminder" or block.digest in known):
            put_back.append(block)
    return kept, put_back


def _settled(record: Compaction, call: Call, call_id: str, usage: Usage | None) -> Compaction:
    """Add what the first call after it shows."""
    if not call.seen:
        put_back = size_of(block for block in history_of(call.prompt) if block.kind == "reminder")
        record = replace(record, reinjected_tokens=put_back // CHARACTERS_PER_TOKEN)
    if not usage:
        return replace(record, settled=True, call=call_id)
    rebuilt = rebuild_usd(usage.prompt - (usage.read or 0), usage, call.rates)
    cost = None if rebuilt is None else rebuilt + (record.cost_usd or 0)
    return replace(record, settled=True, call=call_id, post_tokens=usage.prompt, cost_usd=cost)


def _from_edit(request: Request, link: Link, call_id: str, broken: Break | None, branch: Branch) -> Compaction | None:
    """Old content was cleared, by the client or the server."""
    call, usage, parent = request.call, request.usage, link.parent
    by_server = call.edit.cleared_tokens - parent.cleared_tokens
    edited = link.kind == "continues" and link.diverges is not None
    blamed = broken and broken.cause == "context_edit"
    if by_server <= 0 and not blamed and not (edited and cleared(history_of(parent.prompt), request.history)):
        return None
    evidence = "placeholder" if by_server <= 0 and edited else "provider"
    return replace(
        _record(branch, "context_edit", parent.id, call_id, call.started, evidence),
        pre_tokens=usage.prompt + by_server if usage and by_server > 0 else parent.tokens,
        post_tokens=usage.prompt if usage else None,
        cost_usd=broken.lost_usd if broken and blamed else 0.0 if call.rates else None,
    )


def freed_tokens(request: Request, link: Link, usage: Usage) -> int:
    by_server = request.call.edit.cleared_tokens - link.parent.cleared_tokens
    gone = size_of(cleared(history_of(link.parent.prompt), request.history))
    by_client = gone * usage.prompt // max(size_of(request.blocks), 1)
    return max(by_server, by_client, (link.parent.tokens or 0) - usage.prompt, 1)


def weigh_clearing(broken: Break, freed: int, call: Call, branch: Branch) -> tuple[Break, Branch]:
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
