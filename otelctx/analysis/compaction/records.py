"""The record of each compaction: what it freed, kept, put back and cost."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from otelctx.analysis.cache.ruler import CHARACTERS_PER_TOKEN
from otelctx.analysis.causes.attribution import rebuild_usd
from otelctx.analysis.compaction.summaries import Summary
from otelctx.analysis.lineage.parents import DISTINCTIVE
from otelctx.analysis.lineage.request import FROM_MODEL, Request, history_of, size_of
from otelctx.records.call import Call, Usage
from otelctx.records.events import Compaction
from otelctx.records.exchange import CompactionNote
from otelctx.records.findings import Refetch
from otelctx.records.prompt import Block
from otelctx.records.state import Branch, CallState


def new_record(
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


def from_note(
    note: CompactionNote, branch: Branch, before: CallState | None, summariser: CallState | None
) -> Compaction:
    after = before.id if before else note.previous_id
    if note.failed or not after or (branch.pending and branch.pending.id == f"{note.kind}:{after}"):
        after = f"{branch.id}:{note.time}:{branch.version}"
    evidence = "transcript" if note.origin.via == "log" else "declared"
    measured, shown_by = before.tokens if before else None, summariser if note.failed and summariser else before
    return replace(
        new_record(branch, note.kind, after, shown_by.id if shown_by else None, note.time, evidence),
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


def by_provider(request: Request, call_id: str, branch: Branch) -> Compaction | None:
    """The response says that the provider compacted."""
    call, edit = request.call, request.call.edit
    if not edit.compaction or not call.seen:
        return None
    failed = edit.compaction == "failed"
    return replace(
        new_record(branch, "summary", call_id, call_id, call.started, "provider"),
        settled=failed or edit.post_tokens is not None,
        failed=failed,
        trigger="auto" if edit.post_tokens else None,  # a request to compact does not say who wanted it
        pre_tokens=edit.pre_tokens or (call.usage.prompt if call.usage and not edit.post_tokens else None),
        post_tokens=None if failed else edit.post_tokens,
        messages_summarised=None if request.history_on_server or failed else len(request.prompt.messages),
        cost_usd=edit.cost_usd,
        summariser=None if edit.cost_usd is None else call_id,
        summariser_usd=edit.cost_usd,
    )


def from_summary(summary: Summary, request: Request, call_id: str, branch: Branch) -> Compaction:
    before, call, usage = summary.link.parent, request.call, request.usage
    summarised_itself = any(state is before for state in summary.summarisers)
    last = before.parent if summarised_itself and before.parent else before.id
    record = branch.pending or new_record(branch, "summary", last, call_id, call.started, summary.evidence)
    old = {message.digest for message in before.prompt.messages}
    kept = [m for m in request.prompt.messages if m.digest in old or m.reply == before.reply.digest != 0]
    kept_blocks, put_back = _kept_and_put_back(summary, request)
    per_character = usage.prompt / max(size_of(request.blocks), 1) if usage else 1 / CHARACTERS_PER_TOKEN
    record = replace(
        record,
        pre_tokens=record.pre_tokens or max(summary.pre_tokens or 0, branch.tokens or 0) or None,
        messages_summarised=max(0, len(before.prompt.messages) - len(kept)),
        messages_kept=len(kept),
        kept_tokens=round(size_of(kept_blocks) * per_character),
        reinjected_tokens=round((size_of(put_back) + _beside(summary)) * per_character),
        duration=record.duration or (summary.summarisers[0].duration if summary.summarisers else None),
    )
    if summary.summarisers and summary.evidence != "provider":
        costs = [state.cost_usd for state in summary.summarisers if state.cost_usd is not None]
        usd = sum(costs) if costs else None
        record = replace(record, summariser=summary.summarisers[0].id, summariser_usd=usd, cost_usd=usd)
    return settled(record, call, call_id, usage)


def _beside(summary: Summary) -> int:
    """The characters that share a message with the summary, unless they are only a line that introduces it."""
    written = sum(state.reply.size for state in summary.summarisers if summary.evidence != "kept_tail")
    extra = size_of(block for block in summary.blocks if block.kind != "system") - written
    return extra if written and extra >= DISTINCTIVE else 0


def _kept_and_put_back(summary: Summary, request: Request) -> tuple[list[Block], list[Block]]:
    """Text that was there before is kept if it still follows the same turn, and put back if it has moved."""
    parent = summary.link.parent
    old, new, prefix = history_of(parent.prompt), request.history, summary.link.diverges or 0
    known = {block.digest for block in old}
    neighbours = {(a.digest, b.digest) for a, b in pairwise(old)}
    first_turn = next((index for index, block in enumerate(old) if block.kind in FROM_MODEL), len(old))
    opening = {block.digest for block in old[:first_turn]}
    # What follows the model's last turn is the conversation going on.
    last_turn = max((index for index, block in enumerate(new) if block.kind in FROM_MODEL), default=len(new))
    # Text that opens every context weighs the same whether it is kept in place or put back.
    standing = [
        b for b in new[: min(prefix, first_turn)] if b.kind in ("user", "reminder") and b.digest not in parent.summary
    ]
    kept, put_back = [block for block in new[:prefix] if block not in standing], standing
    for index in range(prefix, len(new)):
        block = new[index]
        in_place = any((a.digest, b.digest) in neighbours for a, b in pairwise(new[max(0, index - 1) : index + 2]))
        if block.kind in FROM_MODEL or block.ref or (in_place and block.digest not in opening):
            kept += [block] if block.digest in known else []
        elif block not in summary.blocks and (index < last_turn or block.kind == "reminder" or block.digest in known):
            put_back.append(block)
    return kept, put_back


def with_refetches(record: Compaction, refetched: Sequence[Refetch]) -> Compaction:
    tokens = Counter(record.refetched)
    for each in refetched:
        tokens[each.tool] += each.tokens
    usd = (record.refetched_usd or 0) + sum([each.usd for each in refetched])
    return replace(record, refetched=dict(tokens.most_common()), refetched_usd=usd or None)


def settled(record: Compaction, call: Call, call_id: str, usage: Usage | None) -> Compaction:
    """Add what the first call after it shows."""
    if not call.seen:
        put_back = size_of(block for block in history_of(call.prompt) if block.kind == "reminder")
        record = replace(record, reinjected_tokens=put_back // CHARACTERS_PER_TOKEN)
    if not usage:
        return replace(record, settled=True, call=call_id)
    cost = call.rates and rebuild_usd(usage.read or 0, usage.prompt, usage, call.rates) + (record.cost_usd or 0)
    return replace(record, settled=True, call=call_id, post_tokens=usage.prompt, cost_usd=cost)
