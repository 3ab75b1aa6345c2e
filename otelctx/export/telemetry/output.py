"""The output: sends each result through whichever providers there are."""

import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from otelctx.export.telemetry import events
from otelctx.export.telemetry.attributes import ERROR_TYPE, HOST, SERVICE, TAG, Attributes, clean
from otelctx.export.telemetry.metrics import Metrics
from otelctx.export.telemetry.signals import Signal, loaded_api, wait
from otelctx.records.call import Call
from otelctx.records.events import Compaction
from otelctx.records.findings import Analysed, Result

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.logs import Logger, LoggerProvider
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Tracer, TracerProvider

SCOPE = "otelctx"
COLLECTOR_TIMEOUT = 3.0  # seconds that a flush or an exit waits for a collector
SETTLE_SECONDS = 300  # how long a compaction waits for the call that completes its figures
MAX_RECENT = 2000  # span links and compaction ids kept, so that memory stays bounded


class CallLink(NamedTuple):
    """What an event takes from the call that it is about."""

    context: "Context | None"
    tags: Attributes


class Unsettled(NamedTuple):
    compaction: Compaction
    link: CallLink | None
    due: float


class Telemetry:
    def __init__(
        self,
        tracer_provider: "TracerProvider | None" = None,
        meter_provider: "MeterProvider | None" = None,
        logger_provider: "LoggerProvider | None" = None,
        *,
        on_server: bool = False,
        metric_tags: Sequence[str] = (),
    ) -> None:
        self._on_server, self._metric_tags = on_server, metric_tags
        self._traces: Signal[Tracer] = Signal("traces", tracer_provider, lambda it: it.get_tracer(SCOPE))
        self._metrics = Signal("metrics", meter_provider, lambda it: Metrics.of(it.get_meter(SCOPE)))
        self._logs: Signal[Logger] = Signal("logs", logger_provider, lambda it: it.get_logger(SCOPE))
        self._signals: tuple[Signal[Any], ...] = (self._traces, self._metrics, self._logs)
        self._links: OrderedDict[str | None, CallLink] = OrderedDict()  # each thread's latest span
        self._unsettled: dict[str, Unsettled] = {}
        self._reported: OrderedDict[str, None] = OrderedDict()  # compaction ids

    def resource(self) -> Any:
        return self._traces.resource() or self._logs.resource()

    def write(self, results: Sequence[Result]) -> None:
        if results and any([signal.refresh() for signal in self._signals]):  # noqa: C419 (each must refresh)
            for result in results:
                self._result(result)
        self._report_unsettled(time.monotonic())

    def count(self, what: str, n: int = 1) -> None:
        if metrics := self._metrics.refresh():
            metrics.fault(what, n)

    def flush(self, timeout: float) -> None:
        self._report_unsettled(float("inf"))
        wait([signal.start_flushing() for signal in self._signals], min(timeout, COLLECTOR_TIMEOUT))

    def close(self, timeout: float) -> None:
        self._report_unsettled(float("inf"))
        if metrics := self._metrics.recorder:
            metrics.close()
        wait([signal.start_closing() for signal in self._signals], min(timeout, COLLECTOR_TIMEOUT))

    def _result(self, result: Result) -> None:
        link = self._call(result.analysed) if result.analysed else None
        for compaction in result.compactions:
            if not self._first_seen_elsewhere(compaction, result.analysed):
                self._compaction(compaction, link or self._links.get(compaction.thread))
        for alert in result.alerts:
            if metrics := self._metrics.recorder:
                metrics.alert(alert)
            # A problem's alert adds up many calls, whatever their tags.
            about = self._links.get(alert.thread) or link
            self._emit(events.of_alert(alert), about._replace(tags={}) if about and alert.problem else about)

    def _call(self, analysed: Analysed) -> CallLink | None:
        origin = analysed.call.origin
        names = {SERVICE: origin.service, HOST: origin.host} if self._on_server else {}
        sender = {attribute: clean(name) for attribute, name in names.items() if name}
        if metrics := self._metrics.recorder:
            metrics.call(analysed, sender.get(SERVICE, ""), self._metric_tags)
        if not (self._traces.recorder or self._logs.recorder):
            return None
        attributes = events.span_attributes(analysed) | sender
        tags = {TAG + key: value for key, value in origin.tags.items()}
        link = CallLink(self._span(analysed.call, attributes | tags), tags)
        _remember(self._links, analysed.thread, link)
        for event in events.of_call(analysed, attributes):
            self._emit(event, link)
        return link

    def _span(self, call: Call, attributes: Attributes) -> "Context":
        """Record the call's span. Returns a context that links to it, or with traces off, to the caller's."""
        from opentelemetry import context, trace

        def linking(ids: trace.SpanContext) -> context.Context:
            return trace.set_span_in_context(trace.NonRecordingSpan(ids), context.Context())

        trace_id, span_id, flags = call.origin.span or (0, 0, 0)
        parent = linking(trace.SpanContext(trace_id, span_id, False, trace.TraceFlags(flags)))
        if not (tracer := self._traces.recorder):
            return parent
        started = _nanoseconds(call.started)
        span = tracer.start_span(events.SPAN, parent, attributes=attributes, start_time=started)
        if ERROR_TYPE in attributes:
            span.set_status(trace.StatusCode.ERROR)
        span.end(started and started + int((call.duration or 0) * 1e9))
        return linking(span.get_span_context())

    def _first_seen_elsewhere(self, compaction: Compaction, analysed: Analysed | None) -> bool:
        """This call settles a compaction that another process found, and so has reported or will."""
        started = analysed.call.started if analysed else None
        return bool(started and compaction.time and compaction.time < started) and compaction.id not in self._unsettled

    def _compaction(self, compaction: Compaction, link: CallLink | None) -> None:
        if compaction.id in self._reported:
            return
        if compaction.settled:
            self._unsettled.pop(compaction.id, None)
            self._report(compaction, link)
        else:
            self._unsettled[compaction.id] = Unsettled(compaction, link, time.monotonic() + SETTLE_SECONDS)

    def _report_unsettled(self, now: float) -> None:
        for compaction, link, due in list(self._unsettled.values()):
            if due > now:
                break
            del self._unsettled[compaction.id]
            self._report(compaction, link)

    def _report(self, compaction: Compaction, link: CallLink | None) -> None:
        _remember(self._reported, compaction.id, None)
        if metrics := self._metrics.recorder:
            metrics.compaction(compaction)
        self._emit(events.of_compaction(compaction), link)

    def _emit(self, event: events.Event, link: CallLink | None) -> None:
        if logger := self._logs.recorder:
            severity = loaded_api("logs").SeverityNumber["WARN" if event.warns else "INFO"]
            logger.emit(
                event_name=event.name,
                timestamp=_nanoseconds(event.time) or time.time_ns(),
                context=link.context if link else None,
                severity_number=severity,
                severity_text=severity.name,
                body=clean(event.body),
                attributes=event.attributes | (link.tags if link else {}),
            )


def _nanoseconds(seconds: float | None) -> int | None:
    return None if seconds is None else int(seconds * 1e9)


def _remember(recent: OrderedDict[Any, Any], key: str, value: object) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > MAX_RECENT:
        recent.popitem(last=False)
