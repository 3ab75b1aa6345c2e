"""Every metric, and how results move it. The manual's table and grafana/ follow `METRICS`."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args
from weakref import WeakKeyDictionary

from otelctx.export.telemetry.attributes import SERVICE, TAG, Attributes, clean
from otelctx.export.telemetry.events import error_type
from otelctx.records.call import Usage
from otelctx.records.events import Alert, Compaction
from otelctx.records.exchange import Fault
from otelctx.records.findings import Analysed
from otelctx.records.tags import Tags

if TYPE_CHECKING:
    from opentelemetry.metrics import Histogram, Meter, Observation

# Of a metric's attributes, in the table's order. A tag is not in the table, and so comes with its attribute's name.
Values = tuple[str | bool | tuple[str, str], ...]

AGENT, PROVIDER, MODEL = "otelctx.agent", "gen_ai.provider.name", "gen_ai.request.model"
KIND, OUTCOME, REASON = "otelctx.kind", "otelctx.outcome", "otelctx.reason"
CAUSE, EXPECTED = "otelctx.cause", "otelctx.expected"
RELEASE, PART = "otelctx.release", "otelctx.part"


# Users choose agent and model names, perhaps a new one for every call. Past these limits a name becomes OTHER.
MAX_NAMES = 50
MAX_COMBINATIONS = 200
MAX_NAME_LENGTH = 128
OTHER = "_OTHER"
# A server outlives any number of releases, so a new one takes the place of one that has made no call for this long.
MAX_RELEASES = 20
RETIRED_AFTER = 3600  # seconds


class Metric(NamedTuple):
    type: Literal["counter", "up-down counter", "gauge", "histogram"]
    unit: str  # in braces, or Prometheus would add it to the name
    attributes: tuple[str, ...]
    description: str
    buckets: tuple[float, ...] = ()


WHO = (SERVICE, AGENT, PROVIDER, MODEL)
SENDER = (RELEASE, *WHO)  # not on histograms, whose series the SDK can never drop
WHY = (*SENDER, CAUSE, EXPECTED)
SECONDS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600)
SHARES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1)

METRICS = {
    "otelctx.calls": Metric("counter", "{call}", (*SENDER, OUTCOME), "Model calls"),
    "otelctx.unpriced_calls": Metric("counter", "{call}", SENDER, "Calls with usage but no known price"),
    "otelctx.tokens": Metric("counter", "{token}", (*SENDER, KIND), "Tokens billed"),
    "otelctx.ledger.tokens": Metric("counter", "{token}", (*SENDER, PART), "Prompt tokens, by where they went"),
    "otelctx.ledger.lost_usd": Metric("counter", "{USD}", SENDER, "What lost tokens cost beyond reading them"),
    "otelctx.reusable_tokens": Metric("counter", "{token}", SENDER, "Tokens that a warm cache could have served"),
    "otelctx.cost_usd": Metric("counter", "{USD}", SENDER, "What the calls cost"),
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
    "otelctx.start_time": Metric("gauge", "s", (), "When these counters began, since the epoch"),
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
    return {"cache_read": usage.read, "cache_write": usage.write, "uncached": usage.uncached, "output": usage.output}


class Metrics:
    """Counters are plain sums that the SDK reads when it exports: adding through the SDK costs far more."""

    def __init__(self, meter: "Meter") -> None:
        self._histograms: dict[str, Histogram] = {}
        self._sums: dict[str, defaultdict[Values, float]] = {}
        for name, (kind, unit, _, description, buckets) in METRICS.items():
            if kind == "histogram":
                histogram = meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=buckets)
                self._histograms[name] = histogram
            else:
                self._sums[name] = defaultdict(int)
                described = (name, [partial(self._observe, name)], unit, description)
                if kind == "counter":
                    meter.create_observable_counter(*described)
                elif kind == "gauge":
                    meter.create_observable_gauge(*described)
                else:
                    meter.create_observable_up_down_counter(*described)
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        self._combinations: set[Values] = set()
        self._tagged: set[Values] = set()
        self._releases: dict[str, float] = {}  # when each last made a call
        self._open: dict[str, Values] = {}
        self._sums["otelctx.faults"].update({(fault,): 0 for fault in get_args(Fault)})
        self._sums["otelctx.start_time"][()] = time.time()

    @staticmethod
    def of(meter: "Meter") -> "Metrics":
        """A meter keeps the first callbacks it is given, so a second `instrument()` must go on with the same sums."""
        if meter not in _by_meter:
            _by_meter[meter] = Metrics(meter)
        return _by_meter[meter]

    def call(self, analysed: Analysed, service: str, tag_keys: Sequence[str]) -> None:
        call, context = analysed.call, analysed.context
        who = self._who(service, call.origin.agent, call.provider, call.model)
        who = self._with_tags(who, {key: call.origin.tags[key] for key in tag_keys if key in call.origin.tags})
        how = (*who, outcome(analysed))
        sender = (self._release(call.origin.release or "", call.started or 0), *who)
        self._add("otelctx.calls", 1, (*sender, outcome(analysed)))
        self._record("otelctx.call.duration", call.duration, how)
        self._record("otelctx.call.time_to_first_token", call.first_byte, how)
        if call.usage:
            for kind, tokens in tokens_by_kind(call.usage).items():
                self._add("otelctx.tokens", tokens, (*sender, kind))
            self._add("otelctx.cost_usd", call.cost_usd, sender)
            self._add("otelctx.unpriced_calls", call.cost_usd is None, sender)
            if call.usage.read is not None:
                self._add("otelctx.reusable_tokens", analysed.reusable_tokens, sender)
        if ledger := analysed.ledger:
            for part, tokens in ledger.parts.items():
                self._add("otelctx.ledger.tokens", tokens, (*sender, part))
            self._add("otelctx.ledger.lost_usd", ledger.lost_usd, sender)
        if context and context.lines:
            self._record("otelctx.context.fill", context.tokens / context.lines.window, who)
        for lost in analysed.losses:
            why = (*sender, lost.cause, lost.expected)
            self._add("otelctx.breaks", lost.reported, why)
            self._add("otelctx.lost_tokens", lost.lost_tokens, why)
            self._add("otelctx.lost_usd", lost.lost_usd, why)

    def compaction(self, compaction: Compaction) -> None:
        what = (self._name(AGENT, compaction.agent), compaction.kind)
        self._add("otelctx.compactions", 1, (*what, "failed" if compaction.failed else "done"))
        self._add("otelctx.compaction.cost_usd", compaction.cost_usd, what)

    def alert(self, alert: Alert) -> None:
        if alert.state == "firing":
            what = (self._name(AGENT, alert.agent), alert.kind, alert.reason)
            self._add("otelctx.alerts", 1, what)
            if not alert.is_notice:
                self._open[alert.id] = what
                self._add("otelctx.alerts.open", 1, what)
        elif alert.id in self._open:  # else another process raised it
            self._resolve(alert.id)

    def fault(self, kind: str, n: int) -> None:
        self._add("otelctx.faults", n, (kind,))

    def close(self) -> None:
        """Nothing will resolve the open alerts now, and the application's provider may go on exporting."""
        for alert_id in list(self._open):
            self._resolve(alert_id)

    def _resolve(self, alert_id: str) -> None:
        self._sums["otelctx.alerts.open"][self._open.pop(alert_id)] -= 1

    def _add(self, name: str, amount: float | None, values: Values) -> None:
        if amount is not None and amount > 0:
            self._sums[name][values] += amount

    def _record(self, name: str, amount: float | None, values: Values) -> None:
        if amount is not None:
            self._histograms[name].record(amount, _attributes(name, values))

    def _observe(self, name: str, _options: object) -> "list[Observation]":
        from opentelemetry.metrics import Observation

        # The exporter's thread calls this, hence the copy.
        return [Observation(amount, _attributes(name, values)) for values, amount in self._sums[name].copy().items()]

    def _name(self, attribute: str, name: str) -> str:
        known = self._names[attribute]
        name = clean(name[:MAX_NAME_LENGTH])
        if len(known) < MAX_NAMES:
            known.add(name)
        return name if name in known else OTHER

    def _release(self, name: str, now: float) -> str:
        name, known = clean(name[:MAX_NAME_LENGTH]), self._releases
        if name not in known and len(known) >= MAX_RELEASES:
            oldest = min(known, key=known.__getitem__)
            if now - known[oldest] < RETIRED_AFTER:
                return OTHER
            del known[oldest]
            for metric, sums in self._sums.items():
                if RELEASE in METRICS[metric].attributes:
                    self._sums[metric] = defaultdict(int, {it: n for it, n in sums.items() if it[0] != oldest})
        known[name] = now
        return name

    def _who(self, *names: str) -> Values:
        if names not in self._combinations:
            names = tuple(map(self._name, WHO, names))
            if len(self._combinations) < MAX_COMBINATIONS:
                self._combinations.add(names)
        return names if names in self._combinations else (names[0] and OTHER, OTHER, OTHER, OTHER)

    def _with_tags(self, who: Values, tags: Tags) -> Values:
        """Past the bound it is the tags that give way, and never the agent or the model."""
        if not tags:
            return who
        values = (*who, *((TAG + key, self._name(TAG + key, value)) for key, value in tags.items()))
        if len(self._combinations) + len(self._tagged) < MAX_COMBINATIONS:
            self._tagged.add(values)
        return values if values in self._tagged else (*who, *((TAG + key, OTHER) for key in tags))


_by_meter: "WeakKeyDictionary[Meter, Metrics]" = WeakKeyDictionary()


def _attributes(name: str, values: Values) -> Attributes:
    tags = [it for it in values if isinstance(it, tuple)]
    pairs = zip(METRICS[name].attributes, [it for it in values if not isinstance(it, tuple)], strict=True)
    return {attribute: value for attribute, value in (*pairs, *tags) if value or attribute != SERVICE}
