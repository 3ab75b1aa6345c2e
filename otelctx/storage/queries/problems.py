"""Problems: all the unexpected breaks with one agent, cause and place."""

import heapq
from collections import Counter
from sqlite3 import Connection

from msgspec import Struct, json

from otelctx.records.findings import Candidate
from otelctx.storage.calls import StoredCall, decode
from otelctx.storage.queries.scope import EVERYTHING, WHEN, Filter, ask, facts
from otelctx.storage.queries.totals import Loss
from otelctx.storage.sql import AMONG, listed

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
    server_reasons: list[str]  # the provider's verdicts on its latest `VERDICTS` breaks, commonest first
    # The rest is from its latest break.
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

    @property
    def loss(self) -> Loss:
        return Loss(self.calls, self.lost_tokens, self.lost_usd, self.unpriced)


class Affected(Struct, frozen=True):
    conversation: str
    loss: Loss


def problems(db: Connection, scope: Filter = EVERYTHING, limit: int | None = None) -> list[Problem]:
    """Costliest first; then those without a price, by tokens."""
    return [_described(db, scope, id, loss, models) for id, loss, models in _ranked(db, scope, None, limit)]


def problem(db: Connection, id: str, scope: Filter = EVERYTHING) -> Problem | None:
    return next((_described(db, scope, id, loss, models) for _, loss, models in _ranked(db, scope, id, 1)), None)


def problem_count(db: Connection, scope: Filter = EVERYTHING) -> int:
    return int(ask(db, f"SELECT count(DISTINCT problem) FROM {facts(scope)} WHERE breaks", scope)[0][0])


def causes(db: Connection, scope: Filter = EVERYTHING) -> dict[str, int]:
    """How many breaks each cause has, deliberate ones included."""
    sql = f"SELECT cause, sum(calls) FROM {facts(scope)} WHERE cause != '' GROUP BY cause ORDER BY 2 DESC"
    return dict(ask(db, sql, scope))


def breaks(db: Connection, id: str, scope: Filter = EVERYTHING, limit: int = 200) -> list[StoredCall]:
    """The calls on which a problem showed, latest first."""
    rows = db.execute(
        f"SELECT record FROM calls WHERE seq {AMONG} ORDER BY at DESC, seq DESC", listed(_latest(db, scope, id, limit))
    )
    return [decode(record) for (record,) in rows]


def affected(db: Connection, id: str, scope: Filter = EVERYTHING) -> list[Affected]:
    """The conversations of a problem's latest `RECENT_BREAKS` breaks, costliest first."""
    rows = db.execute(
        f"""SELECT conversation, total(breaks), total(unpriced_breaks), total(wasted), total(waste)
        FROM facts WHERE seq {AMONG} GROUP BY conversation ORDER BY 5 DESC, 4 DESC""",
        listed(_latest(db, scope, id, RECENT_BREAKS)),
    )
    return [Affected(conversation, Loss.of(*sums)) for conversation, *sums in rows]


def _ranked(db: Connection, scope: Filter, id: str | None, limit: int | None) -> list[tuple[str, Loss, list[str]]]:
    rows = ask(
        db,
        f"""SELECT problem, json_group_array(DISTINCT model),
            total(breaks), total(unpriced_breaks), total(wasted), total(waste)
        FROM {facts(scope)} WHERE breaks AND (:id IS NULL OR problem = :id)
        GROUP BY problem ORDER BY 6 DESC, 5 DESC, problem LIMIT ifnull(:limit, -1)""",
        scope,
        id=id,
        limit=limit,
    )
    return [(id, Loss.of(*sums), sorted(json.decode(models))) for id, models, *sums in rows]


_OF_PROBLEM = f"""FROM calls INDEXED BY calls_by_problem
    WHERE problem = :id AND problem != '' AND model = :model AND {WHEN} AND NOT expected"""


def _latest(db: Connection, scope: Filter, id: str, limit: int) -> list[int]:
    sql = f"SELECT at, seq {_OF_PROBLEM} ORDER BY at DESC, seq DESC LIMIT :limit"
    models = [model for _, _, models in _ranked(db, scope, id, 1) for model in models]
    found = [row for model in models for row in ask(db, sql, scope, id=id, model=model, limit=limit)]
    return [seq for _, seq in heapq.nlargest(limit, found)]


def _described(db: Connection, scope: Filter, id: str, loss: Loss, models: list[str]) -> Problem:
    def ends(order: str, limit: int) -> list[tuple[float, int, bytes]]:
        sql = f"SELECT at, seq, record {_OF_PROBLEM} ORDER BY at {order}, seq {order} LIMIT {limit}"
        return [row for model in models for row in ask(db, sql, scope, id=id, model=model)]

    recent = [decode(record) for _, _, record in heapq.nlargest(VERDICTS, ends("DESC", VERDICTS))]
    first, last = decode(min(ends("ASC", 1))[2]), recent[0]
    broke = last.cache_break
    assert broke
    return Problem(
        id=id,
        agent=last.agent,
        models=models,
        cause=broke.cause,
        calls=loss.breaks,
        lost_tokens=loss.tokens,
        lost_usd=loss.usd,
        unpriced=loss.unpriced,
        first_seen=first.started,
        last_seen=last.started,
        server_reasons=[it for it, _ in Counter(call.server_reason for call in recent).most_common() if it],
        call=last.id,
        conversation=last.conversation,
        line=last.line,
        call_site=last.call_site,
        where=broke.where,
        detail=broke.detail,
        fix=broke.fix,
        also=broke.also,
        server_reason=last.server_reason,
        excerpt=broke.excerpt,
    )
