"""Every metric, and how results move it. docs/telemetry.md and grafana/ are checked against `METRICS`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

from otelctx.outputs.telemetry.attributes import Attributes, clean
from otelctx.outputs.telemetry.events import error_type
from otelctx.records.call import Usage
from otelctx.records.findings import Alert, Analysed, Compaction

if TYPE_CHECKING:
    from opentelemetry.metrics import Meter

AGENT, PROVIDER, MODEL = "otelctx.agent", "gen_ai.provider.name", "gen_ai.request.model"
KIND, OUTCOME, REASON = "otelctx.kind", "otelctx.outcome", "otelctx.reason"
CAUSE, EXPECTED = "otelctx.cause", "otelctx.expected"

FAULTS = ("dropped", "oversized", "unreadable", "failed", "unstored")

# Users choose agent and model names, perhaps a new one for every call. Past these limits a name becomes OTHER.
MOST_NAMES = 50
MOST_COMBINATIONS = 200
LONGEST_NAME = 128
OTHER = "_OTHER"


class Metric(NamedTuple):
    type: Literal["counter", "up-down counter", "histogram"]
    unit: str  # in braces, or Prometheus would add it to the name
    attributes: tuple[str, ...]
    description: str
    buckets: tuple[float, ...] = ()


WHO = (AGENT, PROVIDER, MODEL)
WHY = (*WHO, CAUSE, EXPECTED)
SECONDS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600)
SHARES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1)

METRICS = {
    "otelctx.calls": Metric("counter", "{call}", (*WHO, OUTCOME), "Model calls"),
    "otelctx.unpriced_calls": Metric("counter", "{call}", WHO, "Calls with usage but no known price"),
    "otelctx.tokens": Metric("counter", "{token}", (*WHO, KIND), "Tokens billed"),
    "otelctx.reusable_tokens": Metric("counter", "{token}", WHO, "Tokens that a warm cache could have served"),
    "otelctx.cost_usd": Metric("counter", "{USD}", WHO, "What the calls cost"),
    "otelctx.breaks": Metric("counter", "{break}", WHY, "Cache breaks"),
    "otelctx.lost_tokens": Metric("counter", "{token}", WHY, "Tokens paid for again"),
    "otelctx.lost_usd": Metric("counter", "{USD}", WHY, "What the breaks cost"),
    "otelctx.call.duration": Metric("histogram", "s", (*WHO, OUTCOME), "Request start to response end", SECONDS),
    "otelctx.call.time_to_first_token": Metric(
        "histogram", "s", (*WHO, OUTCOME), "Request start to a stream's first chunk", SECONDS
    ),
    "otelctx.context.fill": Metric("histogram", "{window}", WHO, "Share of the context window in use", SHARES),
    "otelctx.compactions": Metric("counter", "{compaction}", (AGENT, KIND, OUTCOME), "Compactions"),
    "otelctx.compaction.cost_usd": Metric("counter", "{USD}", (AGENT, KIND), "Summariser calls and rebuilt caches"),
    "otelctx.alerts": Metric("counter", "{alert}", (AGENT, KIND, REASON), "Alerts fired"),
    "otelctx.alerts.open": Metric("up-down counter", "{alert}", (AGENT, KIND, REASON), "Alerts not yet resolved"),
    "otelctx.faults": Metric("counter", "{call}", (KIND,), "Calls that otelctx could not analyse or store"),
}


def outcome(analysed: Analysed) -> str:
    usage = analysed.call.usage
    if error_type(analysed.call):
        return "error"
    if usage is None or usage.read is None:
        return "unmeasured"
    return "hit" if usage.read and not analysed.cache_break else "miss"


def tokens_by_kind(usage: Usage) -> dict[str, int | None]:
    if usage.read is None:
        return {"unmeasured": usage.prompt, "output": usage.output}
    uncached = usage.prompt - usage.read - (usage.write or 0)
    return {"cache_read": usage.read, "cache_write": usage.write, "uncached": uncached, "output": usage.output}


def _instrument(meter: "Meter", name: str, metric: Metric) -> Callable[[float, Attributes], None]:
    described = (name, metric.unit, metric.description)
    if metric.type == "histogram":
        return meter.create_histogram(*described, explicit_bucket_boundaries_advisory=metric.buckets).record
    if metric.type == "counter":
        return meter.create_counter(*described).add
    return meter.create_up_down_counter(*described).add


class Metrics:
    def __init__(self, meter: "Meter") -> None:
        self._record = {name: _instrument(meter, name, metric) for name, metric in METRICS.items()}
        self._names: dict[str, set[str]] = {attribute: set() for attribute in WHO}
        self._combinations: dict[tuple[str, ...], Attributes] = {}
        self._open: dict[str, Attributes] = {}
        for fault in FAULTS:
            self.fault(fault, 0)

    def call(self, analysed: Analysed) -> None:
        call, context = analysed.call, analysed.context
        who = self._who(call.origin.agent, call.provider, call.model)
        how = who | {OUTCOME: outcome(analysed)}
        self._put("otelctx.calls", 1, how)
        self._put("otelctx.call.duration", call.duration, how)
        self._put("otelctx.call.time_to_first_token", call.first_byte, how)
        if call.usage:
            for kind, tokens in tokens_by_kind(call.usage).items():
                self._put("otelctx.tokens", tokens, who | {KIND: kind})
            self._put("otelctx.cost_usd", call.cost_usd, who)
            self._put("otelctx.unpriced_calls", int(call.cost_usd is None), who)
            if call.usage.read is not None:
                self._put("otelctx.reusable_tokens", analysed.reusable_tokens, who)
        if context and context.lines:
            self._put("otelctx.context.fill", context.tokens / context.lines.window, who)
        if lost := analysed.cache_break:
            why = who | {CAUSE: lost.cause, EXPECTED: lost.expected}
            self._put("otelctx.breaks", 1, why)
            self._put("otelctx.lost_tokens", lost.lost_tokens + lost.earlier_tokens, why)
            self._put("otelctx.lost_usd", (lost.lost_usd or 0) + lost.earlier_usd, why)

    def compaction(self, compaction: Compaction) -> None:
        what = {AGENT: self._name(AGENT, compaction.agent), KIND: compaction.kind}
        self._put("otelctx.compactions", 1, what | {OUTCOME: "failed" if compaction.failed else "done"})
        self._put("otelctx.compaction.cost_usd", compaction.cost_usd, what)

    def alert(self, alert: Alert) -> None:
        if alert.state == "firing":
            what = {AGENT: self._name(AGENT, alert.agent), KIND: alert.kind, REASON: alert.reason}
            self._open[alert.id] = what
            self._put("otelctx.alerts", 1, what)
            self._put("otelctx.alerts.open", 1, what)
        elif alert.id in self._open:  # else another process raised it
            self._record["otelctx.alerts.open"](-1, self._open.pop(alert.id))

    def fault(self, kind: str, n: int) -> None:
        self._record["otelctx.faults"](n, {KIND: kind})

    def close(self) -> None:
        """Nothing will resolve the open alerts now, and the application's provider may go on exporting."""
        while self._open:
            self._record["otelctx.alerts.open"](-1, self._open.popitem()[1])

    def _put(self, name: str, value: float | None, attributes: Attributes) -> None:
        if value is not None and value > 0:
            self._record[name](value, attributes)

    def _name(self, attribute: str, name: str) -> str:
        known = self._names[attribute]
        name = clean(name[:LONGEST_NAME])
        if len(known) < MOST_NAMES:
            known.add(name)
        return name if name in known else OTHER

    def _who(self, *names: str) -> Attributes:
        if known := self._combinations.get(names):
            return known
        names = tuple(map(self._name, WHO, names))
        if len(self._combinations) < MOST_COMBINATIONS:
            self._combinations.setdefault(names, dict(zip(WHO, names, strict=True)))
        return self._combinations.get(names) or dict.fromkeys(WHO, OTHER)
