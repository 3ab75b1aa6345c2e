"""One call at a time through lineage, attribution, composition, compaction and alerts."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from otelctx.analysis import compactions, lineage, measure, summaries, thrash
from otelctx.analysis.attribution import Attributor, Loss
from otelctx.analysis.evidence import Evidence
from otelctx.analysis.lineage import Link
from otelctx.analysis.memory import Memory, StateStore, key
from otelctx.analysis.request import Request, named_keys
from otelctx.analysis.spans import TextOf
from otelctx.analysis.summaries import Summary
from otelctx.analysis.waste import WasteWatch
from otelctx.records.call import Call
from otelctx.records.events import Alert, Compaction
from otelctx.records.exchange import CompactionNote, Origin
from otelctx.records.findings import Analysed, Result
from otelctx.records.state import Branch, CallState
from otelctx.settings import Settings

_MARKS_RECALLED = 400


class Analyser:
    def __init__(self, settings: Settings, text_of: TextOf, store: StateStore | None = None) -> None:
        self._settings, self._text_of, self._store = settings, text_of, store
        self._adopted = False
        self._memory = Memory()
        self._attributor = Attributor(settings.excerpts)
        self._alerting: set[str] = set()
        self._waste = WasteWatch(settings.waste_usd_per_hour)

    def add(self, call: Call, call_id: str) -> Result:
        if not self._adopted:
            self._adopt()
        request = Request(call, self._latest(*named_keys(call)))
        link, summary, digests = self._place(request)
        thread = self._thread_for(request, link, call_id)
        link = self._reconsider(request, link, thread)
        if call.status is None or call.status >= 300:
            return self._refused(request, call_id, link, thread)
        return self._answered(request, call_id, link, summary, digests, thread)

    def note(self, note: CompactionNote) -> Result:
        if not self._adopted:
            self._adopt()
        origin = note.origin
        scopes = [("id", note.previous_id)]
        if not origin.line:
            scopes += [("run", origin.run), ("conversation", origin.conversation)]
        before = self._latest(*(key(name, value) for name, value in scopes if value))
        if (
            before
            and origin.conversation
            and before.conversation not in (None, origin.conversation)
            and not origin.line
        ):
            before = self._latest(key("conversation", origin.conversation))
        inferred = (
            before.branch if before and not origin.thread else _name(origin.conversation, origin.thread or origin.run)
        )
        thread = self._thread(inferred, origin)
        summariser = self._memory.latest(key("compactor", origin.run))
        if summariser and (summariser.started or 0) < (note.time or 0) - (note.duration or 0) - 1:
            summariser = None
        found = compactions.from_note(note, thread, before, summariser)
        thread = thrash.record(thread, found, None, _spent(thread, found))
        return self._finish(thread if note.failed else replace(thread, pending=found), note.time, shed=(found,))

    def gap(self) -> None:
        """Calls were dropped, so those that follow must not be blamed for what happened unseen."""
        self._memory.mark_gap()

    def _adopt(self) -> None:
        """Take over alerts that other processes left open."""
        self._adopted, alerts = True, self._store.open_alerts() if self._store else []
        self._waste.adopt(alerts)
        self._alerting |= {alert.thread for alert in alerts if alert.thread}
        self._fetch([], list(self._alerting))

    def tick(self, now: float) -> list[Result]:
        self._adopt()
        results = [Result(alerts=(alert,)) for alert in self._waste.tick(now)]
        for thread_id in list(self._alerting):
            thread = self._memory.thread(thread_id)
            if not thread or not thread.alert:
                self._alerting.discard(thread_id)
            elif thread.updated and now - thread.updated > thrash.QUIET:
                thread, alert = thrash.resolve(thread, thread.updated + thrash.QUIET)
                results.append(self._finish(thread, thread.updated, alerts=(alert,) if alert else ()))
        return results

    def _fetch(self, keys: Sequence[int], thread_ids: Sequence[str] = ()) -> None:
        if not self._store or not (keys or thread_ids):
            return
        memos, threads = self._store.recall(keys, thread_ids, self._memory)
        for memo in memos:
            self._memory.add(memo, recalled=True)
        for thread in threads:
            ours = self._memory.thread(thread.id)
            if not ours or ours.version < thread.version:
                self._memory.keep(thread)

    def _latest(self, *keys: int) -> CallState | None:
        if found := self._memory.latest(*keys):
            return found
        self._fetch(keys)
        return self._memory.latest(*keys)

    def _place(self, request: Request) -> tuple[Link | None, Summary | None, str | None]:
        """The parent, the summary that replaced its history if any, and the thread that this call quotes."""
        memory, text_of = self._memory, self._text_of
        if (link := lineage.next_in_line(request, memory)) or request.held:
            return link, None, None
        self._fetch([*request.history_keys(), *request.head_keys])
        link = lineage.next_in_line(request, memory) or lineage.search(request, memory, text_of)
        if link and link.diverges is None:
            return link, None, None
        keys = summaries.quotation_keys(request, memory, text_of)
        if not (quotes := summaries.quoted(keys, memory)):
            self._fetch(list(keys)[:_MARKS_RECALLED])
            quotes = summaries.quoted(keys, memory)
        self._fetch([key("thread", memo.digests or memo.branch) for memo, _ in quotes[:1]])
        if summary := summaries.find(request, link, quotes, memory, text_of):
            return summary.link, summary, None
        alone = not link or link.kind == "shares_head"
        return link, None, quotes[0][0].branch if quotes and alone else None

    def _thread_for(self, request: Request, link: Link | None, call_id: str) -> Branch:
        call, origin = request.call, request.call.origin
        if origin.thread:
            return self._thread(_strand(origin.conversation, origin.thread), origin)
        if link and link.kind != "shares_head":
            return self._thread(link.parent.branch, origin)
        # A first call that is refused and sent again is one conversation.
        attempts = self._memory.thread(attempt := _name(origin.conversation, request.head, request.history[:1]))
        refused = call.status is None or call.status >= 300
        if (attempts and not attempts.calls) or (refused and not attempts):
            return self._thread(attempt, origin)
        return Branch(id=(name := _name(call_id)), conversation=origin.conversation or name, agent=origin.agent)

    def _thread(self, thread_id: str, origin: Origin) -> Branch:
        if not (thread := self._memory.thread(thread_id)):
            self._fetch([], [thread_id])
            thread = self._memory.thread(thread_id) or Branch(id=thread_id, conversation=thread_id, agent=origin.agent)
        named = origin.conversation or thread.conversation
        return thread if named == thread.conversation else replace(thread, conversation=named)

    def _reconsider(self, request: Request, link: Link | None, thread: Branch) -> Link | None:
        """Only the thread shows that history which the request does not carry was compacted or rewound."""
        if not link or link.kind != "continues":
            return link
        if request.held and thread.pending and thread.pending.kind == "summary":
            return replace(link, kind="compacts")
        # One call in between is a side call or a retry.
        moved_on = link.parent.branch == thread.id and thread.calls - link.parent.turn > (2 if request.head else 1)
        rewound = moved_on and link.diverges is None and not self._memory.is_tip(link.parent)
        return replace(link, kind="rewinds") if rewound else link

    def _refused(self, request: Request, call_id: str, link: Link | None, thread: Branch) -> Result:
        call = request.call
        failure = compactions.from_response(request, call_id, thread)
        if failure:
            thread = thrash.record(thread, failure, None, 0)
        elif call.overflow and not call.origin.compacting:
            thread = replace(thread, refusals=thread.refusals + 1, troubled=thread.calls)
        analysed = Analysed(id=call_id, call=call, conversation=thread.conversation, thread=thread.id)
        if link:
            analysed = replace(analysed, parent=link.parent.id, link=link.kind)
        return self._finish(thread, call.started, analysed, None, (failure,) if failure else ())

    def _answered(
        self,
        request: Request,
        call_id: str,
        link: Link | None,
        summary: Summary | None,
        digests: str | None,
        thread: Branch,
    ) -> Result:
        call = request.call
        loss, thread = self._attribute(request, link, thread)
        shed = compactions.shown_by(request, call_id, link, summary, loss.cache_break, thread)
        filled = measure.filling(request, link, tuple([b.digest for b in summary.blocks]) if summary else ())
        emptied = any(found.settled and not found.failed for found in shed) if shed else False
        context, growth, crossed = measure.context(request, filled, thread, self._settings.window, emptied)
        for found in shed:
            parts = context.parts if context and found.settled else None
            recorded = thrash.record(thread, found, parts, _spent(thread, found, call if found.settled else None))
            thread = replace(recorded, pending=thread.pending if found.failed else None if found.settled else found)
        thread = replace(
            thread,
            calls=thread.calls + 1,
            usd=thread.usd if call.cost_usd is None else (thread.usd or 0) + call.cost_usd,
            refusals=0,
            tokens=request.tokens or thread.tokens,
            growth=growth,
            crossed=crossed,
            parts=context.parts if context else thread.parts,
        )

        memo = measure.memo(request, call_id, link, loss, filled, thread, digests)
        self._memory.add(memo, link.parent if link and link.kind != "shares_head" else None)
        analysed = Analysed(
            id=call_id,
            call=call,
            conversation=thread.conversation,
            thread=thread.id,
            parent=link.parent.id if link else None,
            link=link.kind if link else None,
            idle=loss.idle,
            lifetime=memo.lifetime,
            reusable_tokens=loss.reusable,
            context=context,
            cache_break=loss.cache_break,
        )
        broken, alerts = loss.cache_break, []
        if broken and not broken.expected and call.started is not None:
            alerts = self._waste.add(broken, call.origin.agent, call.started)
        return self._finish(thread, call.started, analysed, memo, shed, tuple(alerts))

    def _attribute(self, request: Request, link: Link | None, thread: Branch) -> tuple[Loss, Branch]:
        usage = request.usage
        if not link or not usage or usage.read is None or (not link.direct and self._memory.before_gap(link.parent)):
            return Loss(drip=link.parent.drip if link else None), thread
        loss = self._attributor.attribute(Evidence(request, link, usage, thread, self._text_of))
        if loss.cache_break and loss.cache_break.cause == "context_edit":
            freed = compactions.freed_tokens(request, link, usage)
            broken, thread = compactions.weigh_clearing(loss.cache_break, freed, request.call, thread)
            return replace(loss, cache_break=broken), thread
        return loss, thread

    def _finish(
        self,
        thread: Branch,
        time: float | None,
        analysed: Analysed | None = None,
        memo: CallState | None = None,
        shed: tuple[Compaction, ...] = (),
        alerts: tuple[Alert, ...] = (),
    ) -> Result:
        thread, alert = thrash.check(thread, self._settings, time)
        thread = replace(thread, version=thread.version + 1, updated=time or thread.updated)
        self._memory.keep(thread)
        if thread.alert:
            self._alerting.add(thread.id)
        return Result(analysed, shed, (*alerts, alert) if alert else alerts, memo, thread)


def _name(*parts: object) -> str:
    return f"{key(*parts):016x}"


_strand = lru_cache(maxsize=1_024)(_name)


def _spent(thread: Branch, found: Compaction, settled_by: Call | None = None) -> float:
    """The thread's dollars before this compaction began."""
    return max(0.0, (thread.usd or 0) - (0 if settled_by else found.cost_usd or 0))
