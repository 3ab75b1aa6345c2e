"""Two releases or periods, side by side."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import select

from otelctx.analysis.latency import Percentiles
from otelctx.analysis.problems import status
from otelctx.analysis.problems.comparison import AgentBill, Outcome, cost_per_call, explain, outcome
from otelctx.analysis.problems.verdict import MOST_UNJUDGED
from otelctx.records.problems import Ignore
from otelctx.storage.queries.events import CompactionTotals, compaction_totals
from otelctx.storage.queries.history import history
from otelctx.storage.queries.losses import LOSS_COLUMNS, BreakTotals, shares, total
from otelctx.storage.queries.problems import Problem, ranked_problems
from otelctx.storage.queries.releases import deploy_cost
from otelctx.storage.queries.scope import Filter, facts, first_and_last, sums
from otelctx.storage.queries.status import fix_of, reported_problems, standings
from otelctx.storage.queries.tables import Snapshot
from otelctx.storage.queries.totals import Totals, call_counts, overview
from otelctx.storage.queries.volume import per_month
from otelctx.storage.queries.waiting import waits
from otelctx.storage.rows import MEASURES, NANODOLLARS, Measures
from otelctx.text import counted

FEWEST_CALLS = 10  # on each side; with fewer, one cold start moves the mean more than most faults do


class Showing(Struct, frozen=True):
    """How one side's calls bear on one problem."""

    loss: BreakTotals
    hidden_calls: int  # lost to another fault, which hid this one or may have
    clean_calls: int  # would have shown it, and did not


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
    saving_per_month_usd: float | None  # at their rate, and None too if they span too little time
    change_per_call_usd: dict[str, float]  # by `analysis.problems.comparison.PARTS`; they add up to minus the saving
    problems: dict[Outcome, list[Problem]]
    showings: dict[str, tuple[Showing, Showing]]  # by problem: before and after


def compare(db: Snapshot, before: Filter, after: Filter, ignores: Sequence[Ignore] = ()) -> Comparison:
    old, new = _bills(db, before), _bills(db, after)
    sides = _side(db, before, old), _side(db, after, new)
    # A problem that is in several services is told by the one where it went worst, which is sorted last.
    changes = sorted(_changes(db, before, after), key=lambda it: -get_args(Outcome).index(it[1]))
    worst, showings = {id: name for id, name, *_ in changes}, {id: (was, now) for id, _, was, now in changes}
    outcomes: dict[Outcome, list[Problem]] = {name: [] for name in get_args(Outcome)}
    standing = standings(db, before, ignores) | standings(db, after, ignores)
    for problem in {it.id: it for scope in (before, after) for it in ranked_problems(db, scope, standing)}.values():
        if problem.id in worst:
            outcomes[worst[problem.id]].append(problem)
    doubt = _doubt(*sides, shared=bool(call_counts(db, "agent", before).keys() & call_counts(db, "agent", after)))
    if not (old and new):
        return Comparison(*sides, doubt, None, None, None, {}, outcomes, showings)
    per_call = cost_per_call(old) - cost_per_call(new)
    saving = per_call * sum(bill.calls for bill in new.values())
    monthly = per_month(db, after, saving)
    return Comparison(*sides, doubt, per_call, saving, monthly, explain(old, new), outcomes, showings)


def _changes(db: Snapshot, before: Filter, after: Filter) -> Iterator[tuple[str, Outcome, Showing, Showing]]:
    """For each problem in each service."""
    start = min(db.scalar(first_and_last(side)[0]) or side.start for side in (before, after))
    for agent, problems in reported_problems(db, before, after):
        old, new = (replace(side, agent=agent.agent, service=agent.service) for side in (before, after))
        past = replace(old, since=None, until=start, release=None, tags={})
        earlier, *sides = (history(db, scope) for scope in (past, old, new))
        lost = [[*shares(db, facts(scope, *LOSS_COLUMNS))] for scope in (old, new)]
        for problem in problems:
            was, now = (status.weigh(problem, [tally for it in side for tally in it.tallies]) for side in sides)
            spell = status.follow(problem, earlier + sides[0])
            found = outcome(problem, spell, was, now, sides[1])
            if found == "fixed" and spell and not fix_of(db, old, problem, spell, new):
                found, now = "continuing", now._replace(clean=status.NO_CALLS)
            kind = status.kind_of(was.shown.plus(now.shown))
            first, second = (
                Showing(
                    total([it for it in parts if it.fault.problem == problem.problem]), side.covered, kind(side.clean)
                )
                for parts, side in zip(lost, (was, now), strict=True)
            )
            yield problem.problem, found, first, second


def _bills(db: Snapshot, scope: Filter) -> dict[str, AgentBill]:
    """By agent."""
    rows, billed = facts(scope, "agent", "model", "cause", *MEASURES), defaultdict(list)
    key = rows.c["agent", "model", "cause"]
    for agent, _, cause, *values in db.execute(select(*key, *sums(rows, MEASURES)).group_by(*key)):
        n = Measures(*values)
        if priced := n.calls - n.refused - n.unmeasured - n.unpriced:
            prompt, deploy = n.cost - n.output_cost, n.rebuild_cost * (cause == "deploy")
            money = prompt, n.output_cost, prompt + n.saved, n.excess_cost, deploy
            billed[agent].append((priced, n.prompt, n.output, *(it / NANODOLLARS for it in money)))
    return {agent: AgentBill(*map(sum, zip(*rows, strict=True))) for agent, rows in billed.items()}


def _side(db: Snapshot, scope: Filter, bills: dict[str, AgentBill]) -> Side:
    totals = overview(db, scope).totals
    first_token, duration = waits(db, scope)
    return Side(
        calls=totals.calls,
        cost_per_call_usd=cost_per_call(bills) if bills else None,
        prompt_tokens_per_call=totals.prompt_tokens // totals.measured if totals.measured else None,
        hit_rate=totals.hit_rate,
        possible_hit_rate=totals.possible_hit_rate,
        compactions=compaction_totals(db, scope),
        deploy=deploy_cost(db, scope),
        totals=totals,
        first_token=first_token,
        duration=duration,
    )


def _doubt(*sides: Side, shared: bool) -> str | None:
    if not shared:
        return "No agent has calls on both sides, so these are the costs of different programs."
    if (fewest := min(side.totals.measured for side in sides)) < FEWEST_CALLS:
        return f"Too few calls to tell: one side has {counted(fewest, 'measured call')}, and it takes {FEWEST_CALLS}."
    if any(side.totals.unreported_tokens > MOST_UNJUDGED * side.totals.prompt_tokens for side in sides):
        return "Too many calls do not report their cache reads to tell."
    return None
