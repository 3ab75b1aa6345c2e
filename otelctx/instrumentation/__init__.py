"""Wires the stages together inside a running application."""

from otelctx.instrumentation.switch import diverted

__all__ = ["diverted"]
