"""Prometheus recording and alerting rules. Each alert has a section of its name in grafana/runbooks.md."""

from typing import Any

from grafana.generator.promql import (
    AGENT,
    CAUSE,
    KIND,
    MODEL,
    PROMPT,
    READ,
    REASON,
    SERVICE,
    THRASH,
    WASTE,
    growth,
    series,
    total,
)

WASTE_USD_PER_HOUR = 5
ENOUGH_TOKENS = 100_000  # in 15 minutes; with fewer, a hit rate means little

READS = "agent_model:otelctx_read_tokens:increase15m"
PROMPTS = "agent_model:otelctx_prompt_tokens:increase15m"
REUSABLE = "agent_model:otelctx_reusable_tokens:increase15m"
HIT_RATE = "agent_model:otelctx_hit_rate:15m"
USUAL_HIT_RATE = "agent_model:otelctx_hit_rate:6h"


def label(name: str) -> str:
    return f"{{{{ $labels.{name} }}}}"


WHO = f"Agent {label(AGENT)} of {label(SERVICE)}"


def recent(metric: str, *matchers: str) -> str:
    return total(growth(series(metric, *matchers), "15m"), SERVICE, AGENT, MODEL)


def alert(name: str, expression: str, wait: str, severity: str, summary: str, description: str) -> dict[str, Any]:
    return {
        "alert": name,
        "expr": expression,
        "for": wait,
        "labels": {"severity": severity},
        "annotations": {
            "summary": summary,
            "description": description,
            "runbook": f"grafana/runbooks.md#{name.lower()}",
        },
    }


def rules() -> dict[str, Any]:
    recorded = {
        PROMPTS: recent("otelctx.tokens", PROMPT),
        READS: f"{recent('otelctx.tokens', READ)} or 0 * {PROMPTS}",
        REUSABLE: recent("otelctx.reusable_tokens"),
        HIT_RATE: f"{READS} / ({PROMPTS} > {ENOUGH_TOKENS})",
        USUAL_HIT_RATE: f"sum_over_time({READS}[6h]) / (sum_over_time({PROMPTS}[6h]) > 0)",
    }
    # The counter catches an episode that began and ended between two scrapes.
    still_open = total(series("otelctx.alerts.open", THRASH), SERVICE, AGENT, REASON)
    just_fired = total(growth(series("otelctx.alerts", THRASH), "10m"), SERVICE, AGENT, REASON)
    wasted = total(growth(series("otelctx.lost_usd", WASTE), "15m"), SERVICE, AGENT, CAUSE)
    cold = f"{REUSABLE} > {ENOUGH_TOKENS} unless max_over_time({READS}[1h]) > 0"
    alerts = [
        alert(
            "OtelctxCompactionThrash",
            f"{still_open} > 0 or {just_fired} > 0",
            "0s",
            "critical",
            "An agent's context compaction is going round in circles.",
            f"{WHO} is thrashing ({label(REASON)}).",
        ),
        alert(
            "OtelctxWasteRate",
            f"4 * {wasted} > {WASTE_USD_PER_HOUR}",
            "20m",  # longer than the window, so that one dear break is not enough
            "warning",
            "Prompt cache breaks are wasting money.",
            f'{WHO} loses ${{{{ $value | printf "%.2f" }}}} an hour to {label(CAUSE)}.',
        ),
        alert(
            "OtelctxHitRateCollapsed",
            f"{HIT_RATE} < 0.5 * ({USUAL_HIT_RATE} > 0.5)",
            "10m",
            "warning",
            "A prompt cache hit rate has fallen by more than half.",
            f"{WHO} reads only {{{{ $value | humanizePercentage }}}} of its {label(MODEL)} prompts from the cache.",
        ),
        alert(
            "OtelctxCacheNeverWarms",
            cold,
            "20m",
            "warning",
            "An agent repeats its prompts and never reads the cache.",
            f"{WHO} sends {label(MODEL)} the same tokens again and again, and none has come from the cache.",
        ),
        alert(
            "OtelctxObservationsDropped",
            f"{total(growth(series('otelctx.faults'), '15m'), SERVICE, KIND)} > 0",
            "0s",
            "warning",
            "otelctx is missing calls. The agents are not affected.",
            f"In {label(SERVICE)}, otelctx missed calls in the last 15 minutes ({label(KIND)}).",
        ),
    ]
    recording = [{"record": name, "expr": expression} for name, expression in recorded.items()]
    return {"groups": [{"name": "otelctx", "rules": recording + alerts}]}
