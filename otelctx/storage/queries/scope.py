"""The one filter, and the SQL that applies it."""

import math
from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import Any

from msgspec import Struct

from otelctx.storage.rollups import MEASURES, SPANS

_END = 10**6 * SPANS[0]  # later than any call


class Filter(Struct, frozen=True):
    since: float | None = None
    until: float | None = None  # not included
    agent: str | None = None
    model: str | None = None


EVERYTHING = Filter()

WHO = "(:agent IS NULL OR agent = :agent) AND (:model IS NULL OR model = :model)"
WHEN = "at >= :since AND at < :until"
FOLDED = "(SELECT seq FROM folded)"

# The indexes on calls lead with agent and model, so a query goes through the pairs that it wants.
PAIRS = f"""(
    SELECT agent, model FROM periods WHERE span = {SPANS[0]} AND {WHO}
    UNION SELECT agent, model FROM calls NOT INDEXED WHERE seq > {FOLDED} AND {WHO}
)"""


def bounds(scope: Filter) -> tuple[float, float]:
    return max(scope.since or 0, 0), _END if scope.until is None else min(scope.until, _END)


def parameters(scope: Filter) -> dict[str, object]:
    since, until = bounds(scope)
    return {"since": since, "until": until, "agent": scope.agent, "model": scope.model}


def ask(db: Connection, sql: str, scope: Filter, **values: object) -> list[Any]:
    return db.execute(sql, parameters(scope) | values).fetchall()


def facts(scope: Filter, step: int = SPANS[0]) -> str:
    """A subquery that adds up to exactly the calls in scope, from as few rows as can be.

    Whole periods come from the roll-ups, none of them across a multiple of `step`; the ragged ends come from single
    calls, as do those not folded in yet.
    """
    select = f"SELECT at, agent, model, problem, cause, {', '.join(MEASURES)} FROM"
    parts = [f"{select} facts WHERE seq > {FOLDED} AND +at >= :since AND +at < :until AND {WHO}"]
    singles = f"{PAIRS} CROSS JOIN facts USING (agent, model) WHERE +seq <= {FOLDED}"
    for span, start, end in _pieces(*bounds(scope), [span for span in SPANS if step % span == 0]):
        source = f"periods WHERE span = {span} AND {WHO}" if span else singles
        parts.append(f"{select} {source} AND at >= {start:.17g} AND at < {end:.17g}")
    return f"({' UNION ALL '.join(parts)})"


def _pieces(start: float, end: float, spans: Sequence[int]) -> Iterator[tuple[int | None, float, float]]:
    if start >= end:
        return
    if not spans:
        yield None, start, end
        return
    span, *finer = spans
    first, last = math.ceil(start / span) * span, math.floor(end / span) * span
    if first >= last:
        yield from _pieces(start, end, finer)
        return
    yield from _pieces(start, first, finer)
    yield span, first, last
    yield from _pieces(last, end, finer)
