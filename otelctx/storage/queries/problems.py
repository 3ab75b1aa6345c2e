"""Problems: all the unexpected breaks with one agent, cause and place."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Select, func, select

from otelctx.records.findings import Candidate
from otelctx.records.problems import Ignore
from otelctx.records.stored import StoredCall
from otelctx.storage.queries.calls import LATEST_FIRST
from otelctx.storage.queries.scope import EVERYTHING, Filter, facts, sums, timed
from otelctx.storage.queries.status import Standing, standings
from otelctx.storage.queries.tables import CALLS, Snapshot, constant, leading, paged
from otelctx.storage.queries.totals import LOSS, BreakTotals
from otelctx.storage.queries.triggers import TriggerRate, trigger_rate
from otelctx.storage.rows import decode_call

RECENT_BREAKS = 500
VERDICTS = 20


class Problem(Struct, frozen=True):
    id: str
    agent: str
    models: list[str]
    cause: str
    calls: int
    lost_tokens: int  # with the smaller losses that led up to it
    lost_usd: float | None
    unpriced: int  # calls that `lost_usd` leaves out
    first_seen: float | None
    last_seen: float | None
    first_release: str | None
    last_release: str | None
    standing: Standing
    server_reasons: list[str]  # the provider's verdicts on its latest `VERDICTS` breaks, commonest first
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


class _Share(Struct, frozen=True):
    """What one variant of a problem lost in one series."""

    variant: int
    series: int
    model: str
    at: float  # roughly when it last broke
    loss: Sequence[int]  # the measures in `LOSS`


def problems(
    db: Snapshot, scope: Filter = EVERYTHING, limit: int | None = None, ignores: Sequence[Ignore] = (), offset: int = 0
) -> list[Problem]:
    return ranked_problems(db, scope, standings(db, scope, ignores), limit, offset)


def ranked_problems(
    db: Snapshot, scope: Filter, standing: dict[str, Standing], limit: int | None = None, offset: int = 0
) -> list[Problem]:
    """Open ones first. Among those, the costliest; then those without a price, by tokens."""
    shares = _shares(db, scope)
    ranked = sorted(filter(standing.get, shares), key=lambda id: (standing[id].open, _size(shares[id])), reverse=True)
    return [_described(db, scope, id, shares[id], standing[id]) for id in ranked[offset:][:limit]]


def problem(db: Snapshot, id: str, scope: Filter = EVERYTHING, ignores: Sequence[Ignore] = ()) -> Problem | None:
    if not (shares := _shares(db, scope, id).get(id)):
        return None
    return _described(db, scope, id, shares, standings(db, scope, ignores, id)[id])


def problem_ids(db: Snapshot) -> list[str]:
    return list(_shares(db, EVERYTHING))


def problem_count(db: Snapshot, scope: Filter = EVERYTHING) -> int:
    rows = facts(scope, "problem", "breaks")
    return db.execute(select(func.count(rows.c.problem.distinct())).where(rows.c.breaks > 0)).scalar_one()


def causes(db: Snapshot, scope: Filter = EVERYTHING) -> dict[str, int]:
    """How many breaks each cause has, deliberate ones included."""
    rows = facts(scope, "cause", "calls")
    query = select(rows.c.cause, func.sum(rows.c.calls)).where(rows.c.cause != "").group_by(rows.c.cause)
    return dict(db.execute(query.order_by(func.sum(rows.c.calls).desc(), rows.c.cause)).all())


def breaks(
    db: Snapshot, id: str, scope: Filter = EVERYTHING, limit: int | None = 200, offset: int = 0
) -> Iterator[StoredCall]:
    """The calls on which a problem showed, latest first."""
    query = _latest(CALLS.c.problem == id, _shares(db, scope, id)[id], scope)
    return map(decode_call, db.scalars(paged(query, limit, offset)))


def affected(db: Snapshot, id: str, scope: Filter = EVERYTHING, recent: int | None = RECENT_BREAKS) -> list[Affected]:
    """The conversations of a problem's `recent` breaks, costliest first."""
    latest = _latest(CALLS.c.problem == id, _shares(db, scope, id)[id], scope).limit(recent)
    rows = latest.with_only_columns(CALLS.c.conversation, *CALLS.c[LOSS]).subquery()
    query = select(rows.c.conversation, *sums(rows, LOSS)).group_by(rows.c.conversation)
    query = query.order_by(func.sum(rows.c.waste).desc(), func.sum(rows.c.wasted).desc(), rows.c.conversation)
    return [Affected(conversation, BreakTotals.of(*loss)) for conversation, *loss in db.execute(query)]


def _shares(db: Snapshot, scope: Filter, id: str | None = None) -> defaultdict[str, list[_Share]]:
    """For each problem in scope, or for the one named."""
    rows = facts(scope, "problem", "variant", "series", "model", "at", *LOSS)
    key = rows.c["problem", "variant", "series", "model"]
    query = select(*key, func.max(rows.c.at), *sums(rows, LOSS)).where(rows.c.breaks > 0).group_by(*key).order_by(*key)
    found = defaultdict(list)
    for problem, variant, series, model, at, *loss in db.execute(
        query if id is None else query.where(rows.c.problem == id)
    ):
        found[problem].append(_Share(variant, series, model, at, loss))
    return found


def _total(shares: Iterable[_Share]) -> BreakTotals:
    return BreakTotals.of(*map(sum, zip(*(share.loss for share in shares), strict=True)))


def _size(shares: Iterable[_Share]) -> tuple[float, int]:
    loss = _total(shares)
    return loss.usd or 0, loss.tokens


def _latest(which: ColumnElement[bool], shares: Iterable[_Share], scope: Filter) -> Select[Any]:
    """The records of some breaks in scope, latest first."""
    among = CALLS.c.breaks == constant(1), CALLS.c.series.in_({share.series for share in shares}), timed(CALLS, scope)
    return select(CALLS.c.record).where(which, *among).order_by(*LATEST_FIRST)


def _costliest_variant(shares: Iterable[_Share]) -> list[_Share]:
    variants = defaultdict(list)
    for share in shares:
        variants[share.variant].append(share)
    return max(variants.values(), key=lambda variant: (_size(variant), max(share.at for share in variant)))


def _variant(call: StoredCall) -> str:
    return call.cache_break.variant if call.cache_break else ""


def _described(db: Snapshot, scope: Filter, id: str, shares: list[_Share], standing: Standing) -> Problem:
    def one(query: Select[Any]) -> StoredCall:
        return decode_call(leading(db, query, 1)[0][1])

    loss, costliest = _total(shares), _costliest_variant(shares)
    every = _latest(CALLS.c.problem == id, shares, scope)
    recent = [decode_call(record) for _, record in leading(db, every, VERDICTS)]
    first = one(every.order_by(None).order_by(CALLS.c.at, CALLS.c.seq))
    example = one(_latest(CALLS.c.variant == costliest[0].variant, costliest, scope))
    if _variant(example) == "never":  # all that can be said until the route does read; a pattern of reads says more
        example = next((call for call in recent if _variant(call) not in ("never", "")), example)
    broke = example.cache_break
    assert broke
    rate = trigger_rate(db, broke.trigger, replace(scope, agent=example.agent)) if broke.trigger else None
    return Problem(
        id=id,
        agent=example.agent,
        models=sorted({share.model for share in shares}),
        cause=broke.cause,
        calls=loss.breaks,
        lost_tokens=loss.tokens,
        lost_usd=loss.usd,
        unpriced=loss.unpriced,
        first_seen=first.started,
        last_seen=recent[0].started,
        first_release=first.release,
        last_release=recent[0].release,
        standing=standing,
        server_reasons=[it for it, _ in Counter(call.server_reason for call in recent).most_common() if it],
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
