"""Results as OpenTelemetry spans, log events and metrics."""

from otelctx.outputs.telemetry.output import Telemetry

__all__ = ["Telemetry"]
