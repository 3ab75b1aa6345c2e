"""Where findings are kept, and what analysis and imports need in order to go on after a restart.

    store.py     a store's parts, and the choice of engine
    rows.py      findings as flat rows, for any engine
    prompts.py   prompts as shared chunks, for any engine
    disk.py      the room that writes leave free
    older.py     older formats' rows as today's, for any engine
    rekeying.py  their records, with each hash keyed
    spool.py     what a server has accepted and not yet stored
    queries/     every question that reports ask, in SQLAlchemy Core
    sqlite/      the SQLite engine: tables, inserts, roll-ups, pruning, upgrades, and the outbox for other engines
    clickhouse/  the ClickHouse engine

Importing this package loads all that writing needs. Only reading loads SQLAlchemy.
"""

from otelctx.storage.errors import StoreError
from otelctx.storage.store import Store, open_store

__all__ = ["Store", "StoreError", "open_store"]
