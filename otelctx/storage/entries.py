"""Results, encoded before the transaction that stores them, so that other writers do not wait for that."""

from collections.abc import Sequence
from sqlite3 import Connection

from msgspec import Struct, msgpack

from otelctx.records.events import Alert, Compaction
from otelctx.records.findings import Result
from otelctx.records.state import Branch
from otelctx.storage import calls, events
from otelctx.storage.prompts import Packer


class Entry(Struct, gc=False):
    row: calls.Row | None
    model: str | None
    at: float
    compactions: tuple[Compaction, ...]
    alerts: tuple[Alert, ...]
    thread: Branch | None


def entry(result: Result, packer: Packer, now: float) -> Entry:
    row, model, at = None, None, now
    if analysed := result.analysed:
        row = calls.row(analysed, result.state, packer, now)
        model, at = analysed.call.model, analysed.call.started or now
    return Entry(row, model, at, result.compactions, result.alerts, result.branch)


def add(db: Connection, entries: Sequence[Entry], now: float) -> int:
    """Says how many calls were new."""
    new = calls.add(db, [one.row for one in entries if one.row])
    for one in [one for one in entries if one.compactions or one.alerts]:
        for compaction in one.compactions:
            events.add_compaction(db, compaction, one.model, now)
        for alert in one.alerts:
            events.add_alert(db, alert, one.model, now)
    if latest := {one.thread.id: one for one in entries if one.thread}:
        db.executemany(
            "INSERT INTO threads VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET at = ?2, state = ?3",
            [(id, one.at, msgpack.encode(one.thread)) for id, one in latest.items()],
        )
    return new
