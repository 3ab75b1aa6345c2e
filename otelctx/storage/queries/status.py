"""Where each problem stands now. The filter chooses the problems, but all of their agents' calls are evidence."""

import math
import time
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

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
PROOFS = 20  # fixes whose calls are in memory at once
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


class SpellEnd(NamedTuple):
    """A problem that seems to be resolved, and the calls up to its last break and since."""

    problem: Fault
    before: Filter
    after: Filter


def standings(
    db: Snapshot, scope: Filter, ignores: Sequence[Ignore] = (), only: Container[str] | None = None
) -> dict[str, Standing]:
    """By problem. `ignores` are those of a repository's file, and add to the store's."""
    programs = {
        program: faults
        for program, faults in reported_problems(db, scope).items()
        if only is None or any(fault.problem in only for fault in faults)
    }
    today = time.time()
    services = [*{service for _, service in programs}]
    times = dict(zip(services, extents(db, [Filter(service=it) for it in services]), strict=True))
    each_service = defaultdict(list)
    for agent, fault, spell, saving in _proved(db, scope, programs, only):
        # A recording is judged as of its end. A person's history goes on, whether or not they use the agent.
        found = _standing(spell, saving, today if fault.personal else max(times[agent[1]] or [today]))
        each_service[fault.problem].append(replace(found, ignore=ignore_of(db, agent[0], fault, ignores)))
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


def fixes(db: Snapshot, ends: Sequence[SpellEnd]) -> Iterator[proof.AroundFix | None]:
    """The calls on either side of each. None if the prompts show that nothing was fixed."""
    for batch in batches(ends, PROOFS):
        found = latest(db, [side for it in batch for side in (it.before, it.after)], PROOF_CALLS)
        sides = [*zip(found[::2], found[1::2], strict=True)]
        for it, (before, after), own in zip(batch, sides, states(db, [a + b for a, b in sides]), strict=True):
            yield proof.fix(it.problem, before, after, own)


def ignore_of(db: Snapshot, agent: str, fault: Fault, ignores: Sequence[Ignore]) -> Ignore | None:
    """The first that covers it, of the store's and then of those given."""
    every = [*stored_ignores(db), *ignores]
    place = _latest_place(db, fault.problem, fault.cause) if any(it.where for it in every) else None
    return next((it for it in every if it.covers(fault.problem, agent, fault.cause, place, time.time())), None)


@remembered
def stored_ignores(db: Snapshot) -> list[Ignore]:
    """Those made with `otelctx ignore`, whether or not they have ended."""
    return [decode_ignore(record) for record in db.scalars(select(IGNORES.c.record).order_by(IGNORES.c.problem))]


def _latest_place(db: Snapshot, id: str, cause: str) -> str | None:
    lost = filled(CALLS.c.faults), func.instr(CALLS.c.faults, f'"{id}","{cause}","reported"') > 0, in_scope(Filter())
    call = decode_call(db.scalars(select(CALLS.c.record).where(*lost).order_by(*LATEST_FIRST).limit(1)).one())
    return next((loss.where for loss in call.losses if loss.problem == id), None)


def _proved(
    db: Snapshot, scope: Filter, programs: Mapping[Program, list[Fault]], only: Container[str] | None
) -> Iterator[tuple[Program, Fault, Spell, FixSaving | None]]:
    """Each problem is resolved only if its prompts agree, and comes with what its fix has saved."""
    for batch in batches([*programs], PROGRAMS):
        spells = {
            program: {fault: it for fault in programs[program] if (it := status.follow(fault, intervals))}
            for program, intervals in histories(db, EVERYTHING, batch).items()
        }
        # One change may have cured several problems, which then share its saving.
        beside = {
            (program, fault): [
                (program, it) for it, its in own.items() if its.first <= spell.last and spell.first <= its.last
            ]
            for program, own in spells.items()
            for fault, spell in own.items()
            if only is None or fault.problem in only
        }
        ends = {
            (program, fault): _end_of(program, fault, spell)
            for program, fault in chain(*beside.values())
            if status.resolved(spell := spells[program][fault])
        }
        proven = {key: proof.saved(fix) for key, fix in zip(ends, fixes(db, [*ends.values()]), strict=True) if fix}
        for key, others in beside.items():
            spell, saving = spells[key[0]][key[1]], None
            if saved := proven.get(key):
                saving = _saving(db, scope, ends[key].after, saved.among([*filter(None, map(proven.get, others))]))
            elif key in ends and key not in proven:
                spell = replace(spell, since=status.NO_CALLS)
            yield *key, spell, saving


def _end_of(program: Program, problem: Fault, spell: Spell) -> SpellEnd:
    agent, end = Filter(agent=program[0], service=program[1]), math.nextafter(spell.last, math.inf)
    return SpellEnd(problem, replace(agent, until=end), replace(agent, since=end))


def _saving(db: Snapshot, scope: Filter, later: Filter, saved: proof.Proven) -> FixSaving:
    usd = saved.cost if saved.priced else None
    calls = usd and calls_per_month(db, replace(later, calls_per_month=_share(db, scope, later)))
    return FixSaving(round(saved.tokens), usd, usd and calls and usd * calls)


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
