"""The store as an output, and as the memory that lets analysis follow a conversation across processes."""

import time
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from sqlite3 import Connection

from msgspec import msgpack

from otelctx.outputs.store import calls, events, prompts, pruning
from otelctx.outputs.store.database import Database, StoreError
from otelctx.outputs.store.sql import AMONG, listed
from otelctx.records.events import Alert
from otelctx.records.findings import Result
from otelctx.records.memory import Memo, Thread

_encode = msgpack.Encoder().encode
_thread = msgpack.Decoder(Thread).decode


class Store:
    """`path` is the file, or None for memory. Nothing touches the disk until there is something to write."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._database = Database(path)
        self._packer = prompts.Packer()
        self._counts: Counter[str] = Counter()

    def write(self, results: Sequence[Result], progress: Mapping[str, bytes] | None = None) -> int:
        """Store results and an importer's progress, all or nothing, and count the new calls. Raises `StoreError`."""
        if not results and not progress:
            return 0
        try:
            return self._write(results, progress or {})
        except (UnicodeEncodeError, OverflowError):
            # A name or a number that SQLite cannot hold must not take the rest of the batch with it.
            new = 0
            for result in results:
                try:
                    new += self._write([result], {})
                except (UnicodeEncodeError, OverflowError):
                    self.count("unstored")
            return new + self._write([], progress or {})

    def count(self, what: str, n: int = 1) -> None:
        """Add to a health count. It is saved with the next write that succeeds."""
        if n:
            self._counts[what] += n

    def flush(self, timeout: float = 5.0) -> None:
        if self._counts:
            with suppress(StoreError):
                self._write([], {}, timeout)

    def close(self, timeout: float = 5.0) -> None:
        """Let go of the file. A store in memory can still be read."""
        self.flush(timeout)
        self._database.close()

    def recall(
        self, keys: Sequence[int], thread_ids: Sequence[str] = (), held: Container[str] = ()
    ) -> tuple[list[Memo], list[Thread]]:
        """The latest memo for each key, oldest first, with the threads of those memos and those named.

        Memos whose ids are `held` already are left out.
        """

        def find(db: Connection) -> tuple[list[Memo], list[Thread]]:
            rows = db.execute(
                "SELECT id, thread, memo FROM calls"
                f" WHERE seq IN (SELECT seq FROM memo_keys WHERE key {AMONG}) ORDER BY seq",
                listed(keys),
            ).fetchall()
            memos = [prompts.unpack(db, memo) for id, _, memo in rows if id not in held]
            wanted = {*thread_ids, *(thread for _, thread, _ in rows)}
            states = db.execute(f"SELECT state FROM threads WHERE id {AMONG}", listed(wanted)) if wanted else ()
            return memos, [_thread(state) for (state,) in states]

        nothing: tuple[list[Memo], list[Thread]] = [], []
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
        wanted = listed(call_ids)
        return self._database.look(
            lambda db: {id for (id,) in db.execute(f"SELECT id FROM calls WHERE id {AMONG}", wanted)}, set()
        )

    def progress(self, key: str) -> bytes | None:
        row = self._database.look(
            lambda db: db.execute("SELECT state FROM progress WHERE key = ?", (_bytes(key),)).fetchone(), None
        )
        return bytes(row[0]) if row else None

    def reading(self) -> AbstractContextManager[Connection]:
        """One unchanging view, to pass to `otelctx.outputs.queries`. Raises `StoreError`."""
        return self._database.reading()

    def prune(self, before: float) -> int:
        """Delete what is older than `before`, free its space, and say how many calls went."""
        return pruning.prune(self._database, before)

    def _write(self, results: Sequence[Result], progress: Mapping[str, bytes], patience: float | None = None) -> int:
        now = time.time()
        rows = [calls.row(it.analysed, it.memo, self._packer, now) for it in results if it.analysed]

        def save(db: Connection) -> int:
            new = calls.add(db, rows)
            threads: dict[str, tuple[float, Thread]] = {}
            for result in results:
                call = result.analysed.call if result.analysed else None
                model = call.model if call else None
                for compaction in result.compactions:
                    events.add_compaction(db, compaction, model, now)
                for alert in result.alerts:
                    events.add_alert(db, alert, model, now)
                if result.thread:
                    threads[result.thread.id] = (call and call.started) or now, result.thread
            if threads:
                db.executemany(
                    "INSERT INTO threads VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET at = ?2, state = ?3",
                    [(id, at, _encode(thread)) for id, (at, thread) in threads.items()],
                )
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


def _bytes(key: str) -> bytes:
    return key.encode(errors="surrogatepass")  # a key may be a path, which need not be valid text
