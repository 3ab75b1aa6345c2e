"""Providers of otelctx's own, for an application that has none. They never become the globals."""

import os
from importlib.metadata import entry_points
from typing import Any

from opentelemetry.sdk import resources
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricExporter, MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otelctx.outputs.telemetry.signals import application_provider


class Unusable(Exception):
    """An exporter cannot be set up. The message is safe to log."""


def provider(signal: str, exporters: list[str]) -> TracerProvider | MeterProvider | LoggerProvider:
    # otelctx shuts these down itself, after its last call and with a deadline.
    options: dict[str, Any] = {"resource": _resource(), "shutdown_on_exit": False}
    if signal == "metrics":
        return MeterProvider([_reader(name) for name in exporters], **options)
    if signal == "traces":
        traces = TracerProvider(**options)
        for name in exporters:
            traces.add_span_processor(BatchSpanProcessor(_exporter(signal, name)))
        return traces
    logs = LoggerProvider(**options)
    for name in exporters:
        logs.add_log_record_processor(BatchLogRecordProcessor(_exporter(signal, name)))
    return logs


def _resource() -> resources.Resource:
    # An application with traces alone still names the service that the other signals belong to.
    if isinstance(shared := getattr(application_provider("traces"), "resource", None), resources.Resource):
        return shared
    try:
        return resources.Resource.create()
    except RuntimeError:  # it needs a thread pool, and a short script may already be exiting
        unnamed = resources.Resource({resources.SERVICE_NAME: "unknown_service"})
        instance = resources.ServiceInstanceIdResourceDetector().detect()
        return unnamed.merge(instance).merge(resources.OTELResourceDetector().detect())


def _exporter(signal: str, name: str) -> Any:
    for entry_point in entry_points(group=f"opentelemetry_{signal}_exporter", name=name):
        return entry_point.load()()
    raise Unusable(f"OTEL_{signal.upper()}_EXPORTER names {name!r}, which is not installed.")


def _reader(name: str) -> MetricReader:
    if name == "prometheus":
        try:
            from otelctx.outputs.telemetry.scrape import ScrapeEndpoint

            return ScrapeEndpoint()
        except ImportError:
            raise Unusable("scraping needs `pip install 'otelctx[prometheus]'`.") from None
        except OSError as error:
            raise Unusable(f"cannot listen on OTEL_EXPORTER_PROMETHEUS_PORT ({error.strerror}).") from None
    exporter = _exporter("metrics", name)
    return exporter if isinstance(exporter, MetricReader) else _OwnProcessReader(exporter)


class _OwnProcessReader(PeriodicExportingMetricReader):
    """The SDK restarts a reader in a forked child, which would report its parent's totals as its own."""

    def __init__(self, exporter: MetricExporter) -> None:
        self._owner = os.getpid()
        super().__init__(exporter)

    def _receive_metrics(self, *args: Any, **kwargs: Any) -> None:
        if os.getpid() == self._owner:
            super()._receive_metrics(*args, **kwargs)
