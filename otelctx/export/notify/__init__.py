"""Tells people: a warning for each new problem, and alerts to the log, a callback and a webhook."""

from otelctx.export.notify.output import Notifier

__all__ = ["Notifier"]
