"""Stage 3: calls in, findings out. No I/O, clock, threads or OpenTelemetry."""
