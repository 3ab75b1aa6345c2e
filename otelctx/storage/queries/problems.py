"""Problems: all the losses with one agent, cause and place. One is shown once any of them was reported."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Select

from otelctx.analysis.latency import Wait, wait
from otelctx.analysis.plan.frameworks import framework
from otelctx.records.findings import Candidate
from otelctx.records.problems import Ignore
from otelctx.records.stored import StoredCall
from otelctx.storage.queries.calls import LATEST_FIRST
from otelctx.storage.queries.groups import Group, groups, split
from otelctx.storage.queries.losses import LOSS_COLUMNS, BreakTotals, Share, shares, shares_of, total
from otelctx.storage.queries.scope import EVERYTHING, Filter, remembered
from otelctx.storage.queries.series import keys
from otelctx.storage.queries.status import Standing, standings
from otelctx.storage.queries.tables import CALLS, Snapshot, among, batches, fetched, filled, paged, together
from otelctx.storage.queries.tags import Concentration, Suspect, concentrations
from otelctx.storage.queries.triggers import TriggerRate, trigger_rate
from otelctx.storage.queries.waiting import delays
from otelctx.storage.rows import decode_call

RECENT_BREAKS = 500
VERDICTS = 20
AT_ONCE = 50  # problems whose calls are in memory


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


class _Shown(NamedTuple):
    """The calls by which a problem is described."""

    recent: list[StoredCall]  # latest first
    first: StoredCall
    example: StoredCall


def problems(
    db: Snapshot, scope: Filter = EVERYTHING, limit: int | None = None, ignores: Sequence[Ignore] = (), offset: int = 0
) -> list[Problem]:
    return ranked_problems(db, scope, standings(db, scope, ignores), limit, offset)


def ranked_problems(
    db: Snapshot, scope: Filter, standing: dict[str, Standing], limit: int | None = None, offset: int = 0
) -> list[Problem]:
    return described(db, scope, standing, ranked(db, scope, standing)[offset:][:limit])


def ranked(db: Snapshot, scope: Filter, standing: Mapping[str, Standing]) -> list[str]:
    """Open ones first. Among those, the costliest; then those without a price, by seconds and then by tokens."""
    found = _shares(db, scope)

    def rank(id: str) -> tuple[float, ...]:
        usd, tokens = _size(found[id])
        waited = None if usd else _wait(db, scope, found[id])
        return standing[id].open, usd, waited.seconds if waited else 0, tokens

    return sorted(filter(standing.get, found), key=rank, reverse=True)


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
    parts, agents, found = _shares(db, scope), split(groups(db, scope), attrgetter("agent")), []
    for batch in batches(ids, AT_ONCE):
        shown = _shown(db, scope, {id: parts[id] for id in batch})
        tagged = {
            id: Suspect(it.example.agent, total(parts[id]).tokens, _latest(db, parts[id], scope))
            for id, it in shown.items()
            if any(call.tags for call in it.recent)
        }
        falls_on = concentrations(db, scope, tagged)
        for id, it in shown.items():
            own, waited = agents[it.example.agent], _wait(db, scope, parts[id])
            found.append(_problem(id, parts[id], it, own, standing[id], waited, falls_on.get(id, [])))
    return found


def _shown(db: Snapshot, scope: Filter, parts: Mapping[str, Sequence[Share]]) -> dict[str, _Shown]:
    queries = {}
    for id, own in parts.items():
        queries[id, "recent"] = (every := _latest(db, own, scope)).limit(VERDICTS)
        if total(own).breaks > VERDICTS:
            queries[id, "first"] = every.order_by(None).order_by(CALLS.c.at, CALLS.c.seq).limit(1)
        if own[0].fault.cause != "server_side" and len(costliest := _costliest_variant(own)) < len(own):
            queries[id, "example"] = _latest(db, costliest, scope).limit(1)
    chosen = [sorted(rows, reverse=True) for rows in together(db, [*queries.values()])]
    calls, found = dict(zip(queries, fetched(db, chosen), strict=True)), {}
    for id, own in parts.items():
        recent = calls[id, "recent"]
        example = calls.get((id, "example"), recent)[0]
        if own[0].fault.cause == "server_side":  # each diagnosis rests on all the calls before it
            example = next((call for call in recent if call.loss_of(id).variant), example)
        found[id] = _Shown(recent, calls.get((id, "first"), recent)[-1], example)
    return found


def _problem(
    id: str,
    parts: Sequence[Share],
    shown: _Shown,
    agent: Sequence[Group],
    standing: Standing,
    waited: Wait | None,
    falls_on: list[Concentration],
) -> Problem:
    (recent, first, example), loss = shown, total(parts)
    broke = example.loss_of(id)
    rate = trigger_rate(broke.trigger, agent) if broke.trigger else None
    return Problem(
        id=id,
        agent=example.agent,
        program=None if framework(example.framework).editable else example.framework,
        models=sorted({share.group.model for share in parts}),
        cause=broke.cause,
        calls=loss.breaks,
        lost_tokens=loss.tokens,
        lost_usd=loss.usd,
        unpriced=loss.unpriced,
        wait=waited,
        first_seen=first.started,
        last_seen=recent[0].started,
        first_release=first.release,
        last_release=recent[0].release,
        standing=standing,
        server_reasons=[it for it, _ in Counter(call.server_reason for call in recent).most_common() if it],
        falls_on=falls_on,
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
