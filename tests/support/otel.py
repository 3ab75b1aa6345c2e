"""OpenTelemetry's logs modules, whose names began with an underscore before 1.46."""

from importlib import import_module
from importlib.util import find_spec

_PREFIX = "" if find_spec("opentelemetry.logs") else "_"

logs = import_module(f"opentelemetry.{_PREFIX}logs")
logs_sdk = import_module(f"opentelemetry.sdk.{_PREFIX}logs")
logs_export = import_module(f"opentelemetry.sdk.{_PREFIX}logs.export")
MemoryExporter = getattr(logs_export, "InMemoryLogRecordExporter", None) or logs_export.InMemoryLogExporter
log_exporter = import_module(f"opentelemetry.exporter.otlp.proto.http.{_PREFIX}log_exporter")
