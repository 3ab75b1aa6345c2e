"""Providers of otelctx's own, for an application that has none. They never become the globals."""

import netrc  # noqa: F401 (requests would import it on the exporter's thread)
import os
import uuid
from collections.abc import Callable, Sequence
from functools import cache, reduce
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

import wrapt
from opentelemetry.sdk import resources
from opentelemetry.sdk.resources import Resource, ResourceDetector

from otelctx.export.telemetry.signals import UnusableExporter

Exporters = Sequence[Callable[[], Any]]

# The logs SDK got its public name in 1.46.
_LOGS_SDK = "opentelemetry.sdk.logs" if find_spec("opentelemetry.sdk.logs") else "opentelemetry.sdk._logs"


def prepare(signal: str, exporter_names: Sequence[str]) -> Callable[[Resource | None], Any]:
    """Import all that a provider needs, and return a function that builds it without importing any more.

    The function takes the application's resource, if there is one.
    """
    try:
        return _prepare(signal, exporter_names)
    except RuntimeError:
        # Once the main thread is ending, Python starts no thread pool. The SDK detects a resource in one, even just to
        # import its logs module, and has no option to do without.
        pooled, resources.get_aggregated_resources = resources.get_aggregated_resources, _detect_in_turn
        try:
            return _prepare(signal, exporter_names)
        finally:
            resources.get_aggregated_resources = pooled


def _prepare(signal: str, exporter_names: Sequence[str]) -> Callable[[Resource | None], Any]:
    detected = Resource.create()
    exporters = [_exporter(signal, name) for name in exporter_names]
    module, build = _BUILDERS[signal]
    sdk, export = import_module(module), import_module(f"{module}.export")
    return lambda resource: build(sdk, export, exporters, _instance(os.getpid()).merge(resource or detected))


@cache
def _instance(_pid: int) -> Resource:
    """Older SDKs give a process no id, and a back end would take the totals of several processes for one series."""
    return Resource({"service.instance.id": str(uuid.uuid4())})


def _exporter(signal: str, name: str) -> Callable[[], Any]:
    if (signal, name) == ("metrics", "prometheus"):
        try:
            from otelctx.export.telemetry.scrape import ScrapeEndpoint
        except ImportError:
            raise UnusableExporter("scraping needs `pip install 'otelctx[prometheus]'`.") from None
        return ScrapeEndpoint  # it takes its port only when the provider is built
    found = entry_points(group=f"opentelemetry_{signal}_exporter", name=name)
    if not found:
        raise UnusableExporter(f"OTEL_{signal.upper()}_EXPORTER names {name!r}, which is not installed.")
    exporter = found[name].load()()  # some import their HTTP client as they are constructed
    return lambda: exporter


# otelctx shuts these providers down itself, after its last call and with a deadline.


def _tracer_provider(sdk: Any, export: Any, exporters: Exporters, resource: Resource) -> Any:
    provider = sdk.TracerProvider(resource=resource, shutdown_on_exit=False)
    for exporter in exporters:
        provider.add_span_processor(export.BatchSpanProcessor(exporter()))
    return provider


def _logger_provider(sdk: Any, export: Any, exporters: Exporters, resource: Resource) -> Any:
    provider = sdk.LoggerProvider(resource=resource, shutdown_on_exit=False)
    for exporter in exporters:
        provider.add_log_record_processor(export.BatchLogRecordProcessor(exporter()))
    return provider


def _meter_provider(sdk: Any, export: Any, exporters: Exporters, resource: Resource) -> Any:
    readers = [
        it if isinstance(it, export.MetricReader) else export.PeriodicExportingMetricReader(_OwnProcessOnly(it))
        for it in (exporter() for exporter in exporters)
    ]
    return sdk.MeterProvider(readers, resource=resource, shutdown_on_exit=False)


_BUILDERS: dict[str, tuple[str, Callable[..., Any]]] = {
    "traces": ("opentelemetry.sdk.trace", _tracer_provider),
    "metrics": ("opentelemetry.sdk.metrics", _meter_provider),
    "logs": (_LOGS_SDK, _logger_provider),
}


class _OwnProcessOnly(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """The SDK restarts a metric reader in a forked child, which would export its parent's totals as its own."""

    def __init__(self, exporter: object) -> None:
        super().__init__(exporter)
        self._self_owner = os.getpid()

    def export(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__.export(*args, **kwargs) if os.getpid() == self._self_owner else None


def _detect_in_turn(
    detectors: Sequence[ResourceDetector], initial_resource: Resource | None = None, timeout: int = 5
) -> Resource:
    found = (detector.detect() for detector in detectors)
    return reduce(Resource.merge, found, initial_resource or Resource.get_empty())
