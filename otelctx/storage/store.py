"""A store's parts, and the one place that decides which store the settings mean."""

import re
from contextlib import AbstractContextManager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from otelctx.settings import Settings
from otelctx.storage.errors import StoreError
from otelctx.storage.sqlite import pruning
from otelctx.storage.sqlite.database import Database
from otelctx.storage.sqlite.retention import DAY
from otelctx.storage.sqlite.sink import SqliteSink
from otelctx.storage.sqlite.state import SqliteCursors, SqliteState

if TYPE_CHECKING:
    from otelctx.storage.queries import Snapshot


class Store:
    """`path` is a SQLite file, or None for memory. Nothing touches the disk until there is something to write."""

    def __init__(
        self, path: Path | None, database: Database | None = None, retention_seconds: float | None = None
    ) -> None:
        self.path = path
        self.name = path and str(path)  # for messages
        self._database = database or Database(path)
        self.sink = SqliteSink(self._database, retention_seconds)
        self.state = SqliteState(self._database)
        self.cursors = SqliteCursors(self._database)

    def reading(self) -> "AbstractContextManager[Snapshot]":
        """One unchanging view, to pass to `otelctx.storage.queries`. Raises `StoreError`."""
        from otelctx.storage.sqlite.snapshot import snapshot  # SQLAlchemy stays out of the observed application

        return snapshot(self._database)

    def stamp(self) -> object:
        """A value that changes with every write, and is cheap to poll."""
        return self._database.stamp()

    def size(self) -> int:
        """Bytes on disk, or 0 if nothing has been written."""
        return self._database.size()

    def prune(self, before: float) -> int:
        """Delete what is older than `before`, free its space, and say how many calls went."""
        return pruning.prune(self._database, before)

    def close(self) -> None:
        """Save what is pending and let go of the file. A store in memory can still be read."""
        self.sink.close()


def open_store(settings: Settings, *, connect: bool = True) -> Store:
    """A SQLite file, or the engine whose folder a URL's scheme names. Raises `StoreError`.

    An observed application passes `connect=False`. It then loads no database client, and writes only to a local file.
    """
    retention = settings.retention_days and settings.retention_days * DAY
    if not (url := re.match(r"(.*?)://", settings.db or "")):
        return Store(settings.db_path, Database(settings.db_path, settings), retention)
    scheme = url[1].strip().lower()
    engine = f"otelctx.storage.{scheme}"
    if not (scheme.isalpha() and find_spec(engine) and (opener := getattr(import_module(engine), "open_url", None))):
        raise StoreError("OTELCTX_DB must be a file's path or a clickhouse:// URL.")  # it may hold a password
    store: Store = opener(url.string, connect, retention, settings)
    return store
