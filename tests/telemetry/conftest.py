import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otelctx.export.telemetry import Telemetry
from otelctx.simulator import Simulator
from tests.support.otel import MemoryExporter, logs_export, logs_sdk


class Backend:
    """The real SDK, exporting to memory."""

    def __init__(self):
        self._spans, self._logs = InMemorySpanExporter(), MemoryExporter()
        self._reader = InMemoryMetricReader()
        traces, logs = TracerProvider(shutdown_on_exit=False), logs_sdk.LoggerProvider(shutdown_on_exit=False)
        traces.add_span_processor(SimpleSpanProcessor(self._spans))
        logs.add_log_record_processor(logs_export.SimpleLogRecordProcessor(self._logs))
        self.tracers, self.meters = traces, MeterProvider([self._reader], shutdown_on_exit=False)
        self.telemetry = Telemetry(traces, self.meters, logs)
        self.write = self.telemetry.write

    def spans(self):
        return self._spans.get_finished_spans()

    def events(self, name=None):
        records = [each.log_record for each in self._logs.get_finished_logs()]
        return [record for record in records if name in (None, record.event_name)]

    def metrics(self):
        [resource] = self._reader.get_metrics_data().resource_metrics
        return {metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics}

    def by(self, name, attribute):
        totals = {}
        for point in self.metrics()[name].data.data_points:
            key = point.attributes[attribute]
            totals[key] = totals.get(key, 0) + (point.value if hasattr(point, "value") else point.sum)
        return totals


@pytest.fixture
def backend():
    return Backend()


@pytest.fixture
def provider(monkeypatch):
    with Simulator() as simulator:
        for vendor, path in (("ANTHROPIC", ""), ("OPENAI", "/v1")):
            monkeypatch.setenv(f"{vendor}_BASE_URL", simulator.url + path)
            monkeypatch.setenv(f"{vendor}_API_KEY", "key-canary")
        yield simulator
