"""Tells people: a warning for each new problem, and alerts to the log, a callback and a webhook."""

from otelctx.export.notify.output import CallbackOnly, Notifier

__all__ = ["CallbackOnly", "Notifier"]
