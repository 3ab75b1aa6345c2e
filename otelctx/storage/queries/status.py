"""Where each problem stands now. The filter chooses the problems, but all of their agents' calls are evidence."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import func, select

from otelctx.analysis import status
from otelctx.records.problems import CallCounts, Ignore, Spell, Status
from otelctx.storage.queries.calls import LATEST_FIRST
from otelctx.storage.queries.scope import Filter, facts, first_and_last, in_scope, sums
from otelctx.storage.queries.tables import CALLS, IGNORES, Snapshot, constant, leading
from otelctx.storage.queries.totals import LOSS, MAX_POINTS, STEPS, BreakTotals
from otelctx.storage.rows import SPANS, decode_call, decode_ignore

# So many of each agent's calls are weighed one by one. Earlier ones come by the period, which resolves less readily.
RECENT_CALLS = 500
_GRAVEST_FIRST = ("regressed", "ongoing", "new", "resolved")


class FixSaving(Struct, frozen=True):
    """What a resolved problem lost for each of its agent's calls, and would lose in a month at the current rate."""

    tokens_per_call: int
    usd_per_call: float | None
    usd_per_month: float | None


class Standing(Struct, frozen=True):
    status: Status
    clean_calls: int  # since its last break, that would have shown it
    calls_to_resolve: int  # how many of those it takes
    regressed_at: float | None = None
    regressed_in: str | None = None  # a release
    fix_saves: FixSaving | None = None
    ignore: Ignore | None = None

    @property
    def open(self) -> bool:
        return self.status not in ("resolved", "ignored")


class _Step(Struct, frozen=True):
    """One call, or all the calls of one period."""

    at: float
    counts: CallCounts
    breaks: dict[str, Spell]  # by problem
    hidden_causes: set[str] = set()


def standings(
    db: Snapshot, scope: Filter, ignores: Sequence[Ignore] = (), only: str | None = None
) -> dict[str, Standing]:
    """By problem. `ignores` are those of a repository's file, and add to the store's."""
    rows = facts(scope, "agent", "service", "problem", "cause", "breaks")
    key = rows.c["agent", "service", "problem", "cause"]
    query = select(*key).where(rows.c.breaks > 0).group_by(*key).order_by(*key)
    found = db.execute(query if only is None else query.where(rows.c.problem == only)).all()
    each_service = defaultdict(list)
    for (agent, service), group in groupby(found, lambda row: (row.agent, row.service)):
        causes = {row.problem: row.cause for row in group}
        for id, standing in _fold(_steps(db, Filter(agent=agent, service=service)), causes):
            each_service[id].append(standing)
    result = {id: min(each, key=lambda it: _GRAVEST_FIRST.index(it.status)) for id, each in each_service.items()}

    ignores, now = [*stored_ignores(db), *ignores], time.time()
    by_place = any(ignore.where for ignore in ignores)
    for agent, _, id, cause in found:
        where = _latest_place(db, id) if by_place else None
        ignore = next((it for it in ignores if it.covers(id, agent, cause, where, now)), None)
        if ignore and id in result:
            result[id] = replace(result[id], status="ignored", ignore=ignore)
    return result


def stored_ignores(db: Snapshot) -> list[Ignore]:
    """Those made with `otelctx ignore`, whether or not they have ended."""
    return [decode_ignore(record) for record in db.scalars(select(IGNORES.c.record).order_by(IGNORES.c.problem))]


def _latest_place(db: Snapshot, id: str) -> str | None:
    query = select(CALLS.c.record).where(CALLS.c.problem == id, CALLS.c.breaks == constant(1), in_scope(Filter()))
    broke = decode_call(db.scalars(query.order_by(*LATEST_FIRST).limit(1)).one()).cache_break
    return broke.where if broke else None


def _fold(steps: list[_Step], causes: dict[str, str]) -> Iterator[tuple[str, Standing]]:
    before = [CallCounts()]  # running totals, so that a problem need visit only the steps that concern it
    for step in steps:
        before.append(before[-1].plus(step.counts))
    for id, cause in causes.items():
        spell, done = None, 0
        for index in [n for n, step in enumerate(steps) if id in step.breaks or cause in step.hidden_causes]:
            spell = spell and status.after_clean(spell, before[index].minus(before[done]))
            if breaks := steps[index].breaks.get(id):
                spell = status.after_breaks(spell, replace(breaks, between=steps[index].counts.minus(breaks.broken)))
            done = index + 1
        if spell:
            yield id, _standing(status.after_clean(spell, before[-1].minus(before[done])), steps[-1].at)


def _standing(spell: Spell, now: float) -> Standing:
    standing = Standing(status.status(spell, now), *status.evidence(spell))
    if standing.status == "regressed":
        return replace(standing, regressed_at=spell.first, regressed_in=spell.first_release)
    if standing.status != "resolved" or spell.broken.calls < status.REPEATS:  # an accident has no rate to project
        return standing
    calls, rate = spell.broken.calls + spell.between.calls, status.monthly(spell.since.calls, now - spell.last)
    usd = None if spell.usd is None else spell.usd / calls
    return replace(standing, fix_saves=FixSaving(spell.tokens // calls, usd, usd and usd * rate))


def _steps(db: Snapshot, agent: Filter) -> list[_Step]:
    """All of one agent's calls, oldest first."""
    recent = leading(db, select(CALLS).where(in_scope(agent)).order_by(*LATEST_FIRST), RECENT_CALLS)
    steps, cut = [], -1.0
    if len(recent) == RECENT_CALLS:
        cut = recent[-1][0]
        steps = _periods(db, replace(agent, until=math.nextafter(cut, math.inf)))
    for at, record in reversed(recent):
        if at > cut:
            broke = (call := decode_call(record)).cache_break
            breaks = {broke.problem: status.spell_of(call, at)} if broke and not broke.expected else {}
            steps.append(_Step(at, status.counts_of(call), breaks, status.hidden_causes(call)))
    return steps


def _periods(db: Snapshot, scope: Filter) -> list[_Step]:
    first = db.scalars(first_and_last(scope)[0]).one()
    length = next((step for step in STEPS if step >= max((scope.end - first) / MAX_POINTS, SPANS[-1])), STEPS[-1])
    rows = facts(scope, "at", "problem", "release", *LOSS, *CallCounts._fields, step=length)
    key = func.floor(rows.c.at / float(length)).label("period"), rows.c.problem
    figures = func.min(rows.c.release), func.max(rows.c.release), *sums(rows, LOSS + CallCounts._fields)
    steps = []
    for period, group in groupby(db.execute(select(*key, *figures).group_by(*key).order_by(*key)), lambda row: row[0]):
        at, total, breaks = max(int(period) * length, first), CallCounts(), {}
        for _, id, oldest, newest, *values in group:
            loss, counts = BreakTotals.of(*values[: len(LOSS)]), CallCounts(*values[len(LOSS) :])
            total = total.plus(counts)
            if loss.breaks:
                spell = Spell(first=at, last=at, tokens=loss.tokens, usd=loss.usd, broken=counts)
                breaks[id] = replace(spell, first_release=oldest or None, last_release=newest or None)
        steps.append(_Step(at, total, breaks))
    return steps
