"""The record of each compaction: what it freed, kept, put back and cost."""

from itertools import pairwise

from msgspec.structs import replace

from otelctx.analysis.attribution import rebuild_usd
from otelctx.analysis.causes import CAUSES
from otelctx.analysis.composition import CHARACTERS_PER_TOKEN
from otelctx.analysis.history import cleared
from otelctx.analysis.lineage import TELLING, Link
from otelctx.analysis.request import Request, history_of, size_of
from otelctx.analysis.summaries import Summary
from otelctx.records.call import Call, Usage
from otelctx.records.events import Compaction
from otelctx.records.exchange import CompactionNote
from otelctx.records.findings import Break
from otelctx.records.prompt import Block
from otelctx.records.state import Branch, CallState, Clearing

_RETRIED = (408, 409, 429)
_UNPAID_IN_A_ROW = 2
_TURN = ("assistant", "thinking", "tool_call")


def _record(
    thread: Branch, kind: str, after: object, call: str | None, time: float | None, evidence: str
) -> Compaction:
    """Named after the last call before it, so that the proxy and a transcript give one compaction the same id."""
    return Compaction(
        id=f"{kind}:{after}",
        kind=kind,
        agent=thread.agent,
        conversation=thread.conversation,
        thread=thread.id,
        call=call,
        time=time,
        evidence=evidence,
    )


def shown_by(
    request: Request, call_id: str, link: Link | None, summary: Summary | None, broken: Break | None, thread: Branch
) -> tuple[Compaction, ...]:
    """The compaction that came just before an answered call, and the one that its response reports."""
    earlier = None
    if summary and (thread.pending or summary.evidence != "provider"):
        earlier = _from_summary(summary, request, call_id, thread)
    elif thread.pending and request.held:
        earlier = _settled(thread.pending, request.call, call_id, request.usage)
    elif link and not summary and (request.call.seen or broken):
        earlier = _from_edit(request, link, call_id, broken, thread)
    reported = from_response(request, call_id, thread) if request.call.seen else None
    return tuple(filter(None, (earlier, reported))) if earlier or reported else ()


def from_note(
    note: CompactionNote, thread: Branch, before: CallState | None, summariser: CallState | None
) -> Compaction:
    after = before.id if before else note.previous_id
    if note.failed or not after or (thread.pending and thread.pending.id == f"{note.kind}:{after}"):
        after = f"{thread.id}:{note.time}:{thread.version}"
    evidence = "transcript" if note.origin.line else "declared"
    measured = before.tokens if before else None
    return replace(
        _record(thread, note.kind, after, before.id if before else None, note.time, evidence),
        settled=note.failed,
        failed=note.failed,
        trigger=note.trigger,
        # A record of clearing counts the messages alone, which cannot be set against the next prompt.
        pre_tokens=(note.pre_tokens or measured) if note.kind == "summary" else (measured or note.pre_tokens),
        post_tokens=note.post_tokens,
        messages_summarised=note.messages_summarised,
        duration=note.duration,
        cost_usd=summariser.cost_usd if summariser else None,
    )


def from_response(request: Request, call_id: str, thread: Branch) -> Compaction | None:
    """The provider compacted, or a summariser call came to nothing."""
    call, edit = request.call, request.call.edit
    if edit.compaction:
        failed = edit.compaction == "failed"
        return replace(
            _record(thread, "summary", call_id, call_id, call.started, "provider"),
            settled=failed or edit.post_tokens is not None,
            failed=failed,
            trigger="manual" if edit.pre_tokens and not edit.post_tokens and not failed else "auto",
            pre_tokens=edit.pre_tokens or (call.usage.prompt if call.usage else None),
            post_tokens=None if failed else edit.post_tokens,
            messages_summarised=None if request.held or failed else len(request.prompt.messages),
            cost_usd=edit.cost_usd,
        )
    refused = call.status is not None and 400 <= call.status < 500 and call.status not in _RETRIED
    empty = call.usage is not None and call.usage.output is not None and not call.reply.digest
    if (refused or empty) and call.seen and not call.origin.compacting and request.asks_for_summary:
        failure = _record(thread, "summary", call_id, call_id, call.started, "reply")
        return replace(failure, failed=True, pre_tokens=thread.tokens, duration=call.duration, cost_usd=call.cost_usd)
    return None


def _from_summary(summary: Summary, request: Request, call_id: str, thread: Branch) -> Compaction:
    before, summariser, call, usage = summary.link.parent, summary.summariser, request.call, request.usage
    last = before.parent if summariser is before and before.parent else before.id
    record = thread.pending or _record(thread, "summary", last, call_id, call.started, summary.evidence)
    old = {message.digest for message in before.prompt.messages}
    kept = [m for m in request.prompt.messages if m.digest in old or m.reply == before.reply.digest != 0]
    kept_blocks, put_back = _kept_and_put_back(summary, request)
    extra = size_of(summary.blocks) - summariser.reply.size if summariser and summariser.reply.size else 0
    per_character = usage.prompt / max(size_of(request.blocks), 1) if usage else 1 / CHARACTERS_PER_TOKEN
    record = replace(
        record,
        pre_tokens=record.pre_tokens or before.tokens,
        messages_summarised=max(0, len(before.prompt.messages) - len(kept)),
        messages_kept=len(kept),
        kept_tokens=round(size_of(kept_blocks) * per_character),
        reinjected_tokens=round((size_of(put_back) + (extra if extra >= TELLING else 0)) * per_character),
        duration=record.duration or (summariser.duration if summariser else None),
        cost_usd=record.cost_usd or (summariser.cost_usd if summariser and summary.evidence == "reply" else None),
    )
    return _settled(record, call, call_id, usage)


def _kept_and_put_back(summary: Summary, request: Request) -> tuple[list[Block], list[Block]]:
    """Text that was there before is kept if it still follows the same turn, and put back if it has moved."""
    old, new, prefix = history_of(summary.link.parent.prompt), request.history, summary.link.diverges or 0
    known = {block.digest for block in old}
    neighbours = {(a.digest, b.digest) for a, b in pairwise(old)}
    first_turn = next((index for index, block in enumerate(old) if block.kind in _TURN), len(old))
    opening = {block.digest for block in old[:first_turn]}
    # What follows the model's last turn is the conversation going on.
    last_turn = max((index for index, block in enumerate(new) if block.kind in _TURN), default=len(new))
    kept, put_back = list(new[:prefix]), []
    for index in range(prefix, len(new)):
        block = new[index]
        in_place = any((a.digest, b.digest) in neighbours for a, b in pairwise(new[max(0, index - 1) : index + 2]))
        if block.kind in _TURN or block.ref or (in_place and block.digest not in opening):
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


def _from_edit(request: Request, link: Link, call_id: str, broken: Break | None, thread: Branch) -> Compaction | None:
    """Old content was cleared, by the client or the server."""
    call, usage, parent = request.call, request.usage, link.parent
    by_server = call.edit.cleared_tokens - parent.cleared_tokens
    edited = link.kind == "continues" and link.diverges is not None
    blamed = broken and broken.cause == "context_edit"
    if by_server <= 0 and not blamed and not (edited and cleared(history_of(parent.prompt), request.history)):
        return None
    evidence = "placeholder" if by_server <= 0 and edited else "provider"
    return replace(
        _record(thread, "context_edit", parent.id, call_id, call.started, evidence),
        pre_tokens=usage.prompt + by_server if usage and by_server > 0 else parent.tokens,
        post_tokens=usage.prompt if usage else None,
        cost_usd=broken.lost_usd if broken and blamed else 0.0 if call.rates else None,
    )


def freed_tokens(request: Request, link: Link, usage: Usage) -> int:
    by_server = request.call.edit.cleared_tokens - link.parent.cleared_tokens
    gone = size_of(cleared(history_of(link.parent.prompt), request.history))
    by_client = gone * usage.prompt // max(size_of(request.blocks), 1)
    return max(by_server, by_client, (link.parent.tokens or 0) - usage.prompt, 1)


def weigh_clearing(broken: Break, freed: int, call: Call, thread: Branch) -> tuple[Break, Branch]:
    """Clearing saves a read of the freed tokens on each later call. Done again too soon, it never pays."""
    if not (call.rates and call.rates.read and broken.lost_usd):
        return broken, thread
    last = thread.clearing
    unpaid = last.unpaid + 1 if last and thread.calls - last.turn < last.payback else 0
    payback = broken.lost_usd / (freed * call.rates.read)
    if last and unpaid >= _UNPAID_IN_A_ROW:
        detail = (
            f"{broken.detail} Clearing costs more than it saves: the last one needed {last.payback:.0f} calls "
            f"to pay for its rebuild, and got {thread.calls - last.turn}."
        )
        broken = replace(broken, expected=False, detail=detail, fix=CAUSES[broken.cause].fixes["wasteful"])
    return broken, replace(thread, clearing=Clearing(thread.calls, payback, unpaid))
