"""Problems: all the losses with one agent, cause and place. One is shown once any of them was reported."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import Select

from otelctx.analysis.latency import Wait, wait
from otelctx.analysis.plan.frameworks import framework
from otelctx.records.findings import Candidate
from otelctx.records.problems import Ignore
from otelctx.records.stored import StoredCall
from otelctx.storage.queries.calls import LATEST_FIRST
from otelctx.storage.queries.groups import groups
from otelctx.storage.queries.losses import LOSS_COLUMNS, BreakTotals, Share, shares, shares_of, total
from otelctx.storage.queries.scope import EVERYTHING, Filter, remembered
from otelctx.storage.queries.series import keys
from otelctx.storage.queries.status import Standing, standings
from otelctx.storage.queries.tables import CALLS, Snapshot, T, among, batches, fetched, filled, paged, together
from otelctx.storage.queries.tags import Concentration, TaggedProblem, concentrations
from otelctx.storage.queries.triggers import TriggerRate, trigger_rate
from otelctx.storage.queries.waiting import delays
from otelctx.storage.rows import decode_call

RECENT_BREAKS = 500
VERDICTS = 20
AT_ONCE = 50  # problems whose calls are in memory


class Headline(Struct, frozen=True):
    """What a problem is and what it lost, which takes far fewer queries than all of a `Problem`."""

    id: str
    agent: str
    program: str | None  # the coding agent, where `agent` is one of its projects
    models: list[str]
    cause: str
    calls: int
    lost_tokens: int
    lost_usd: float | None
    unpriced: int  # calls that `lost_usd` leaves out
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


class Problem(Headline, frozen=True):
    wait: Wait | None
    first_seen: float | None
    last_seen: float | None
    first_release: str | None
    last_release: str | None
    standing: Standing
    server_reasons: list[str]  # the provider's verdicts on its latest `VERDICTS` breaks, commonest first
    falls_on: list[Concentration]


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
    return described(
        db, scope, standing, ranked(db, scope, {id: it.open for id, it in standing.items()})[offset:][:limit]
    )


def ranked(db: Snapshot, scope: Filter, is_open: Mapping[str, bool]) -> list[str]:
    """Open ones first. Among those, the costliest; then those without a price, by seconds and then by tokens."""
    found = _shares(db, scope)

    def rank(id: str) -> tuple[float, ...]:
        usd, tokens = _size(found[id])
        waited = None if usd else _wait(db, scope, found[id])
        return is_open[id], usd, waited.seconds if waited else 0, tokens

    return sorted([id for id in found if id in is_open], key=rank, reverse=True)


def problem(db: Snapshot, id: str, scope: Filter = EVERYTHING, ignores: Sequence[Ignore] = ()) -> Problem | None:
    return described(db, scope, standings(db, scope, ignores, {id}), [id])[0] if id in _shares(db, scope) else None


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
    calls = Counter[str]()
    for group in (it for it in groups(db, scope) if it.cause):
        calls[group.cause] += group.sums.calls
    return dict(sorted(calls.items(), key=lambda it: (-it[1], it[0])))


def breaks(
    db: Snapshot, id: str, scope: Filter = EVERYTHING, limit: int | None = 200, offset: int = 0
) -> Iterator[StoredCall]:
    """The calls on which a problem lost tokens, latest first."""
    query = _latest(db, _shares(db, scope).get(id, []), scope).with_only_columns(CALLS.c.record)
    return map(decode_call, db.scalars(paged(query, limit, offset)))


def affected(db: Snapshot, id: str, scope: Filter = EVERYTHING, recent: int | None = RECENT_BREAKS) -> list[Affected]:
    """The conversations of a problem's `recent` losses, costliest first."""
    latest = _latest(db, _shares(db, scope).get(id, []), scope).limit(recent)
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


@remembered
def _shares(db: Snapshot, scope: Filter) -> dict[str, list[Share]]:
    """By problem."""
    found = defaultdict(list)
    for share in shares_of(groups(db, scope)):
        if share.fault.shown != "hidden":
            found[share.fault.problem].append(share)
    return {id: parts for id, parts in sorted(found.items()) if any(it.fault.shown == "reported" for it in parts)}


def _size(parts: Sequence[Share]) -> tuple[float, int]:
    loss = total(parts)
    return loss.usd or 0, loss.tokens


def _wait(db: Snapshot, scope: Filter, parts: Sequence[Share]) -> Wait | None:
    return wait([(it.group.model, it.group.route, it.tokens, it.calls.calls) for it in parts], delays(db, scope))


def _latest(db: Snapshot, parts: Sequence[Share], scope: Filter) -> Select[Any]:
    """The `at` and `seq` of their calls, latest first."""
    agents = {share.group.agent for share in parts}
    query = keys(db, replace(scope, agent=agents.pop()) if len(agents) == 1 else scope)
    variants = among(CALLS.c.variant, {share.group.variant for share in parts})
    return query.where(filled(CALLS.c.faults), variants).order_by(*LATEST_FIRST)


def _costliest_variant(parts: Iterable[Share]) -> list[Share]:
    variants = defaultdict(list)
    for share in sorted(parts, key=lambda share: share.group.variant):
        variants[share.group.variant].append(share)
    return max(variants.values(), key=lambda variant: (_size(variant), max(share.last for share in variant)))


def described(db: Snapshot, scope: Filter, standing: Mapping[str, Standing], ids: Sequence[str]) -> list[Problem]:
    """Those problems in full. They share their queries."""
    return [it for batch in batches(ids, AT_ONCE) for it in _in_full(db, scope, standing, headlines(db, scope, batch))]


def _in_full(
    db: Snapshot, scope: Filter, standing: Mapping[str, Standing], some: Sequence[Headline]
) -> Iterator[Problem]:
    parts = _shares(db, scope)
    every = {it.id: _latest(db, parts[it.id], scope) for it in some}
    queries = {(id, "recent"): query.limit(VERDICTS) for id, query in every.items()}
    for it in (it for it in some if it.calls > VERDICTS):
        queries[it.id, "first"] = every[it.id].order_by(None).order_by(CALLS.c.at, CALLS.c.seq).limit(1)
    calls = _found(db, queries)
    tagged = [it for it in some if any(call.tags for call in calls[it.id, "recent"])]
    falls_on = concentrations(
        db, scope, {it.id: TaggedProblem(it.agent, it.lost_tokens, every[it.id]) for it in tagged}
    )
    for it in some:
        recent = calls[it.id, "recent"]
        first = calls.get((it.id, "first"), recent)[-1]
        yield Problem(
            **asdict(it),
            wait=_wait(db, scope, parts[it.id]),
            first_seen=first.started,
            last_seen=recent[0].started,
            first_release=first.release,
            last_release=recent[0].release,
            standing=standing[it.id],
            server_reasons=[
                reason for reason, _ in Counter(call.server_reason for call in recent).most_common() if reason
            ],
            falls_on=falls_on.get(it.id, []),
        )


def headlines(db: Snapshot, scope: Filter, ids: Sequence[str]) -> list[Headline]:
    parts = _shares(db, scope)

    def examples(own: Sequence[Share]) -> Select[Any]:
        if own[0].fault.cause == "server_side":  # each diagnosis rests on all the calls before it
            return _latest(db, own, scope).limit(VERDICTS)
        return _latest(db, _costliest_variant(own), scope).limit(1)

    return [
        _headline(db, scope, id, next((call for call in calls if call.loss_of(id).variant), calls[0]))
        for id, calls in _found(db, {id: examples(parts[id]) for id in ids}).items()
    ]


def _found(db: Snapshot, queries: Mapping[T, Select[Any]]) -> dict[T, list[StoredCall]]:
    """The calls of each, latest first."""
    chosen = [sorted(rows, reverse=True) for rows in together(db, [*queries.values()])]
    return dict(zip(queries, fetched(db, chosen), strict=True))


def _headline(db: Snapshot, scope: Filter, id: str, example: StoredCall) -> Headline:
    parts, broke = _shares(db, scope)[id], example.loss_of(id)
    loss, rate = total(parts), trigger_rate(db, scope, example.agent, broke.trigger) if broke.trigger else None
    return Headline(
        id=id,
        agent=example.agent,
        program=None if framework(example.framework).editable else example.framework,
        models=sorted({share.group.model for share in parts}),
        cause=broke.cause,
        calls=loss.breaks,
        lost_tokens=loss.tokens,
        lost_usd=loss.usd,
        unpriced=loss.unpriced,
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
