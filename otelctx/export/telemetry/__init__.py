"""Results as OpenTelemetry spans, log events and metrics."""

from otelctx.export.telemetry.output import Telemetry

__all__ = ["Telemetry"]
