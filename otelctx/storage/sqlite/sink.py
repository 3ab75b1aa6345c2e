"""The store as an output: it writes results, and with them the cursors of the files that they came from."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from sqlite3 import Connection

from msgspec import Struct

from otelctx.analysis.flatten import flatten
from otelctx.analysis.revisions import revised_call
from otelctx.records.exchange import HostReport
from otelctx.records.findings import Result
from otelctx.records.problems import Ignore
from otelctx.records.stored import StoredCall
from otelctx.storage import rows
from otelctx.storage.errors import DiskFull, StoreError
from otelctx.storage.prompts import Packer
from otelctx.storage.sqlite import findings, rollups, state
from otelctx.storage.sqlite.database import Database
from otelctx.storage.sqlite.lists import AMONG, listed
from otelctx.storage.sqlite.retention import Retention

CALL_BYTES = 3000  # that a call takes in the file, about
PRUNE_SECONDS = 0.25  # that a write spends on retention, since more calls wait behind it
PRUNE_AT_FLUSH_SECONDS = 2.0  # longer, or a short script would never finish a prune

# What a name or a number that SQLite cannot hold raises: a lone surrogate, a huge integer, or NaN dollars.
_UNFIT = (OverflowError, ValueError)


class _EncodedCall(Struct, gc=False):
    call: StoredCall
    row: tuple[object, ...]
    state: state.EncodedState | None


class SqliteSink:
    def __init__(self, database: Database, retention_seconds: float | None = None) -> None:
        self._database = database
        self._retention = Retention(database, retention_seconds) if retention_seconds else None
        self._packer = Packer()
        self._counts: Counter[str] = Counter()

    def write(self, results: Sequence[Result], cursors: Mapping[str, bytes] | None = None) -> int:
        """Store results and cursors, all or nothing, and count the new calls. Raises `StoreError`."""
        if not results and not cursors:
            return 0
        if self._retention:
            self._retention.advance(PRUNE_SECONDS)
        try:
            self._database.require_room(CALL_BYTES * len(results))
        except DiskFull:
            self._save_counts()  # they take next to no room, and say why calls are missing
            raise
        try:
            return self._commit(results, cursors or {})
        except _UNFIT:
            # One result that cannot be stored must not take the rest with it.
            new = 0
            for result in results:
                try:
                    new += self._commit([result], {})
                except _UNFIT:
                    self.count("unstored")
            return new + self._commit([], cursors or {})

    def ignore(self, ignore: Ignore) -> None:
        """Replace the one with the same `id`. To undo it, give one that has ended. Raises `StoreError`."""
        self._database.write(
            lambda db: db.execute("REPLACE INTO ignores VALUES (?, ?)", (ignore.id, rows.encode(ignore)))
        )

    def count(self, what: str, n: int = 1) -> None:
        """Add to a health count. It is saved with the next write that succeeds."""
        if n:
            self._counts[what] += n

    def flush(self, timeout: float = 5.0) -> None:
        """Save the health counts, and let go of the file until it is next needed."""
        if self._retention:
            self._retention.advance(min(timeout / 2, PRUNE_AT_FLUSH_SECONDS))
        self._save_counts(timeout)

    close = flush

    def _save_counts(self, patience: float | None = None) -> None:
        if self._counts:
            with suppress(StoreError):
                self._commit([], {}, patience)
        self._database.close()

    def _commit(self, results: Sequence[Result], cursors: Mapping[str, bytes], patience: float | None = None) -> int:
        now = time.time()
        # Encoding comes before the transaction, so that other writers do not wait for it.
        calls = [self._encoded(result, now) for result in results]

        def save(db: Connection) -> int:
            new = _add_calls(db, [call for call in calls if call])
            for result, encoded in zip(results, calls, strict=True):
                if result.compactions or result.revised or result.alerts or result.ongoing:
                    labels = rows.Labels.of(encoded.call) if encoded else rows.Labels("", "", result.service, "", "")
                    for compaction in (*result.compactions, *result.revised):
                        findings.add_compaction(db, compaction, labels, now)
                    for alert in (*result.alerts, *result.ongoing):
                        findings.add_alert(db, alert, labels, now)
            state.save_branches(db, results, now)
            state.save_lessons(db, results, now)
            state.save_cursors(db, cursors)
            _add_health(db, now, self._counts.items())
            for report in (result.report for result in results if result.report):
                _add_report(db, report)
            return new

        new = self._database.write(save, patience)
        self._counts.clear()
        return new

    def _encoded(self, result: Result, now: float) -> _EncodedCall | None:
        if not result.analysed:
            return None
        call = flatten(result.analysed, result.state)
        packed = state.encoded(result.state, result.analysed.call, self._packer) if result.state else None
        return _EncodedCall(call, rows.call_row(call, now), packed)


def _add_health(db: Connection, at: float, counts: Iterable[tuple[str, int]]) -> None:
    for what, n in counts:
        sql = "INSERT INTO health VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET n = n + excluded.n"
        db.execute(sql, (at // 60 * 60, what, n))


def _add_report(db: Connection, report: HostReport) -> None:
    service = report.origin.service or ""
    _add_health(db, report.time, [(f"{what} {service}", n) for what, n in report.skipped.items()])
    db.execute(
        "INSERT INTO hosts VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET at = max(at, excluded.at),"
        " skipped = skipped + excluded.skipped, key_id = coalesce(nullif(excluded.key_id, 0), key_id)",
        (service, report.origin.host or "", report.time, sum(report.skipped.values()), report.key_id),
    )


def _add_calls(db: Connection, calls: Sequence[_EncodedCall]) -> int:
    ids = listed(encoded.call.id for encoded in calls)
    known = {id for (id,) in db.execute(f"SELECT id FROM calls WHERE id {AMONG}", ids)}
    new: list[_EncodedCall] = []
    repeats: list[_EncodedCall] = []
    for encoded in calls:
        (repeats if encoded.call.id in known else new).append(encoded)
        known.add(encoded.call.id)
    if new:
        _append(db, new)
    for encoded in repeats:
        _revise(db, encoded)
    return len(new)


def _append(db: Connection, calls: Sequence[_EncodedCall]) -> None:
    by_seq = dict(enumerate(calls, findings.last_seq(db) + 1))
    findings.add_calls(db, {seq: encoded.row for seq, encoded in by_seq.items()})
    state.save(db, {seq: encoded.state for seq, encoded in by_seq.items() if encoded.state})


def _revise(db: Connection, new: _EncodedCall) -> None:
    seq, at, record = db.execute("SELECT seq, at, record FROM calls WHERE id = ?", (new.call.id,)).fetchone()
    old = rows.decode_call(record)
    if (call := revised_call(old, new.call)) is old:
        return
    rollups.delete_calls(db, [seq])
    if call is new.call:
        _append(db, [new])
        state.supersede(db, seq, findings.last_seq(db), old.service)
    else:
        findings.add_calls(db, {seq: rows.call_row(call, at)})
