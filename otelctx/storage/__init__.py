"""One SQLite file that any number of processes write and read at once."""

from otelctx.storage.database import StoreError
from otelctx.storage.entries import Entry
from otelctx.storage.store import Store, open_store

__all__ = ["Entry", "Store", "StoreError", "open_store"]
