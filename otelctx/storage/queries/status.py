"""Where each problem stands now. The filter chooses the problems, but all of their agents' calls are evidence."""

import math
import time
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import func, select

from otelctx.analysis.plan import proof
from otelctx.analysis.problems import status
from otelctx.records.problems import Fault, Ignore, Spell, Status
from otelctx.storage.queries.calls import LATEST_FIRST, latest, states
from otelctx.storage.queries.groups import groups
from otelctx.storage.queries.history import PROGRAMS, Program, histories
from otelctx.storage.queries.scope import EVERYTHING, Filter, in_scope, remembered
from otelctx.storage.queries.series import extents
from otelctx.storage.queries.tables import CALLS, IGNORES, Snapshot, batches, filled
from otelctx.storage.queries.totals import call_count
from otelctx.storage.queries.volume import calls_per_month
from otelctx.storage.rows import decode_call, decode_faults, decode_ignore

PROOF_CALLS = 200  # from either side of a fix
_GRAVEST_FIRST = ("regressed", "ongoing", "new", "resolved")


class FixSaving(Struct, frozen=True):
    """What a resolved problem would have cost each of its agent's later calls, and a month of them."""

    tokens_per_call: int
    usd_per_call: float | None
    usd_per_month: float | None  # None too if those calls span too little time


class Standing(Struct, frozen=True):
    status: Status
    clean_calls: int  # since its last break, that would have shown it
    calls_to_resolve: int  # how many of those it takes
    hidden_calls: int = 0  # since its last loss, on which another fault hid it or may have
    regressed_at: float | None = None
    regressed_in: str | None = None  # a release
    fix_saves: FixSaving | None = None
    ignore: Ignore | None = None

    @property
    def open(self) -> bool:
        return self.status not in ("resolved", "ignored")


def standings(
    db: Snapshot, scope: Filter, ignores: Sequence[Ignore] = (), only: Container[str] | None = None
) -> dict[str, Standing]:
    """By problem. `ignores` are those of a repository's file, and add to the store's."""
    programs = {
        program: faults
        for program, faults in reported_problems(db, scope).items()
        if only is None or any(fault.problem in only for fault in faults)
    }
    ignores = [*stored_ignores(db), *ignores]
    today, by_place = time.time(), any(ignore.where for ignore in ignores)
    services = [*{service for _, service in programs}]
    times = dict(zip(services, extents(db, [Filter(service=it) for it in services]), strict=True))
    each_service = defaultdict(list)
    for batch in batches([*programs], PROGRAMS):
        for (name, service), intervals in histories(db, EVERYTHING, batch).items():
            spells = {fault: it for fault in programs[name, service] if (it := status.follow(fault, intervals))}
            newest = max(times[service] or [today])
            for fault, spell, saving in _proved(db, scope, Filter(agent=name, service=service), spells, only):
                # A recording is judged as of its end. A person's history goes on, whether or not they use the agent.
                found = _standing(spell, saving, today if fault.personal else newest)
                place = fault.cause, _latest_place(db, fault.problem, fault.cause) if by_place else None
                ignore = next((it for it in ignores if it.covers(fault.problem, name, *place, today)), None)
                each_service[fault.problem].append(replace(found, ignore=ignore))
    gravest = {id: min(each, key=lambda it: _GRAVEST_FIRST.index(it.status)) for id, each in each_service.items()}
    return {id: replace(it, status="ignored") if it.ignore else it for id, it in gravest.items()}


def reported_problems(db: Snapshot, *scopes: Filter) -> dict[Program, list[Fault]]:
    """One fault for each problem."""
    found = defaultdict[Program, dict[str, Fault]](dict)
    for group in (group for scope in scopes for group in groups(db, scope)):
        for fault in decode_faults(group.faults):
            if fault.shown == "reported":
                found[group.agent, group.service][fault.problem] = fault
    return {program: [*each.values()] for program, each in found.items()}


def fix_of(db: Snapshot, agent: Filter, problem: Fault, spell: Spell, later: Filter) -> proof.AroundFix | None:
    """The calls on either side of a resolved spell's end. None if the prompts show that nothing was fixed."""
    before, after = latest(db, [replace(agent, until=math.nextafter(spell.last, math.inf)), later], PROOF_CALLS)
    return proof.fix(problem, before, after, *states(db, [before + after]))


@remembered
def stored_ignores(db: Snapshot) -> list[Ignore]:
    """Those made with `otelctx ignore`, whether or not they have ended."""
    return [decode_ignore(record) for record in db.scalars(select(IGNORES.c.record).order_by(IGNORES.c.problem))]


def _latest_place(db: Snapshot, id: str, cause: str) -> str | None:
    lost = filled(CALLS.c.faults), func.instr(CALLS.c.faults, f'"{id}","{cause}","reported"') > 0, in_scope(Filter())
    call = decode_call(db.scalars(select(CALLS.c.record).where(*lost).order_by(*LATEST_FIRST).limit(1)).one())
    return next((loss.where for loss in call.losses if loss.problem == id), None)


def _proved(
    db: Snapshot, scope: Filter, agent: Filter, spells: Mapping[Fault, Spell], only: Container[str] | None
) -> Iterator[tuple[Fault, Spell, FixSaving | None]]:
    """One agent's problems, each resolved only if its prompts agree, and with what its fix has saved."""

    def later(fault: Fault) -> Filter:
        return replace(agent, since=math.nextafter(spells[fault].last, math.inf))

    @cache
    def proved(fault: Fault) -> tuple[Spell, proof.Proven | None]:
        if not status.resolved(spell := spells[fault]):
            return spell, None
        fix = fix_of(db, agent, fault, spell, later(fault))
        return (spell, proof.saved(fix)) if fix else (replace(spell, since=status.NO_CALLS), None)

    for fault in (fault for fault in spells if only is None or fault.problem in only):
        (spell, saved), saving = proved(fault), None
        if saved:
            beside = [
                proved(it)[1] for it, its in spells.items() if its.first <= spell.last and spell.first <= its.last
            ]
            saved = saved.among([*filter(None, beside)])
            usd = saved.cost if saved.priced else None
            calls = usd and calls_per_month(db, replace(later(fault), calls_per_month=_share(db, scope, later(fault))))
            saving = FixSaving(round(saved.tokens), usd, usd and calls and usd * calls)
        yield fault, spell, saving


def _standing(spell: Spell, saving: FixSaving | None, now: float) -> Standing:
    standing = Standing(status.status(spell, now), *status.progress(spell), spell.covered, fix_saves=saving)
    if standing.status == "regressed":
        return replace(standing, regressed_at=spell.first, regressed_in=spell.first_release)
    return standing


def _share(db: Snapshot, scope: Filter, agent: Filter) -> float | None:
    """One agent's part of the volume that the user has stated for all those in scope."""
    if not scope.calls_per_month:
        return None
    every = Filter(agent.since, agent=scope.agent, service=scope.service)
    return scope.calls_per_month * call_count(db, agent) / max(call_count(db, every), 1)
