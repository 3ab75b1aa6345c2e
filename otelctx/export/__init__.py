"""Findings on their way out: OpenTelemetry, the log, callbacks and webhooks."""
