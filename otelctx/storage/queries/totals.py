"""Sums: in all, by agent and model, and over time."""

from collections.abc import Sequence
from sqlite3 import Connection

from msgspec import Struct

from otelctx.storage.queries.scope import EVERYTHING, WHEN, Filter, ask, facts
from otelctx.storage.rollups import MEASURES, SPANS, SUMS

STEPS = (1, 10, 60, 300, 900, 3600, 3 * 3600, 86400, 7 * 86400, 30 * 86400)
MAX_POINTS = 100
FEW_CALLS = 5000  # up to here a trend may be finer than the roll-ups


class Loss(Struct, frozen=True):
    """Some breaks, added up."""

    breaks: int
    tokens: int
    usd: float | None
    unpriced: int  # breaks that `usd` leaves out

    @classmethod
    def of(cls, breaks: float, unpriced: float, tokens: float, nanodollars: float) -> "Loss":
        return cls(int(breaks), int(tokens), None if 0 < breaks == unpriced else nanodollars / 1e9, int(unpriced))


class Totals(Struct, frozen=True):
    calls: int
    refused: int  # answered with an error
    unmeasured: int  # not refused, yet without usage
    unpriced: int  # with usage, but no price
    from_transcripts: int
    prompt_tokens: int  # includes reads and writes
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    hit_rate: float | None  # the share of prompt tokens read from the cache, where the provider says
    cost_usd: float | None
    saved_usd: float | None  # against no cache; below zero where writes did not pay for themselves
    waste: Loss
    expected: Loss  # deliberate rebuilds, which are not waste

    @property
    def measured(self) -> int:
        return self.calls - self.unmeasured - self.refused

    @classmethod
    def of(cls, sums: Sequence[float]) -> "Totals":
        n = {name: int(value) for name, value in zip(MEASURES, sums, strict=True)}
        unknown = 0 < n["unpriced"] + n["unmeasured"] == n["calls"] - n["refused"]
        return cls(
            calls=n["calls"],
            refused=n["refused"],
            unmeasured=n["unmeasured"],
            unpriced=n["unpriced"],
            from_transcripts=n["unseen"],
            prompt_tokens=n["prompt"],
            cache_read_tokens=n["read"],
            cache_write_tokens=n["write"],
            output_tokens=n["output"],
            hit_rate=n["read"] / n["reported"] if n["reported"] else None,
            cost_usd=None if unknown else n["cost"] / 1e9,
            saved_usd=None if unknown else n["saved"] / 1e9,
            waste=Loss.of(n["breaks"], n["unpriced_breaks"], n["wasted"], n["waste"]),
            expected=Loss.of(n["rebuilds"], n["unpriced_rebuilds"], n["rebuilt"], n["rebuild_cost"]),
        )


class Source(Struct, frozen=True):
    """One agent's calls to one model."""

    agent: str
    model: str
    totals: Totals


class Overview(Struct, frozen=True):
    totals: Totals
    unpriced_models: list[str]
    # What otelctx itself missed: "dropped", "oversized", "unreadable", "failed", "unstored". Filtered by time alone.
    health: dict[str, int]


class Point(Struct, frozen=True):
    at: float  # the start of the period; days begin at midnight UTC
    cause: str
    loss: Loss


class Trend(Struct, frozen=True):
    step: int  # seconds in a period
    first: float | None  # the first and last call in scope, for the axis
    last: float | None
    points: list[Point]  # oldest first; a period without breaks has none


def sources(db: Connection, scope: Filter = EVERYTHING) -> list[Source]:
    """Costliest first. These are also the choices for a filter."""
    sql = f"SELECT agent, model, {SUMS} FROM {facts(scope)} GROUP BY agent, model ORDER BY cost DESC, prompt DESC"
    return [Source(agent, model, Totals.of(sums)) for agent, model, *sums in ask(db, sql, scope)]


def overview(db: Connection, scope: Filter = EVERYTHING) -> Overview:
    (sums,) = ask(db, f"SELECT {SUMS} FROM {facts(scope)}", scope)
    totals = Totals.of(sums)
    models = f"SELECT DISTINCT model FROM {facts(scope)} WHERE unpriced ORDER BY model"
    # Health is counted by the minute.
    health = "SELECT what, sum(n) FROM health WHERE at > :since - 60 AND at < :until GROUP BY what"
    unpriced = [model for (model,) in ask(db, models, scope)] if totals.unpriced else []
    return Overview(totals, unpriced, dict(ask(db, health, scope)))


def waste_over_time(db: Connection, scope: Filter = EVERYTHING, problem: str | None = None) -> Trend:
    """Waste by cause, or one problem's, in periods that suit the time that the calls cover."""
    edge = f"(SELECT {{}}(at) FROM calls WHERE agent = source.agent AND model = source.model AND {WHEN})"
    ((calls, first, last),) = ask(
        db,
        f"""SELECT total(n), min({edge.format("min")}), max({edge.format("max")})
        FROM (SELECT agent, model, total(calls) AS n FROM {facts(scope)} GROUP BY agent, model) AS source""",
        scope,
    )
    if first is None:
        return Trend(STEPS[0], None, None, [])
    finest = max((last - first) / MAX_POINTS, SPANS[-1] if calls > FEW_CALLS else 0)
    step = next((step for step in STEPS if step >= finest), STEPS[-1])
    rows = ask(
        db,
        f"""SELECT CAST(at / {step} AS INTEGER) * {step}, cause,
            total(breaks), total(unpriced_breaks), total(wasted), total(waste)
        FROM {facts(scope, step)} WHERE breaks AND (:problem IS NULL OR problem = :problem) GROUP BY 1, 2""",
        scope,
        problem=problem,
    )
    return Trend(step, first, last, [Point(at, cause, Loss.of(*sums)) for at, cause, *sums in rows])
