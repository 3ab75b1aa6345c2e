"""What each dashboard shows."""

from typing import Any

from grafana.generator.panels import COUNT, SECONDS, SHARE, USD, VARIABLES, board, columns, lines, ranking, rows, tile
from grafana.generator.promql import (
    AGENT,
    CAUSE,
    DEPLOY,
    KIND,
    OUTCOME,
    PART,
    PROMPT,
    READ,
    REASON,
    RELEASE,
    SERVICE,
    THRASH,
    WASTE,
    growth,
    labels,
    series,
    total,
)
from otelctx.analysis.problems.verdict import MOST_UNJUDGED

RANGE, STEP = "$__range", "$__interval"
NO_MODEL = "The model and release filters do not apply."


def legend(*names: str) -> str:
    return " / ".join(f"{{{{{name}}}}}" for name in names)


def chosen(metric: str, *matchers: str) -> str:
    """The metric's series, under those of the dashboard's filters that apply to it."""
    filters = [f'{label}=~"${variable}"' for label, variable in VARIABLES.items() if label in labels(metric)]
    return series(metric, *filters, *matchers)


def amount(metric: str, window: str, *matchers: str, by: tuple[str, ...] = ()) -> str:
    return total(growth(chosen(metric, *matchers), window), *by)


def per_step(metric: str, *by: str, only: tuple[str, ...] = ()) -> dict[str, str]:
    return {legend(*by): amount(metric, STEP, *only, by=by)}


def hit_rate(window: str, *by: str) -> str:
    prompt = amount("otelctx.tokens", window, PROMPT, by=by)
    return f"({amount('otelctx.tokens', window, READ, by=by)} or 0 * {prompt}) / ({prompt} > 0)"


def possible_hit_rate(window: str, *by: str) -> str:
    prompt = amount("otelctx.tokens", window, PROMPT, by=by)
    reachable = amount("otelctx.ledger.tokens", window, f'{PART}=~"read|lost"', by=by)
    return f"({reachable} or 0 * {prompt}) / ({prompt} > 0)"


def quantile(share: float, metric: str, window: str, *matchers: str, by: tuple[str, ...] = ()) -> str:
    return f"histogram_quantile({share}, {amount(metric, window, *matchers, by=('le', *by))}) >= 0"


def latency(metric: str) -> dict[str, str]:
    return {
        f"{legend(OUTCOME)}, {name}": quantile(share, metric, STEP, f'{OUTCOME}=~"hit|miss"', by=(OUTCOME,))
        for name, share in (("median", 0.5), ("95th percentile", 0.95))
    }


def cache() -> list[Any]:
    spend, waste = amount("otelctx.cost_usd", RANGE), amount("otelctx.lost_usd", RANGE, WASTE)
    agent = (SERVICE, AGENT)
    tokens, release = amount("otelctx.ledger.tokens", RANGE), (SERVICE, RELEASE)
    unjudged = amount("otelctx.ledger.tokens", RANGE, f'{PART}="unjudged"')
    calls = amount("otelctx.calls", RANGE, by=release)
    return [
        tile("Hit rate", "The share of prompt tokens read from the cache.", hit_rate(RANGE), SHARE, width=6),
        tile("Possible hit rate", "Had no token been lost.", possible_hit_rate(RANGE), SHARE, width=6),
        tile(
            "Cost of the gap",
            "What lost tokens cost beyond reading them, small losses included.",
            amount("otelctx.ledger.lost_usd", RANGE),
            USD,
            bad_from=1,
            width=6,
        ),
        tile(
            "Unjudged",
            "Prompt tokens whose reads are not reported, or whose past was not seen.",
            f"({unjudged} or 0 * {tokens}) / ({tokens} > 0)",
            SHARE,
            bad_from=MOST_UNJUDGED,
            width=6,
        ),
        tile("Waste", "What cache breaks cost, apart from compactions and deploys.", waste, USD, bad_from=1),
        tile("Spend", "At list prices. Unpriced models are left out.", spend, USD),
        tile("Share wasted", "Waste over spend.", f"{waste} / ({spend} > 0)", SHARE, bad_from=0.1),
        tile(
            "Deploy cost",
            "One miss for each live conversation, when a release changes the prompt. It is not waste.",
            f"{amount('otelctx.lost_usd', RANGE, DEPLOY)} or 0 * {spend}",
            USD,
        ),
        tile("Breaks", "Calls that lost the cache unexpectedly.", amount("otelctx.breaks", RANGE, WASTE), COUNT),
        tile("Calls", "Every attempt, retries included.", amount("otelctx.calls", RANGE), COUNT),
        rows(
            "Costliest problems",
            "The place, the call site and the fix are in the otelctx.cache_break log events.",
            f"topk(20, {amount('otelctx.lost_usd', RANGE, WASTE, by=(*agent, CAUSE))} > 0)",
            {"Value": "Waste", SERVICE: "Service", AGENT: "Agent", CAUSE: "Cause"},
            USD,
        ),
        lines(
            "Real and possible hit rate",
            "Of prompt tokens.",
            {"real": hit_rate(STEP), "possible": possible_hit_rate(STEP)},
            SHARE,
        ),
        columns("Where prompt tokens went", "Tokens per bar.", per_step("otelctx.ledger.tokens", PART), COUNT),
        lines("Hit rate by release", "Of prompt tokens.", {legend(*release): hit_rate(STEP, *release)}, SHARE),
        ranking(
            "Cost per call by release",
            "`otelctx compare` says why two differ.",
            legend(*release),
            f"{amount('otelctx.cost_usd', RANGE, by=release)} / ({calls} > 0)",
            USD,
        ),
        columns("Waste by cause", "Dollars per bar.", per_step("otelctx.lost_usd", CAUSE, only=(WASTE,)), USD),
        lines("Hit rate by agent", "Of prompt tokens.", {legend(*agent): hit_rate(STEP, *agent)}, SHARE),
        ranking("Costliest agents", "By spend.", legend(*agent), amount("otelctx.cost_usd", RANGE, by=agent), USD),
        ranking(
            "Most wasteful agents",
            "By dollars lost to cache breaks.",
            legend(*agent),
            amount("otelctx.lost_usd", RANGE, WASTE, by=agent),
            USD,
        ),
        columns("Tokens by kind", "Tokens per bar.", per_step("otelctx.tokens", KIND), COUNT),
        columns(
            "Lost tokens by cause",
            "Tokens per bar. Counts unpriced models too.",
            per_step("otelctx.lost_tokens", CAUSE, only=(WASTE,)),
            COUNT,
        ),
        lines(
            "Time to first token",
            "Streamed calls, of every release.",
            latency("otelctx.call.time_to_first_token"),
            SECONDS,
        ),
        lines(
            "Call duration", "To the end of the response, in every release.", latency("otelctx.call.duration"), SECONDS
        ),
    ]


def context() -> list[Any]:
    agent = (SERVICE, AGENT)
    fill = "otelctx.context.fill"
    failed = f'{OUTCOME}="failed"'

    def count(expression: str) -> str:
        return f"{expression} or vector(0)"

    return [
        tile("Open alerts", NO_MODEL, count(total(chosen("otelctx.alerts.open"))), COUNT, bad_from=1),
        tile("Thrash episodes", NO_MODEL, count(amount("otelctx.alerts", RANGE, THRASH)), COUNT, bad_from=0.5),
        tile("Compactions", NO_MODEL, count(amount("otelctx.compactions", RANGE)), COUNT),
        tile("Failed compactions", NO_MODEL, count(amount("otelctx.compactions", RANGE, failed)), COUNT, bad_from=0.5),
        tile(
            "Compaction cost", "Summariser calls and rebuilt caches.", amount("otelctx.compaction.cost_usd", RANGE), USD
        ),
        tile("Context fill", "The 95th percentile of calls.", quantile(0.95, fill, RANGE), SHARE, bad_from=0.8),
        rows(
            "Alerts",
            "The conversation, the culprit and the fix are in the otelctx.alert log events.",
            f"ceil({amount('otelctx.alerts', RANGE, by=(*agent, KIND, REASON))} > 0)",
            {"Value": "Times fired", SERVICE: "Service", AGENT: "Agent", KIND: "Alert", REASON: "Reason"},
            COUNT,
        ),
        lines(
            "Context fill by agent",
            "The share of the window in use, at the 95th percentile of calls.",
            {legend(*agent): quantile(0.95, fill, STEP, by=agent)},
            SHARE,
        ),
        columns("Compactions by kind", NO_MODEL, per_step("otelctx.compactions", KIND, OUTCOME), COUNT),
        columns("Alerts fired", NO_MODEL, per_step("otelctx.alerts", KIND, REASON), COUNT),
        ranking(
            "Compaction cost by agent",
            NO_MODEL,
            legend(*agent),
            amount("otelctx.compaction.cost_usd", RANGE, by=agent),
            USD,
        ),
    ]


def health() -> list[Any]:
    def share(metric: str, *matchers: str) -> str:
        return f"({amount(metric, RANGE, *matchers)} or vector(0)) / ({amount('otelctx.calls', RANGE)} > 0)"

    processes = f"count(count by ({SERVICE}, instance) ({chosen('otelctx.faults')}))"
    unmeasured = share("otelctx.calls", f'{OUTCOME}="unmeasured"')
    only_service = "Only the service filter applies."
    return [
        tile("Processes reporting", only_service, processes, COUNT, width=6),
        tile("Calls missed", only_service, amount("otelctx.faults", RANGE), COUNT, bad_from=0.5, width=6),
        tile("Unmeasured calls", "The response gave no cache usage.", unmeasured, SHARE, bad_from=0.05, width=6),
        tile(
            "Unpriced calls",
            "Give their models a price in the `models` setting.",
            share("otelctx.unpriced_calls"),
            SHARE,
            bad_from=0.05,
            width=6,
        ),
        columns("Calls by outcome", "Calls per bar.", per_step("otelctx.calls", OUTCOME), COUNT),
        columns("Calls missed by kind", only_service, per_step("otelctx.faults", SERVICE, KIND), COUNT),
    ]


def dashboards() -> list[dict[str, Any]]:
    return [
        board("cache", "Prompt cache", cache()),
        board("context", "Context and alerts", context()),
        board("health", "Health", health()),
    ]
