"""The stages that a call passes, once each: lineage, the cache, causes, the window, compaction and alerts."""

from msgspec.structs import replace

from otelctx.analysis.cache.lengths import Caches
from otelctx.analysis.causes import attribution, ledger, server
from otelctx.analysis.causes.evidence import FRAMING, Evidence
from otelctx.analysis.causes.triggers import trigger
from otelctx.analysis.compaction import clearing, detection, thrash
from otelctx.analysis.compaction.tracking import Tracker
from otelctx.analysis.lineage.placement import Placed, branch_named, logged_branch, own_id, place
from otelctx.analysis.lineage.request import Request, named_keys
from otelctx.analysis.memory import Memory, StateStore, hex_key, key
from otelctx.analysis.problems.waste import WasteWatch
from otelctx.analysis.window import measure
from otelctx.analysis.window.budget import Triggers
from otelctx.records.call import Call
from otelctx.records.events import Alert
from otelctx.records.exchange import CompactionNote
from otelctx.records.findings import Analysed, Break, Result
from otelctx.records.state import AgentFaults, Branch, CacheHabits, Lesson
from otelctx.settings import Settings


class Analyser:
    """It sees the calls of one service. An id that it makes up must differ from any that another service's makes."""

    def __init__(self, settings: Settings, store: StateStore | None = None) -> None:
        self._settings, self._store = settings, store
        self._adopted = False
        self._memory = Memory(store)
        self._caches = Caches()
        self._triggers = Triggers()
        self._tracker = Tracker(settings)
        self._alerting: set[str] = set()
        self._waste = WasteWatch(settings.waste_usd_per_hour)

    def add(self, call: Call, call_id: str) -> Result:
        if not self._adopted:
            self._adopt()
        self._memory.isolation = call.origin.isolation
        placed = place(Request(call, self._memory.recall(*named_keys(call))), call_id, self._memory)
        return self._answered(placed) if call.answered else self._refused(placed)

    def note(self, note: CompactionNote) -> Result:
        if not self._adopted:
            self._adopt()
        origin, memory = note.origin, self._memory
        memory.isolation = origin.isolation
        scopes = [("id", note.previous_id)]
        if origin.via != "log":  # a live note, which only its run or conversation places
            scopes += [("run", origin.run), ("conversation", origin.conversation)]
        before = memory.recall(*(key(name, value) for name, value in scopes if value))
        if before and origin.conversation and before.conversation not in (None, origin.conversation):
            before = before if origin.via == "log" else memory.recall(key("conversation", origin.conversation))
        named = logged_branch(origin.conversation, origin.thread) if origin.thread else own_id(origin, origin.run)
        branch = branch_named(memory, before.branch if before and not origin.thread else named, origin)
        summariser = memory.latest(key("compactor", origin.run))
        if summariser and (summariser.started or 0) < (note.time or 0) - (note.duration or 0) - 1:
            summariser = None
        if note.summariser_id:
            summariser = memory.recall(key("id", note.summariser_id))
        tracked = self._tracker.noted(note, branch, before, summariser)
        return self._finish(tracked.branch, note.time, Result(None, tracked.compactions))

    def gap(self) -> None:
        """Calls were dropped, so those that follow must not be blamed for what happened unseen."""
        self._memory.mark_gap()

    @property
    def memory_bytes(self) -> int:
        return self._memory.size + self._caches.index.size

    def forget_half(self) -> None:
        """Make room for other services. The store still has what is forgotten."""
        self._memory.forget_half()
        self._caches.index.shrink(self._caches.index.size // 2)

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

    def _refused(self, placed: Placed) -> Result:
        call = placed.request.call
        branch, failed, *_ = self._tracker.refused(placed, placed.source or placed.branch)
        if call.overflow and not (failed or placed.source):
            branch = measure.overflowed(branch, placed.request, placed.link)
        same_model = not placed.link or placed.link.parent.family == call.family
        overloaded = same_model and (call.status is None or call.status == 429 or call.status >= 500)
        branch = replace(
            branch, other_calls=branch.other_calls + 1, overloaded=branch.overloaded or call.family * overloaded
        )
        return self._finish(branch, call.started, Result(_analysed(placed), failed), eventful=call.overflow)

    def _answered(self, placed: Placed) -> Result:
        call_id, request, link, summary, branch, source = placed
        call, memory = request.call, self._memory
        missed = measure.turns_missed(request, link, summary, branch)
        branch = measure.advanced(branch, missed)

        evidence, losses, lessons = self._judge(placed, branch)
        if link and evidence and (edit := next((it for it in losses if it.cause == "context_edit"), None)):
            weighed, branch = clearing.weigh(edit, clearing.freed_tokens(request, link, evidence.usage), call, branch)
            losses = tuple([weighed if loss is edit else loss for loss in losses])
        broken = next((loss for loss in losses if loss.reported), None)
        lengths = evidence.lengths if evidence else None
        reusable = lengths.read + sum([loss.lost_tokens for loss in losses]) if lengths and link else None

        filled = measure.filling(request, link, tuple([block.digest for block in summary.blocks]) if summary else ())
        found = detection.shown_by(placed, broken, branch)
        branch = self._triggers.learn(branch, call, found)
        context, branch = measure.context(request, filled, branch, self._settings.window, found)
        parts = context.parts if context else measure.estimated_parts(request, filled)

        state = measure.state(request, call_id, link, reusable, filled, branch, source)
        memory.add(state, link.parent if link and link.same_branch else None)
        if request.head:
            self._caches.add(state, request.footprint, request.rules)
        branch, found, refetched, revised = self._tracker.answered(placed, source or branch, found, losses, parts)
        branch = measure.counted(branch, request, parts, side_call=bool(source))

        analysed = replace(
            _analysed(placed),
            idle=evidence and evidence.idle,
            lifetime=state.lifetime,
            reusable_tokens=reusable,
            context=context,
            losses=losses,
            trigger=evidence and trigger(evidence),
            ledger=ledger.account(request, link, lengths, losses, missed),
            refetched=refetched,
        )
        alerts: list[Alert] = []
        ongoing: list[Alert] = []
        for loss in losses:
            if loss.reported and not loss.expected and call.started is not None:
                fired, firing = self._waste.add(loss, call.origin, call.started)
                alerts, ongoing = alerts + fired, ongoing + firing
        result = Result(analysed, found, tuple(alerts), state, lessons=lessons, ongoing=tuple(ongoing), revised=revised)
        return self._finish(branch, call.started, result)

    def _judge(self, placed: Placed, branch: Branch) -> tuple[Evidence | None, tuple[Break, ...], tuple[Lesson, ...]]:
        """What the call lost, and the lessons that it has changed."""
        request, link, memory = placed.request, placed.link, self._memory
        usage, origin = request.usage, request.call.origin
        if not usage or usage.read is None or (link and not link.direct and memory.before_gap(link.parent)):
            return None, (), ()
        habits = memory.lesson(CacheHabits, hex_key(origin.service, request.cache), refresh=not (link and link.direct))
        step = server.step(habits, request.rules, usage)
        lengths = self._caches.measure(request, link, memory, usage, step)
        evidence = Evidence(request, link, usage, lengths, branch, habits)
        if lengths.ruler and lengths.readable > step:
            server.count(evidence, missed=lengths.readable - lengths.read > max(step, FRAMING))
        lessons: tuple[Lesson, ...] = (habits,)
        losses: tuple[Break, ...] = ()
        if lengths.recent - lengths.read > FRAMING and (division := attribution.divide(evidence, step))[0]:
            faults = memory.lesson(AgentFaults, hex_key(origin.service, origin.agent, origin.isolation), refresh=True)
            losses, lessons = attribution.losses(evidence, *division, faults), (habits, faults)
        habits.latest, habits.unread = branch.id, habits.unread + usage.prompt - lengths.read
        for lesson in lessons:
            lesson.version += 1
        return evidence, losses, lessons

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


def _analysed(placed: Placed) -> Analysed:
    link, branch = placed.link, placed.branch
    shown_part = link and link.kind == "rewinds" and placed.request.summarises  # it leaves out the tail that is kept
    return Analysed(
        id=placed.id,
        call=placed.request.call,
        conversation=branch.conversation,
        thread=branch.id,
        parent=link.parent.id if link else None,
        link="side_call" if placed.source or shown_part else link.kind if link else None,
    )
