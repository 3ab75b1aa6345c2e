"""The one driver. Live calls, proxied calls and files all pass through `Ingest`."""

from otelctx.ingest.driver import Ingest, Item

__all__ = ["Ingest", "Item"]
