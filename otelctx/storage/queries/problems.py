"""Problems: all the losses with one agent, cause and place. One is shown once any of them was reported."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Select, func, select

from otelctx.analysis.latency import Wait, wait
from otelctx.analysis.plan.frameworks import framework
from otelctx.records.findings import Candidate
from otelctx.records.problems import Ignore
from otelctx.records.stored import StoredCall
from otelctx.storage.queries.calls import LATEST_FIRST
from otelctx.storage.queries.losses import LOSS_COLUMNS, BreakTotals, Share, shares, total
from otelctx.storage.queries.scope import EVERYTHING, Filter, facts, tagged, timed
from otelctx.storage.queries.status import Standing, standings
from otelctx.storage.queries.tables import CALLS, Snapshot, filled, leading, paged
from otelctx.storage.queries.tags import Concentration, concentrations
from otelctx.storage.queries.triggers import TriggerRate, trigger_rate
from otelctx.storage.queries.waiting import delays
from otelctx.storage.rows import decode_call

RECENT_BREAKS = 500
VERDICTS = 20


class Problem(Struct, frozen=True):
    id: str
    agent: str
    program: str | None  # the coding agent, where `agent` is one of its projects
    models: list[str]
    cause: str
    calls: int
    lost_tokens: int
    lost_usd: float | None
    unpriced: int  # calls that `lost_usd` leaves out
    wait: Wait | None
    first_seen: float | None
    last_seen: float | None
    first_release: str | None
    last_release: str | None
    standing: Standing
    server_reasons: list[str]  # the provider's verdicts on its latest `VERDICTS` breaks, commonest first
    falls_on: list[Concentration]
    # The rest is from the latest break of its costliest variant: the breaks that share a detail, fix and line.
    call: str
    conversation: str
    line: int | None
    call_site: str | None
    where: str | None
    detail: str
    fix: str
    also: tuple[Candidate, ...]
    server_reason: str | None
    excerpt: tuple[str, str] | None
    trigger: str | None
    trigger_rate: TriggerRate | None  # `detail` says it too

    @property
    def loss(self) -> BreakTotals:
        return BreakTotals(self.calls, self.lost_tokens, self.lost_usd, self.unpriced)


class Affected(Struct, frozen=True):
    conversation: str
    loss: BreakTotals


def problems(
    db: Snapshot, scope: Filter = EVERYTHING, limit: int | None = None, ignores: Sequence[Ignore] = (), offset: int = 0
) -> list[Problem]:
    return ranked_problems(db, scope, standings(db, scope, ignores), limit, offset)


def ranked_problems(
    db: Snapshot, scope: Filter, standing: dict[str, Standing], limit: int | None = None, offset: int = 0
) -> list[Problem]:
    """Open ones first. Among those, the costliest; then those without a price, by seconds and then by tokens."""
    found = _shares(db, scope)

    def rank(id: str) -> tuple[float, ...]:
        usd, tokens = _size(found[id])
        waited = None if usd else _wait(db, scope, found[id])
        return standing[id].open, usd, waited.seconds if waited else 0, tokens

    ranked = sorted(filter(standing.get, found), key=rank, reverse=True)
    return [_described(db, scope, id, found[id], standing[id]) for id in ranked[offset:][:limit]]


def problem(db: Snapshot, id: str, scope: Filter = EVERYTHING, ignores: Sequence[Ignore] = ()) -> Problem | None:
    if not (found := _shares(db, scope).get(id)):
        return None
    return _described(db, scope, id, found, standings(db, scope, ignores, id)[id])


def problem_ids(db: Snapshot, start: str = "") -> list[str]:
    """Those that begin with `start`, as a person might type it."""
    return [id for id in _shares(db, EVERYTHING) if id.startswith(start.strip().lower())]


def problem_count(db: Snapshot, scope: Filter = EVERYTHING) -> int:
    return len(_shares(db, scope))


def lost_tokens(db: Snapshot, scope: Filter = EVERYTHING) -> dict[str, int]:
    """By problem."""
    return {id: total(parts).tokens for id, parts in _shares(db, scope).items()}


def causes(db: Snapshot, scope: Filter = EVERYTHING) -> dict[str, int]:
    """How many calls have each cause as their break, deliberate ones included."""
    rows = facts(scope, "cause", "calls")
    query = select(rows.c.cause, func.sum(rows.c.calls)).where(rows.c.cause != "").group_by(rows.c.cause)
    return dict(db.execute(query.order_by(func.sum(rows.c.calls).desc(), rows.c.cause)).all())


def breaks(
    db: Snapshot, id: str, scope: Filter = EVERYTHING, limit: int | None = 200, offset: int = 0
) -> Iterator[StoredCall]:
    """The calls on which a problem lost tokens, latest first."""
    return map(decode_call, db.scalars(paged(_latest(_shares(db, scope).get(id, []), scope), limit, offset)))


def affected(db: Snapshot, id: str, scope: Filter = EVERYTHING, recent: int | None = RECENT_BREAKS) -> list[Affected]:
    """The conversations of a problem's `recent` losses, costliest first."""
    latest = _latest(_shares(db, scope).get(id, []), scope).limit(recent)
    rows, conversations = (
        latest.with_only_columns(*CALLS.c[("conversation", *LOSS_COLUMNS)]).subquery(),
        defaultdict(list),
    )
    for share in shares(db, rows, rows.c.conversation):
        if share.fault.problem == id:
            conversations[share.group[0]].append(share)
    return [
        Affected(name, total(parts))
        for name, parts in sorted(conversations.items(), key=lambda it: _size(it[1]), reverse=True)
    ]


def _shares(db: Snapshot, scope: Filter) -> dict[str, list[Share]]:
    """By problem. Their groups are a variant, a series, a model and a route."""
    rows, found = facts(scope, "variant", "series", "model", "route", *LOSS_COLUMNS), defaultdict(list)
    for share in shares(db, rows, *rows.c["variant", "series", "model", "route"]):
        if share.fault.shown != "hidden":
            found[share.fault.problem].append(share)
    return {id: parts for id, parts in sorted(found.items()) if any(it.fault.shown == "reported" for it in parts)}


def _size(parts: Sequence[Share]) -> tuple[float, int]:
    loss = total(parts)
    return loss.usd or 0, loss.tokens


def _wait(db: Snapshot, scope: Filter, parts: Sequence[Share]) -> Wait | None:
    return wait([(it.group[2], it.group[3], it.tokens, it.calls.calls) for it in parts], delays(db, scope))


def _latest(parts: Sequence[Share], scope: Filter) -> Select[Any]:
    """The records of their calls, latest first."""
    variants, series = ({share.group[index] for share in parts} for index in (0, 1))
    among = filled(CALLS.c.faults), CALLS.c.variant.in_(variants), CALLS.c.series.in_(series), timed(CALLS, scope)
    return select(CALLS.c.record).where(*among, tagged(CALLS, scope)).order_by(*LATEST_FIRST)


def _costliest_variant(parts: Iterable[Share]) -> list[Share]:
    variants = defaultdict(list)
    for share in parts:
        variants[share.group[0]].append(share)
    return max(variants.values(), key=lambda variant: (_size(variant), max(share.last for share in variant)))


def _described(db: Snapshot, scope: Filter, id: str, parts: list[Share], standing: Standing) -> Problem:
    def one(query: Select[Any]) -> StoredCall:
        return decode_call(leading(db, query, 1)[0][1])

    loss, every = total(parts), _latest(parts, scope)
    recent = [decode_call(record) for _, record in leading(db, every, VERDICTS)]
    first = one(every.order_by(None).order_by(CALLS.c.at, CALLS.c.seq))
    if parts[0].fault.cause == "server_side":  # each diagnosis rests on all the calls before it
        example = next((call for call in recent if call.loss_of(id).variant), recent[0])
    else:
        example = one(_latest(_costliest_variant(parts), scope))
    broke, tags = example.loss_of(id), any(call.tags for call in recent)
    rate = trigger_rate(db, broke.trigger, replace(scope, agent=example.agent)) if broke.trigger else None
    return Problem(
        id=id,
        agent=example.agent,
        program=None if framework(example.framework).editable else example.framework,
        models=sorted({share.group[2] for share in parts}),
        cause=broke.cause,
        calls=loss.breaks,
        lost_tokens=loss.tokens,
        lost_usd=loss.usd,
        unpriced=loss.unpriced,
        wait=_wait(db, scope, parts),
        first_seen=first.started,
        last_seen=recent[0].started,
        first_release=first.release,
        last_release=recent[0].release,
        standing=standing,
        server_reasons=[it for it, _ in Counter(call.server_reason for call in recent).most_common() if it],
        falls_on=concentrations(db, replace(scope, agent=example.agent), id, loss.tokens, every) if tags else [],
        call=example.id,
        conversation=example.conversation,
        line=example.line,
        call_site=example.call_site,
        where=broke.where,
        detail=f"{broke.detail} {rate}" if rate else broke.detail,
        fix=broke.fix,
        also=broke.also,
        server_reason=example.server_reason,
        excerpt=broke.excerpt,
        trigger=broke.trigger,
        trigger_rate=rate,
    )
