"""Sending calls to an otelctx server, which analyses them in place of this process."""

from otelctx.export.forwarding.output import Forwarder, Undelivered

__all__ = ["Forwarder", "Undelivered"]
