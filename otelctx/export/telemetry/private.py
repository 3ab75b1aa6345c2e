"""Providers of otelctx's own, for an application that has none. They never become the globals."""

import os
from collections.abc import Sequence
from functools import reduce
from importlib.metadata import entry_points
from typing import Any

from opentelemetry.sdk import resources
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricExporter, MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


class Unusable(Exception):
    """An exporter cannot be set up. The message is safe to log."""


def provider(signal: str, exporters: list[str], resource: resources.Resource | None) -> Any:
    try:
        return _build(signal, exporters, resource)
    except RuntimeError:
        # A short script is exiting by now, and Python starts no more thread pools. The SDK wants one to detect the
        # resource, even just to import its logs module.
        pooled, resources.get_aggregated_resources = resources.get_aggregated_resources, _detect_in_turn
        try:
            return _build(signal, exporters, resource)
        finally:
            resources.get_aggregated_resources = pooled


def _detect_in_turn(
    detectors: Sequence[resources.ResourceDetector],
    initial_resource: resources.Resource | None = None,
    timeout: int = 5,
) -> resources.Resource:
    found = (detector.detect() for detector in detectors)
    return reduce(resources.Resource.merge, found, initial_resource or resources.Resource.get_empty())


def _build(signal: str, exporters: list[str], resource: resources.Resource | None) -> Any:
    from opentelemetry.sdk.logs import LoggerProvider
    from opentelemetry.sdk.logs.export import BatchLogRecordProcessor

    # otelctx shuts these down itself, after its last call and with a deadline.
    options: dict[str, Any] = {"resource": resource or resources.Resource.create(), "shutdown_on_exit": False}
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


def _exporter(signal: str, name: str) -> Any:
    for entry_point in entry_points(group=f"opentelemetry_{signal}_exporter", name=name):
        return entry_point.load()()
    raise Unusable(f"OTEL_{signal.upper()}_EXPORTER names {name!r}, which is not installed.")


def _reader(name: str) -> MetricReader:
    if name == "prometheus":
        try:
            from otelctx.export.telemetry.scrape import ScrapeEndpoint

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
