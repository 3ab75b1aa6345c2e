"""One SQLite file that any number of processes write and read at once."""

from otelctx.outputs.store.database import StoreError
from otelctx.outputs.store.entries import Entry
from otelctx.outputs.store.store import Store

__all__ = ["Entry", "Store", "StoreError"]
