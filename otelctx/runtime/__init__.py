"""Wires the stages together inside a running application."""

from otelctx.runtime.switch import diverted

__all__ = ["diverted"]
