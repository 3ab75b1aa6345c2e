"""A store's parts, and the one place that decides which store the settings mean."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from otelctx.settings import Settings
from otelctx.storage.sqlite import pruning
from otelctx.storage.sqlite.database import Database
from otelctx.storage.sqlite.sink import SqliteSink
from otelctx.storage.sqlite.state import SqliteCursors, SqliteState

if TYPE_CHECKING:
    from otelctx.storage.queries import Snapshot


class Store:
    """`path` is a SQLite file, or None for memory. Nothing touches the disk until there is something to write."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._database = Database(path)
        self.sink = SqliteSink(self._database)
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


def open_store(settings: Settings) -> Store:
    return Store(settings.db_path)
