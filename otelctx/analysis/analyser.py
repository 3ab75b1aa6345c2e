"""One call at a time through lineage, attribution, composition, compaction and alerts."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from otelctx.analysis import ledger, lineage, measure
from otelctx.analysis.attribution import Attributor, Loss
from otelctx.analysis.budget import Triggers
from otelctx.analysis.causes.evidence import Evidence
from otelctx.analysis.compaction import clearing, failures, reporting, side_calls, summaries, thrash, tracking
from otelctx.analysis.compaction.summaries import Summary
from otelctx.analysis.lineage import Link
from otelctx.analysis.memory import Memory, StateStore, hex_key, key
from otelctx.analysis.request import Request, named_keys
from otelctx.analysis.waste import WasteWatch
from otelctx.records.call import Call
from otelctx.records.events import Alert
from otelctx.records.exchange import CompactionNote, Origin
from otelctx.records.findings import Analysed, Result
from otelctx.records.state import Branch
from otelctx.settings import Settings

_MARKS_RECALLED = 400  # looked up in the store for one request, half from each end


class _Placed(NamedTuple):
    """A call, with its place among the others."""

    id: str
    request: Request
    link: Link | None
    summary: Summary | None  # that has replaced the parent's history
    branch: Branch
    source: Branch | None  # for a side call, the branch whose history it quotes


class Analyser:
    """It sees the calls of one service. An id that it makes up must differ from any that another service's makes."""

    def __init__(self, settings: Settings, store: StateStore | None = None) -> None:
        self._settings, self._store = settings, store
        self._adopted = False
        self._memory = Memory(store)
        self._attributor = Attributor()
        self._triggers = Triggers()
        self._alerting: set[str] = set()
        self._waste = WasteWatch(settings.waste_usd_per_hour)

    def add(self, call: Call, call_id: str) -> Result:
        if not self._adopted:
            self._adopt()
        self._memory.isolation = call.origin.isolation
        placed = self._place(Request(call, self._memory.recall(*named_keys(call))), call_id)
        return self._answered(placed) if call.answered else self._refused(placed)

    def note(self, note: CompactionNote) -> Result:
        if not self._adopted:
            self._adopt()
        origin, memory = note.origin, self._memory
        memory.isolation = origin.isolation
        scopes = [("id", note.previous_id)]
        if not origin.line:  # a live note, which only its run or conversation places
            scopes += [("run", origin.run), ("conversation", origin.conversation)]
        before = memory.recall(*(key(name, value) for name, value in scopes if value))
        if before and origin.conversation and before.conversation not in (None, origin.conversation):
            before = before if origin.line else memory.recall(key("conversation", origin.conversation))
        named = _logged_branch(origin.conversation, origin.thread) if origin.thread else _own_id(origin, origin.run)
        branch = self._branch(before.branch if before and not origin.thread else named, origin)
        summariser = memory.latest(key("compactor", origin.run))
        if summariser and (summariser.started or 0) < (note.time or 0) - (note.duration or 0) - 1:
            summariser = None
        if note.summariser_id:
            summariser = memory.recall(key("id", note.summariser_id))
        found = reporting.from_note(note, branch, before, summariser)
        if found.kind == "summary":
            branch = thrash.record(tracking.charged(branch, summariser), found, None, self._settings)
        return self._finish(
            branch if note.failed else replace(branch, pending=found), note.time, Result(None, (found,))
        )

    def gap(self) -> None:
        """Calls were dropped, so those that follow must not be blamed for what happened unseen."""
        self._memory.mark_gap()

    @property
    def memory_bytes(self) -> int:
        return self._memory.size

    def forget_half(self) -> None:
        """Make room for other services. The store still has what is forgotten."""
        self._memory.forget_half()

    def tick(self, now: float) -> list[Result]:
        """Resolve the alerts that time alone has ended."""
        self._adopt()
        results = [Result(alerts=(alert,)) for alert in self._waste.tick(now)]
        for branch_id in list(self._alerting):
            branch = self._memory.branch(branch_id)
            if not branch or not branch.alert:
                self._alerting.discard(branch_id)
            elif branch.updated and now - branch.updated > thrash.QUIET:
                branch, alert = thrash.resolve(branch, branch.updated + thrash.QUIET)
                results.append(self._finish(branch, branch.updated, Result(alerts=(alert,) if alert else ())))
        return results

    def _adopt(self) -> None:
        """Take over alerts that other processes left open."""
        self._adopted, alerts = True, self._store.open_alerts() if self._store else []
        self._waste.adopt(alerts)
        self._alerting |= {alert.thread for alert in alerts if alert.thread}
        self._memory.fetch([], list(self._alerting))

    def _place(self, request: Request, call_id: str) -> _Placed:
        link, summary = self._parent(request)
        origin = request.call.origin
        source = None
        if link and link.kind == "side_call":
            source = self._branch(link.parent.branch, origin)
        elif link and link.parent.source and link.whole and not request.turns:
            source = self._branch(link.parent.source, origin)  # the same side call again, or with more of the history
        branch = self._branch_for(request, link, call_id)
        if source:
            branch = replace(branch, conversation=source.conversation)
        elif origin.compacting and origin.thread:  # a log names its summariser's thread, of which it is no turn
            source = branch
        return _Placed(call_id, request, self._reconsider(request, link, branch), summary, branch, source)

    def _parent(self, request: Request) -> tuple[Link | None, Summary | None]:
        memory = self._memory
        if (link := lineage.next_in_line(request, memory)) or request.held:
            return link, None
        keys = summaries.quotation_keys(request)
        some = keys if len(keys) <= _MARKS_RECALLED else _ends(keys, _MARKS_RECALLED // 2)
        memory.fetch([*request.history_keys, *request.head_keys, *some])
        link = lineage.next_in_line(request, memory) or lineage.search(request, memory)
        if link and link.diverges is None and (link.direct or memory.is_tip(link.parent)):
            return link, None
        quoted = sorted(memory.find(keys), key=lambda state: (state.started or 0, state.line or 0), reverse=True)
        memory.fetch([key("thread", state.source or state.branch) for state in quoted[:2]])
        if summary := summaries.find(request, link, quoted, memory):
            return summary.link, summary
        # One summariser quotes the last one's reply, and still belongs to the conversation, not to that summariser.
        if link and link.same_branch and (request.turns or not link.parent.source):
            return link, None
        side_call = side_calls.find(request, quoted, memory)
        # An agent that keeps its history in its system prompt quotes its own last call, and is no side call.
        own = link and side_call and link.parent is side_call.parent and link.parent.head != request.head
        return link if own else side_call or link, None

    def _branch_for(self, request: Request, link: Link | None, call_id: str) -> Branch:
        call, origin = request.call, request.call.origin
        if origin.thread:
            return self._branch(_logged_branch(origin.conversation, origin.thread), origin)
        if link and link.same_branch:
            branch = self._branch(link.parent.branch, origin)
            if link.parent.source and not branch.calls:  # a side call that goes on as a conversation of its own
                return replace(branch, conversation=self._branch(link.parent.source, origin).conversation, calls=1)
            return branch
        # A first call that is refused and sent again is one conversation.
        attempts = self._memory.branch(attempt := _own_id(origin, request.head ^ origin.isolation, request.opening))
        if (attempts and not attempts.calls) or not (call.answered or attempts):
            return self._branch(attempt, origin)
        return Branch(id=(name := hex_key(call_id)), conversation=origin.conversation or name, agent=origin.agent)

    def _branch(self, branch_id: str, origin: Origin) -> Branch:
        if not (branch := self._memory.branch(branch_id)):
            self._memory.fetch([], [branch_id])
            branch = self._memory.branch(branch_id) or Branch(id=branch_id, conversation=branch_id, agent=origin.agent)
        named = origin.conversation or branch.conversation
        return branch if named == branch.conversation else replace(branch, conversation=named)

    def _reconsider(self, request: Request, link: Link | None, branch: Branch) -> Link | None:
        """Only the branch shows that history which the request does not carry was compacted or rewound."""
        if not link or link.kind != "continues":
            return link
        if request.held and branch.pending and branch.pending.kind == "summary":
            return replace(link, kind="compacts")
        # One call since the parent may be a retry, or a summariser that went on from it. A log holds neither.
        since = branch.calls - link.parent.turn - 1
        moved_on = link.parent.branch == branch.id and since > (1 if request.call.seen else 0)
        rewound = moved_on and link.diverges is None and not self._memory.is_tip(link.parent)
        return replace(link, kind="rewinds") if rewound else link

    def _refused(self, placed: _Placed) -> Result:
        call, branch = placed.request.call, placed.source or placed.branch
        failure = failures.failure(placed.request, placed.id, branch, side_call=bool(placed.source))
        if failure:
            branch = thrash.record(branch, failure, None, self._settings)
        elif call.overflow and not call.origin.compacting:
            branch = thrash.refusal(branch, call.started, self._settings)
        if call.overflow:
            reserved = failures.overflows_by_output(call)
            branch = replace(branch, failing_for="reserved_output" if reserved else "")
            if not (failure or placed.source):
                branch = measure.overflowed(branch, placed.request, placed.link)
        branch = replace(branch, other_calls=branch.other_calls + 1)
        result = Result(_analysed(placed), (failure,) if failure else ())
        return self._finish(branch, call.started, result, eventful=call.overflow)

    def _answered(self, placed: _Placed) -> Result:
        call_id, request, link, summary, branch, source = placed
        call = request.call
        missed = measure.turns_missed(request, link, summary, branch)
        branch = measure.advanced(branch, missed)
        loss, branch = self._attribute(request, link, branch)
        filled = measure.filling(request, link, tuple([block.digest for block in summary.blocks]) if summary else ())
        found = () if source else tracking.shown_by(request, call_id, link, summary, loss.cache_break, branch)
        branch = self._triggers.learn(branch, call, found)
        context, branch = measure.context(request, filled, branch, self._settings.window, found)
        parts = context.parts if context else measure.estimated_parts(request, filled)
        branch = tracking.applied(branch, request, found, summary, link, loss, parts, self._settings)

        state = measure.state(request, call_id, link, loss, filled, branch, source)
        self._memory.add(state, link.parent if link and link.same_branch else None)
        if source:
            branch = source
        if retried := failures.retried(request, call_id, link, branch, side_call=bool(source)):
            found = (*found, retried)
            branch = replace(thrash.record(branch, retried, None, self._settings), failing_for="cut_off")
        branch = failures.noted(branch, request, call_id, side_call=bool(source))
        branch = measure.counted(branch, request, parts, side_call=bool(source))

        analysed = replace(
            _analysed(placed),
            idle=loss.idle,
            lifetime=state.lifetime,
            reusable_tokens=loss.reusable,
            context=context,
            cache_break=loss.cache_break,
            trigger=loss.trigger,
            ledger=ledger.account(request, link, loss, missed),
        )
        broken = loss.cache_break
        alerts: Sequence[Alert] = ()
        ongoing: Sequence[Alert] = ()
        if broken and not broken.expected and call.started is not None:
            alerts, ongoing = self._waste.add(broken, call.origin, call.started)
        return self._finish(branch, call.started, Result(analysed, found, tuple(alerts), state, None, tuple(ongoing)))

    def _attribute(self, request: Request, link: Link | None, branch: Branch) -> tuple[Loss, Branch]:
        usage, call = request.usage, request.call
        if not link or not usage or usage.read is None or (not link.direct and self._memory.before_gap(link.parent)):
            return Loss(small_losses=link.parent.small_losses if link else None), branch
        last_on_route = self._memory.latest(request.route_key) if request.route_key else None
        loss = self._attributor.attribute(Evidence(request, link, usage, branch, last_on_route))
        if loss.cache_break and loss.cache_break.cause == "context_edit":
            freed = clearing.freed_tokens(request, link, usage)
            broken, branch = clearing.weigh(loss.cache_break, freed, call, branch)
            return replace(loss, cache_break=broken, part="deliberate" if broken.expected else "lost"), branch
        return loss, branch

    def _finish(self, branch: Branch, time: float | None, result: Result, eventful: bool = False) -> Result:
        branch, alert = thrash.check(branch, self._settings, time, eventful or bool(result.compactions))
        branch = replace(branch, version=branch.version + 1, updated=time or branch.updated)
        self._memory.keep(branch)
        if branch.alert:
            self._alerting.add(branch.id)
        if alert:
            return replace(result, branch=branch, alerts=(*result.alerts, alert))
        return replace(
            result, branch=branch, ongoing=(*result.ongoing, branch.alert) if branch.alert else result.ongoing
        )


def _analysed(placed: _Placed) -> Analysed:
    link, branch = placed.link, placed.branch
    return Analysed(
        id=placed.id,
        call=placed.request.call,
        conversation=branch.conversation,
        thread=branch.id,
        parent=link.parent.id if link else None,
        link="side_call" if placed.source else link.kind if link else None,
    )


def _own_id(origin: Origin, *parts: object) -> str:
    return hex_key(origin.conversation, *parts, *filter(None, [origin.service]))


def _ends(keys: list[int], count: int) -> list[int]:
    return keys[:count] + keys[-count:]


_logged_branch = lru_cache(maxsize=1_024)(hex_key)  # a log names the same one on every line
