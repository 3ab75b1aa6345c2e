"""The store as an output, and as the memory that lets analysis follow a conversation across processes."""

import time
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from sqlite3 import Connection

from msgspec import msgpack

from otelctx.records.events import Alert
from otelctx.records.findings import Result
from otelctx.records.sighting import Sighting
from otelctx.records.state import Branch, CallState
from otelctx.settings import Settings
from otelctx.storage import calls, entries, events, prompts, pruning
from otelctx.storage.database import Database, StoreError
from otelctx.storage.entries import Entry
from otelctx.storage.sql import AMONG, listed

# A name or a number that SQLite cannot hold must not take the rest of the batch with it.
_UNFIT = (UnicodeEncodeError, OverflowError)

_thread = msgpack.Decoder(Branch).decode


class Store:
    """`path` is the file, or None for memory. Nothing touches the disk until there is something to write.

    `bulk` is for a large import, whose writes never wait for the disk: someone must call `checkpoint` now and then.
    """

    def __init__(self, path: Path | None, *, bulk: bool = False) -> None:
        self.path = path
        self._database = Database(path, bulk)
        self._packer = prompts.Packer()
        self._counts: Counter[str] = Counter()
        self.sink = self.state = self.cursors = self

    def get(self, key: str) -> bytes | None:
        return self.progress(key)

    def write(self, results: Sequence[Result], progress: Mapping[str, bytes] | None = None) -> int:
        """Store results and an importer's progress, all or nothing, and count the new calls. Raises `StoreError`."""
        return self.save(self.prepare(results), progress or {})

    def prepare(self, results: Sequence[Result]) -> list[Entry]:
        """The first half of `write`. Entries take less memory than results, and can wait for one large write."""
        now, prepared = time.time(), []
        for result in results:
            try:
                prepared.append(entries.entry(result, self._packer, now))
            except _UNFIT:
                self.count("unstored")
        return prepared

    def save(self, prepared: Sequence[Entry], progress: Mapping[str, bytes]) -> int:
        """The second half of `write`."""
        if not prepared and not progress:
            return 0
        try:
            return self._save(prepared, progress)
        except _UNFIT:
            new = 0
            for entry in prepared:
                try:
                    new += self._save([entry], {})
                except _UNFIT:
                    self.count("unstored")
            return new + self._save([], progress)

    def create(self) -> None:
        """Make the file now, rather than in the first write."""
        self._database.write(lambda db: None)

    def busy(self) -> bool:
        """Whether another process is writing just now."""
        return self._database.busy()

    def checkpoint(self) -> None:
        """Move recent writes from SQLite's log into the file. This waits for the disk."""
        self._database.checkpoint()

    def count(self, what: str, n: int = 1) -> None:
        """Add to a health count. It is saved with the next write that succeeds."""
        if n:
            self._counts[what] += n

    def flush(self, timeout: float = 5.0) -> None:
        if self._counts:
            with suppress(StoreError):
                self._save([], {}, timeout)

    def close(self, timeout: float = 5.0) -> None:
        """Let go of the file. A store in memory can still be read."""
        self.flush(timeout)
        self._database.close()

    def recall(
        self, keys: Sequence[int], thread_ids: Sequence[str] = (), held: Container[str] = ()
    ) -> tuple[list[CallState], list[Branch]]:
        """The latest memo for each key, oldest first, with the threads of those memos and those named.

        Memos whose ids are `held` already are left out.
        """

        def find(db: Connection) -> tuple[list[CallState], list[Branch]]:
            rows = db.execute(
                "SELECT id, thread, memo FROM calls"
                f" WHERE seq IN (SELECT seq FROM memo_keys WHERE key {AMONG}) ORDER BY seq",
                listed(keys),
            ).fetchall()
            memos = [prompts.unpack(db, memo) for id, _, memo in rows if id not in held]
            wanted = {*thread_ids, *(thread for _, thread, _ in rows)}
            states = db.execute(f"SELECT state FROM threads WHERE id {AMONG}", listed(wanted)) if wanted else ()
            return memos, [_thread(state) for (state,) in states]

        nothing: tuple[list[CallState], list[Branch]] = [], []
        try:
            return self._database.look(find, nothing)
        except (StoreError, UnicodeEncodeError):
            return nothing  # analysis goes on without its past, and `write` reports the fault

    def open_alerts(self) -> list[Alert]:
        def find(db: Connection) -> list[Alert]:
            return [events.decode_alert(row[0]) for row in db.execute("SELECT record FROM alerts WHERE ended IS NULL")]

        try:
            return self._database.look(find, [])
        except StoreError:
            return []

    def known(self, call_ids: Iterable[str]) -> set[str]:
        wanted = list(call_ids)
        return self._database.look(lambda db: calls.stored(db, wanted), set())

    def sightings(self, call_ids: Sequence[str]) -> dict[str, Sighting]:
        return self._database.look(lambda db: calls.sightings(db, call_ids), {})

    def progress(self, key: str) -> bytes | None:
        row = self._database.look(
            lambda db: db.execute("SELECT state FROM progress WHERE key = ?", (_bytes(key),)).fetchone(), None
        )
        return bytes(row[0]) if row else None

    def reading(self) -> AbstractContextManager[Connection]:
        """One unchanging view, to pass to `otelctx.storage.queries`. Raises `StoreError`."""
        return self._database.reading()

    def prune(self, before: float) -> int:
        """Delete what is older than `before`, free its space, and say how many calls went."""
        return pruning.prune(self._database, before)

    def _save(self, prepared: Sequence[Entry], progress: Mapping[str, bytes], patience: float | None = None) -> int:
        now = time.time()

        def save(db: Connection) -> int:
            new = entries.add(db, prepared, now)
            for key, state in progress.items():
                db.execute("INSERT OR REPLACE INTO progress VALUES (?, ?)", (_bytes(key), state))
            for what, n in self._counts.items():
                db.execute(
                    "INSERT INTO health VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET n = n + ?3",
                    (now // 60 * 60, what, n),
                )
            return new

        new = self._database.write(save, patience)
        self._counts.clear()
        return new


def open_store(settings: Settings) -> Store:
    return Store(settings.db_path)


def _bytes(key: str) -> bytes:
    return key.encode(errors="surrogatepass")  # a key may be a path, which need not be valid text
