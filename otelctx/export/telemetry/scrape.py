"""A /metrics endpoint for Prometheus. Unlike the stock one, it leaves the global registry alone and frees its port."""

import os
from typing import Any

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from prometheus_client import CollectorRegistry, start_http_server

from otelctx.export.telemetry.signals import UnusableExporter


class ScrapeEndpoint(PrometheusMetricReader):
    def __init__(self) -> None:
        registry = CollectorRegistry()
        super().__init__(registry=registry)
        host = os.environ.get("OTEL_EXPORTER_PROMETHEUS_HOST") or "localhost"
        port = int(os.environ.get("OTEL_EXPORTER_PROMETHEUS_PORT") or 9464)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise UnusableExporter(f"cannot listen on OTEL_EXPORTER_PROMETHEUS_PORT ({error.strerror}).") from None

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        """Collecting now would queue a second copy of every series for the next scrape."""
        return True

    def shutdown(self, timeout_millis: float = 30_000, **kwargs: Any) -> None:
        self._server.shutdown()
        self._server.server_close()
