"""Two releases or periods, side by side."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from sqlalchemy import select

from otelctx.analysis.latency import Percentiles
from otelctx.analysis.problems import status
from otelctx.analysis.problems.comparison import AgentBill, cost_per_call, explain
from otelctx.analysis.problems.verdict import MOST_UNJUDGED
from otelctx.records.problems import CallCounts, Ignore, Spell
from otelctx.storage.queries.events import CompactionTotals, compaction_totals
from otelctx.storage.queries.losses import BreakTotals, shares
from otelctx.storage.queries.problems import Problem, problems
from otelctx.storage.queries.releases import deploy_cost
from otelctx.storage.queries.scope import Filter, facts, first_and_last, sums
from otelctx.storage.queries.tables import Snapshot
from otelctx.storage.queries.totals import Totals, overview
from otelctx.storage.queries.waiting import waits
from otelctx.storage.rows import MEASURES, NANODOLLARS, Measures
from otelctx.text import counted

FEWEST_CALLS = 10  # on each side; with fewer, one cold start moves the mean more than most faults do
WORSE = 5  # times as frequent, for a problem that both sides have to count as introduced

Outcome = Literal["introduced", "fixed", "continuing", "unsure"]


class Side(Struct, frozen=True):
    calls: int
    cost_per_call_usd: float | None  # of the calls that have a price
    prompt_tokens_per_call: int | None
    hit_rate: float | None
    possible_hit_rate: float | None
    compactions: CompactionTotals
    deploy: BreakTotals
    totals: Totals
    first_token: Percentiles | None  # of streamed calls
    duration: Percentiles | None


class Comparison(Struct, frozen=True):
    before: Side
    after: Side
    doubt: str | None  # why nothing can be concluded, if so
    # Below zero where `after` costs more, and None without prices.
    saving_per_call_usd: float | None
    saving_usd: float | None  # over the calls of `after`
    saving_per_month_usd: float | None  # at their rate
    change_per_call_usd: dict[str, float]  # by `analysis.problems.comparison.PARTS`; they add up to minus the saving
    problems: dict[Outcome, list[Problem]]


class _Sums:
    """One side's measures, by agent."""

    def __init__(self, db: Snapshot, scope: Filter) -> None:
        rows = facts(scope, "agent", "model", "cause", "at", "faults", *MEASURES)
        key = rows.c["agent", "model", "cause"]
        self.calls: defaultdict[str, CallCounts] = defaultdict(CallCounts)
        self.broken: defaultdict[str, CallCounts] = defaultdict(CallCounts)  # by problem
        billed = defaultdict(list)
        for agent, _, cause, *values in db.execute(select(*key, *sums(rows, MEASURES)).group_by(*key)):
            n = Measures(*values)
            counts = CallCounts(n.calls, n.compared, n.continued, n.paused)
            self.calls[agent] = self.calls[agent].plus(counts)
            if priced := n.calls - n.refused - n.unmeasured - n.unpriced:
                prompt, deploy = n.cost - n.output_cost, n.rebuild_cost * (cause == "deploy")
                money = prompt, n.output_cost, prompt + n.saved, n.excess_cost, deploy
                billed[agent].append((priced, n.prompt, n.output, *(it / NANODOLLARS for it in money)))
        for share in shares(db, rows):
            self.broken[share.fault.problem] = self.broken[share.fault.problem].plus(share.calls)
        self.bills = {agent: AgentBill(*map(sum, zip(*rows, strict=True))) for agent, rows in billed.items()}


def compare(db: Snapshot, before: Filter, after: Filter, ignores: Sequence[Ignore] = ()) -> Comparison:
    old, new = _Sums(db, before), _Sums(db, after)
    sides = _side(db, before, old), _side(db, after, new)
    outcomes: dict[Outcome, list[Problem]] = {"introduced": [], "fixed": [], "continuing": [], "unsure": []}
    for problem in {it.id: it for scope in (before, after) for it in problems(db, scope, None, ignores)}.values():
        outcomes[_outcome(problem, old, new)].append(problem)
    if not (old.bills and new.bills):
        return Comparison(*sides, _doubt(*sides), None, None, None, {}, outcomes)
    per_call = cost_per_call(old.bills) - cost_per_call(new.bills)
    saving = per_call * sum(bill.calls for bill in new.bills.values())
    first, last = (db.scalars(time).one() for time in first_and_last(after))
    monthly = status.monthly(saving, last - first)
    return Comparison(*sides, _doubt(*sides), per_call, saving, monthly, explain(old.bills, new.bills), outcomes)


def _side(db: Snapshot, scope: Filter, found: _Sums) -> Side:
    totals = overview(db, scope).totals
    first_token, duration = waits(db, scope)
    return Side(
        calls=totals.calls,
        cost_per_call_usd=cost_per_call(found.bills) if found.bills else None,
        prompt_tokens_per_call=totals.prompt_tokens // totals.measured if totals.measured else None,
        hit_rate=totals.hit_rate,
        possible_hit_rate=totals.possible_hit_rate,
        compactions=compaction_totals(db, scope),
        deploy=deploy_cost(db, scope),
        totals=totals,
        first_token=first_token,
        duration=duration,
    )


def _doubt(*sides: Side) -> str | None:
    if (fewest := min(side.totals.measured for side in sides)) < FEWEST_CALLS:
        return f"Too few calls to tell: one side has {counted(fewest, 'measured call')}, and it takes {FEWEST_CALLS}."
    if any(side.totals.unreported_tokens > MOST_UNJUDGED * side.totals.prompt_tokens for side in sides):
        return "Too many calls do not report their cache reads to tell."
    return None


def _outcome(problem: Problem, old: _Sums, new: _Sums) -> Outcome:
    was, now = old.broken[problem.id], new.broken[problem.id]
    old_calls, new_calls = old.calls[problem.agent], new.calls[problem.agent]
    if not now.calls:
        spell = Spell(first=0, last=0, broken=was, between=old_calls.minus(was), since=new_calls)
        return "fixed" if status.resolved(spell) else "unsure"
    if now.calls > 1 and now.calls * old_calls.compared >= WORSE * was.calls * new_calls.compared:
        return "introduced"
    return "continuing" if was.calls else "unsure"
