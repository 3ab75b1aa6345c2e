"""What would save money, worked out by replaying the user's own calls. Pure: traffic in, savings and advice out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from otelctx.analysis.advice import caching, fixes, trimming
from otelctx.analysis.advice.changes import Idea, Replay
from otelctx.analysis.advice.savings import Plan, Saving, plan
from otelctx.analysis.causes.evidence import BREAK_TOKENS
from otelctx.analysis.replay import bill
from otelctx.records.stored import Traffic
from otelctx.text import counted, dollars

__all__ = ["Advice", "Appraisal", "Saving", "appraise", "highlights"]

WORTH = 0.02  # of the spend; a smaller saving is not worth anyone's attention
PROBLEMS_REPLAYED = 10  # the costliest, for each agent and model

# An adviser's name is the `kind` of its advice. Of the ideas that it gives, the one that saves most is taken.
ADVISERS = (
    caching.lifetime,
    caching.unread_writes,
    trimming.unused_tools,
    trimming.old_tool_results,
    trimming.full_early,
    trimming.past_compact_line,
    trimming.spike_on_resume,
)


class Advice(Struct, frozen=True, kw_only=True):
    kind: str
    agent: str
    model: str
    title: str  # what to do
    detail: str  # what was seen
    assumption: str
    saving_usd: float | None  # an estimate, over the calls replayed
    tokens: int  # that would be cheaper, or not sent
    calls: int  # replayed
    sampled: bool = False  # there are earlier calls, which were not replayed
    change: bool = True  # False: stay as you are
    problem: str | None = None  # the id of a problem whose waste the saving counts again
    in_waste: bool = False  # there is such a problem
    names: tuple[str, ...] = ()  # all of those that `detail` lists in part

    @property
    def summary(self) -> str:
        amount = counted(self.tokens, "token") if self.saving_usd is None else dollars(self.saving_usd)
        return f"about {amount} over {'the latest ' if self.sampled else ''}{counted(self.calls, 'call')}"


class Appraisal:
    """The advice, and what each problem's fix would save. Savings may overlap, so they do not add up."""

    def __init__(self) -> None:
        self.advice: list[Advice] = []
        self.plans: defaultdict[str, list[tuple[Replay, Plan | str]]] = defaultdict(list)

    @property
    def unread_writes(self) -> list[Advice]:
        """These are no misses, so no problem counts them, but they rule out an all-clear."""
        return [advice for advice in self.advice if advice.kind == "unread_writes"]

    def saving(self, problem: str, lost_tokens: int) -> Saving:
        """`lost_tokens` is all that the problem lost. Where only some of that was replayed, the saving is scaled."""
        tried = self.plans.get(problem, [])
        plans = [(replay, plan) for replay, plan in tried if isinstance(plan, Plan)]
        if not plans:
            return Saving(None, None, str(tried[0][1]) if tried else "it is not among the calls that were replayed")
        # What was replayed and has no plan saves nothing that is known, so it must not be scaled up as if it did.
        unplanned = [(replay, why) for replay, why in tried if isinstance(why, str)]
        replayed = sum(plan.lost_tokens for _, plan in plans) + sum(_lost(it)[problem] for it, _ in unplanned)
        scale = max(lost_tokens / replayed, 1)
        calls = counted(sum(len(replay.steps) for replay, _ in plans), "call")
        basis = f"scaled up from a replay of the latest {calls}" if scale > 1 else f"by replaying {calls}"
        basis += plans[0][1].assumption
        if unplanned:
            models = ", ".join(replay.traffic.model for replay, _ in plans)
            basis += f". That is on {models} alone. For the rest, {unplanned[0][1]}"
        priced = [plan.cost for replay, plan in plans if replay.priced]
        return Saving(
            usd=scale * sum(priced) if priced else None,
            tokens=round(scale * sum(plan.tokens for _, plan in plans)),
            basis=basis,
            steps=tuple(dict.fromkeys(step for _, plan in plans for step in plan.steps)),
            sampled=scale > 1,
        )


def appraise(traffic: Iterable[Traffic]) -> Appraisal:
    found = Appraisal()
    for replay in (Replay(one) for one in traffic if one.calls):
        plans = {problem: plan(replay, problem) for problem in _problems(replay)[:PROBLEMS_REPLAYED]}
        for problem, one in plans.items():
            found.plans[problem].append((replay, one))
        found.advice += _advice(replay, [one for one in plans.values() if isinstance(one, Plan) and one.cost > 0])
    found.advice.sort(key=lambda advice: (not advice.change, -(advice.saving_usd or 0), -advice.tokens))
    return found


def highlights(ranked: Sequence[Advice]) -> list[Advice]:
    """For a short list beside the problems: the best of each change."""
    best: dict[str, Advice] = {}
    for advice in ranked:
        if advice.change:
            best.setdefault(advice.title, advice)
    return list(best.values())


def _lost(replay: Replay, cause: str | None = None) -> Counter[str]:
    """Tokens, by problem."""
    lost = Counter[str]()
    for step in replay.steps:
        if (broke := step.call.cache_break) and not broke.expected and cause in (None, broke.cause):
            lost[broke.problem] += broke.total_tokens
    return lost


def _problems(replay: Replay, cause: str | None = None) -> list[str]:
    """Their ids, by tokens lost."""
    return [problem for problem, _ in _lost(replay, cause).most_common()]


def _advice(replay: Replay, plans: Sequence[Plan]) -> Iterator[Advice]:
    mended = fixes.applied(replay.steps, [one.fix for one in reversed(plans)])
    mended_cost = bill(mended).cost
    spend = sum(call.cost_usd or 0 for call in replay.traffic.calls) if replay.priced else replay.bill.cost
    for adviser in ADVISERS:
        ideas = [(*replay.saved(idea.change.fix(replay.steps)), idea) for idea in adviser(replay)]
        for cost, tokens, idea in sorted(ideas, key=lambda one: -one[0]):
            # A lifetime moves no tokens when it only makes writes cheaper.
            worthwhile = cost > WORTH * spend and (tokens >= BREAK_TOKENS or adviser is caching.lifetime)
            # Advice that pays only while a problem lasts, such as to stop caching, would contradict its fix.
            if worthwhile and (not plans or bill(idea.change.fix(mended)).cost <= mended_cost):
                yield _given(replay, adviser.__name__, idea, idea.change.title, cost, tokens)
                break
        else:
            if ideas and adviser is caching.lifetime and not _problems(replay):
                yield _given(replay, "lifetime", ideas[0][2], "Stay as you are: no other cache lifetime pays", 0, 0)


def _given(replay: Replay, kind: str, idea: Idea, title: str, cost: float, tokens: int) -> Advice:
    problem = next(iter(_problems(replay, idea.overlaps)), None) if tokens else None
    return Advice(
        kind=kind,
        agent=replay.traffic.agent,
        model=replay.traffic.model,
        title=title,
        detail=idea.detail,
        assumption=idea.assumption,
        saving_usd=cost if replay.priced else None,
        tokens=tokens,
        calls=len(replay.steps),
        sampled=replay.traffic.left_out > 0,
        change=cost > 0,
        problem=problem,
        in_waste=bool(problem),
        names=idea.names,
    )
