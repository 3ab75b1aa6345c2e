"""Where each problem stands now. The filter chooses the problems, but all of their agents' calls are evidence."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import func, select

from otelctx.analysis.plan import proof
from otelctx.analysis.problems import status
from otelctx.records.problems import CallCounts, Ignore, Spell, Status
from otelctx.storage.queries.calls import LATEST_FIRST, latest, states
from otelctx.storage.queries.losses import LOSS_COLUMNS, shares, total
from otelctx.storage.queries.scope import Filter, facts, first_and_last, in_scope, sums
from otelctx.storage.queries.tables import CALLS, IGNORES, Snapshot, filled, leading
from otelctx.storage.queries.totals import MAX_POINTS, STEPS
from otelctx.storage.rows import SPANS, decode_call, decode_ignore

# So many of each agent's calls are weighed one by one. Earlier ones come by the period, which resolves less readily.
RECENT_CALLS = 500
PROOF_CALLS = 200  # from either side of a fix
_GRAVEST_FIRST = ("regressed", "ongoing", "new", "resolved")


class FixSaving(Struct, frozen=True):
    """What a resolved problem would have cost each of its agent's later calls, and a month of them."""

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
    rows = facts(scope, "agent", "service", *LOSS_COLUMNS)
    reported = (it for it in shares(db, rows, *rows.c["agent", "service"]) if it.fault.shown == "reported")
    found = sorted({(*it.group, *it.fault[:2]) for it in reported if only in (None, it.fault.problem)})
    each_service = defaultdict(list)
    for (agent, service), group in groupby(found, lambda row: row[:2]):
        causes = {id: cause for _, _, id, cause in group}
        steps = _steps(db, own := Filter(agent=agent, service=service))
        for id, spell in _fold(steps, causes):
            each_service[id].append(_with_saving(db, own, id, spell, _standing(spell, steps[-1].at), steps[-1].at))
    result = {id: min(each, key=lambda it: _GRAVEST_FIRST.index(it.status)) for id, each in each_service.items()}

    ignores, now = [*stored_ignores(db), *ignores], time.time()
    by_place = any(ignore.where for ignore in ignores)
    for agent, _, id, cause in found:
        where = _latest_place(db, id, cause) if by_place else None
        ignore = next((it for it in ignores if it.covers(id, agent, cause, where, now)), None)
        if ignore and id in result:
            result[id] = replace(result[id], status="ignored", ignore=ignore)
    return result


def stored_ignores(db: Snapshot) -> list[Ignore]:
    """Those made with `otelctx ignore`, whether or not they have ended."""
    return [decode_ignore(record) for record in db.scalars(select(IGNORES.c.record).order_by(IGNORES.c.problem))]


def _latest_place(db: Snapshot, id: str, cause: str) -> str | None:
    lost = filled(CALLS.c.faults), func.instr(CALLS.c.faults, f'"{id}","{cause}","reported"') > 0, in_scope(Filter())
    call = decode_call(db.scalars(select(CALLS.c.record).where(*lost).order_by(*LATEST_FIRST).limit(1)).one())
    return next((loss.where for loss in call.losses if loss.problem == id), None)


def _fold(steps: list[_Step], causes: dict[str, str]) -> Iterator[tuple[str, Spell]]:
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
            yield id, status.after_clean(spell, before[-1].minus(before[done]))


def _standing(spell: Spell, now: float) -> Standing:
    standing = Standing(status.status(spell, now), *status.evidence(spell))
    if standing.status == "regressed":
        return replace(standing, regressed_at=spell.first, regressed_in=spell.first_release)
    return standing


def _with_saving(db: Snapshot, agent: Filter, id: str, spell: Spell, standing: Standing, now: float) -> Standing:
    if standing.status != "resolved":
        return standing
    lost = filled(CALLS.c.faults), func.instr(CALLS.c.faults, id) > 0, in_scope(agent)
    end = math.nextafter(db.scalars(select(func.max(CALLS.c.at)).where(*lost)).one(), math.inf)
    calls = [
        call for side in ({"until": end}, {"since": end}) for call in latest(db, replace(agent, **side), PROOF_CALLS)
    ]
    prompts = states(db, calls)
    if not (sides := proof.divided(id, calls, prompts)):
        return replace(standing, status="ongoing", clean_calls=0)
    if spell.broken.calls < status.REPEATS or not (found := proof.saved(id, *sides, prompts)):
        return standing  # an accident has no rate to project
    usd, rate = found[1] if calls[-1].rates else None, status.monthly(spell.since.calls, now - spell.last)
    return replace(standing, fix_saves=FixSaving(round(found[0]), usd, usd and usd * rate))


def _steps(db: Snapshot, agent: Filter) -> list[_Step]:
    """All of one agent's calls, oldest first."""
    recent = leading(db, select(CALLS).where(in_scope(agent)).order_by(*LATEST_FIRST), RECENT_CALLS)
    steps, cut = [], -1.0
    if len(recent) == RECENT_CALLS:
        cut = recent[-1][0]
        steps = _periods(db, replace(agent, until=math.nextafter(cut, math.inf)))
    for at, record in reversed(recent):
        if at > cut:
            call = decode_call(record)
            breaks = {loss.problem: status.spell_of(call, loss, at) for loss in call.losses if not loss.expected}
            steps.append(_Step(at, status.counts_of(call), breaks, status.hidden_causes(call)))
    return steps


def _periods(db: Snapshot, scope: Filter) -> list[_Step]:
    first = db.scalars(first_and_last(scope)[0]).one()
    length = next((step for step in STEPS if step >= max((scope.end - first) / MAX_POINTS, SPANS[-1])), STEPS[-1])
    rows = facts(scope, "release", *LOSS_COLUMNS, step=length)
    period = func.floor(rows.c.at / float(length)).label("period")
    counts = db.execute(select(period, *sums(rows, CallCounts._fields)).group_by(period).order_by(period))
    steps = {n: _Step(max(int(n) * length, first), CallCounts(*values), {}, set()) for n, *values in counts}
    for share in sorted(shares(db, rows, period, rows.c.release), key=lambda share: share.last):
        (n, release), (id, cause, shown), loss = share.group, share.fault, total([share])
        if shown == "hidden":
            steps[n].hidden_causes.add(cause)
            continue
        spell = steps[n].breaks.get(id) or Spell(first=steps[n].at, last=steps[n].at, first_release=release or None)
        usd = spell.usd if loss.usd is None else (spell.usd or 0) + loss.usd
        added = replace(spell, tokens=spell.tokens + loss.tokens, usd=usd, broken=spell.broken.plus(share.calls))
        steps[n].breaks[id] = replace(added, last_release=release or None)
    return list(steps.values())
