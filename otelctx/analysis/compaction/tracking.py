"""What each call, and each note of a compaction, does to its branch: its progress, and its episode of thrash."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from otelctx.analysis.compaction import clearing, failures, progress, records, thrash
from otelctx.analysis.compaction.summaries import Summary
from otelctx.analysis.lineage.placement import Placed
from otelctx.analysis.lineage.request import Request, history_of, size_of
from otelctx.records.events import Compaction
from otelctx.records.exchange import CompactionNote
from otelctx.records.findings import Break, Refetch
from otelctx.records.state import Branch, CallState, Cycle
from otelctx.settings import Settings

_SUMMARISERS_KEPT = 4  # a reply that has been used as a summary is no new compaction when a later request holds it too
_RUNS_KEPT = 1_000  # whose refused summarisers await their note; a note may be lost on its way to a server


class Tracked(NamedTuple):
    branch: Branch
    compactions: tuple[Compaction, ...]
    refetched: tuple[Refetch, ...] = ()
    revised: tuple[Compaction, ...] = ()  # the compaction that `refetched` is put down to


class Tracker:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._attempts: dict[str | None, list[Compaction]] = {}  # refused inside `otelctx.compaction()`, by run

    def answered(
        self,
        placed: Placed,
        branch: Branch,
        found: Sequence[Compaction],
        losses: Sequence[Break],
        parts: dict[str, int],
    ) -> Tracked:
        """`branch` is the one that pays for the call, and has yet to count it. `parts` are what fills its window."""
        branch, failed = self._failures(placed, branch)
        if placed.source:
            return Tracked(branch, failed)
        if not branch.calls:
            branch = replace(branch, cycle=Cycle(started=placed.request.call.started, calls_before=branch.all_calls))
        branch, refetched = _with_turn(_with_summary(branch, placed), placed, losses)
        revised = (branch.latest,) if refetched and branch.latest else ()
        shown = list(failed)
        for each in found:
            if parts and not each.settled:  # this call is the summariser, so it shows what had built up
                branch = replace(branch, parts=parts)
            branch, each = _as_latest(branch, each)
            branch = self._compacted(branch, each, placed, losses, parts)
            shown.append(each)
        return Tracked(_with_history(branch, placed, found), tuple(shown), refetched, revised)

    def _compacted(
        self, branch: Branch, found: Compaction, placed: Placed, losses: Sequence[Break], parts: dict[str, int]
    ) -> Branch:
        if found.failed:
            return thrash.failed(branch, found, self._settings)
        if found.kind == "context_edit":
            return thrash.cleared(branch, found, clearing.rebuilt_more_than_freed(found, losses), self._settings)
        summary, rates = placed.summary, placed.request.call.rates
        calls = len(summary.summarisers) if summary and found.summariser else 0
        kept = progress.added_tokens(placed.request, placed.link) if summary and placed.link else 0
        turn_usd = (kept or branch.growth) * rates.write if rates and not found.lacks_summariser else 0
        return thrash.summarised(branch, found, parts if found.settled else None, calls, self._settings, turn_usd)

    def refused(self, placed: Placed, branch: Branch) -> Tracked:
        call = placed.request.call
        if call.origin.compacting:
            if len(self._attempts) > _RUNS_KEPT:
                self._attempts.clear()
            self._attempts.setdefault(call.origin.run, []).append(failures.record_of(call, placed.id, branch))
            return Tracked(branch, ())
        branch, failed = self._failures(placed, branch)
        if call.overflow and not failed:
            reserved = failures.failure_of(call) == "reserved_output"
            branch = thrash.overflowed(
                branch, call.started, "reserved_output" if reserved else "too_long", self._settings
            )
        return Tracked(branch, failed)

    def noted(
        self, note: CompactionNote, branch: Branch, before: CallState | None, summariser: CallState | None
    ) -> Tracked:
        found, attempts = records.from_note(note, branch, before, summariser), self._attempts.pop(note.origin.run, [])
        untied = [it for it in attempts if it.thread != branch.id]
        branch = _charged(replace(branch, other_calls=branch.other_calls + len(untied)), summariser)
        calls = len(attempts) + bool(summariser)
        if note.failed:
            if attempts and not summariser:
                last = attempts[-1]
                found = replace(
                    found, call=last.call, time=attempts[0].time, failure=last.failure, cost_usd=last.cost_usd
                )
            return Tracked(thrash.failed(branch, found, self._settings, calls), (found,))
        branch, found = _as_latest(branch, found)
        if found.kind == "summary":
            branch = thrash.summarised(branch, found, None, calls, self._settings)
        return Tracked(branch, (found,))

    def _failures(self, placed: Placed, branch: Branch) -> tuple[Branch, tuple[Compaction, ...]]:
        link, earlier = placed.link, branch.doubtful
        if link and link.direct and earlier and link.parent.id == earlier.call and not failures.broke_off(branch):
            branch = replace(branch, doubtful=None)  # the conversation goes on from that summary, so it was an answer
        if not (attempt := failures.attempt_by(placed, branch, self._settings.refill_calls)):
            return branch, ()
        # Some agents summarise in two parts, and the success of the smaller part cures nothing.
        if attempt.succeeded and 2 * attempt.size < branch.failed_size:
            return branch, ()
        for each in attempt.failed:
            branch = thrash.failed(branch, each, self._settings, calls=int(each.call != placed.id))
        if attempt.succeeded:
            branch = replace(branch, failures=0, quick_retries=0)
        size = branch.failed_size if attempt.succeeded else attempt.size
        return replace(branch, doubtful=attempt.doubtful, doubted=branch.turns, failed_size=size), attempt.failed


def _with_turn(branch: Branch, placed: Placed, losses: Sequence[Break]) -> tuple[Branch, tuple[Refetch, ...]]:
    request, link = placed.request, placed.link
    if not link or link.kind not in ("continues", "compacts") or branch.history_back:
        return branch, ()
    usd = max((request.call.cost_usd or 0) - sum([loss.lost_usd or 0 for loss in losses]), 0)
    steps, cycle, refetched = progress.after_turn(branch.steps, branch.cycle, request, link, usd)
    latest = records.with_refetches(branch.latest, refetched) if refetched and branch.latest else branch.latest
    return replace(branch, steps=steps, cycle=cycle, latest=latest), refetched


def _with_history(branch: Branch, placed: Placed, found: Sequence[Compaction]) -> Branch:
    """Unless the history has merely grown, note which steps it holds now."""
    kind, steps = placed.link and placed.link.kind, branch.steps
    compacted = kind == "compacts" or any(each.kind == "context_edit" for each in found)
    if kind == "continues" and not compacted:
        return branch
    # What a rewind takes out was not lost to a compaction.
    steps = steps if compacted else replace(steps, held=b"")
    return replace(branch, steps=progress.left_with(steps, placed.request.history))


def _as_latest(branch: Branch, found: Compaction) -> tuple[Branch, Compaction]:
    """A compaction comes here twice if it is announced first, and settled by the next call."""
    if found.failed:
        return branch, found
    if not (branch.latest and branch.latest.id == found.id):
        found = replace(found, refetched={} if branch.steps.held else None)
        if found.kind == "summary":
            since = None if branch.compacted_at is None else branch.turns - branch.compacted_at
            found, branch = replace(found, calls_since_previous=since), replace(branch, compacted_at=branch.turns)
    return replace(branch, latest=found, pending=None if found.settled else found), found


def _with_summary(branch: Branch, placed: Placed) -> Branch:
    """Note who wrote the summary that the request holds, and whether the one before it has been lost."""
    link, summary = placed.link, placed.summary
    if link and link.parent.compacted:
        resent = link.kind == "continues" and link.diverges is None and not link.parent.history_on_server
        branch = replace(branch, summary_dropped=resent)
    if link and link.parent.summary and link.diverges is not None and link.same_branch:
        branch = replace(branch, history_back=_history_back(branch, placed.request, link.parent, summary))
    if not (summary and summary.summarisers):
        return branch
    branch = branch if branch.pending else _charged(branch, summary.summarisers[0])
    used = (*branch.summarisers, *(state.id for state in summary.summarisers))[-_SUMMARISERS_KEPT:]
    unsent = {} if branch.refusals else summary.unsent  # a refused prompt has shown them already
    return replace(branch, summarisers=used, parts=dict(Counter(branch.parts) + Counter(unsent)))


def _charged(branch: Branch, summariser: CallState | None) -> Branch:
    """Count a summariser that could not be tied to the branch when it was called."""
    tied = not summariser or branch.id in (summariser.branch, summariser.source)
    return branch if tied else replace(branch, other_calls=branch.other_calls + 1)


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
