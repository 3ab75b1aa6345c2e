"""Bringing a blank or older file to the current format, within the caller's transaction."""

from sqlite3 import Connection

from msgspec.structs import replace

from otelctx.records.events import Alert
from otelctx.records.findings import Ledger
from otelctx.records.stored import LARGE_RESULT, LargeResult, StoredCall
from otelctx.storage import rows
from otelctx.storage.sqlite import findings, schema

_CALLS_AT_ONCE = 5000
# Format 1 resolved an alert after this many seconds without a call in its thread, or a break of its problem.
_THRASH_QUIET, _WASTE_QUIET = 1800, 3600


def upgrade(db: Connection, found: int) -> None:
    """`found` is the file's format, or 0 if it is blank."""
    if found == 1:
        _from_format_1(db)
    else:
        schema.create(db)


def _from_format_1(db: Connection) -> None:
    """Findings are written anew. Chunks, keys, branches, cursors and health counts stay as they are."""
    for (index,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'index' AND sql NOT NULL").fetchall():
        db.execute(f'DROP INDEX "{index}"')
    schema.run(
        db,
        """DROP VIEW facts;
        DROP TABLE folded;
        DROP TABLE periods;
        DROP TABLE conversations;
        ALTER TABLE calls RENAME TO old_calls;
        ALTER TABLE compactions RENAME TO old_compactions;
        ALTER TABLE alerts RENAME TO old_alerts;
        ALTER TABLE memo_keys RENAME TO state_keys;
        ALTER TABLE threads RENAME TO branches;
        ALTER TABLE progress RENAME TO cursors""",
    )
    schema.create(db)
    _copy_calls(db)
    _copy_events(db)
    schema.run(
        db,
        """INSERT INTO states SELECT seq, id, thread, memo FROM old_calls WHERE memo NOT NULL;
        DELETE FROM state_keys WHERE seq NOT IN (SELECT seq FROM states);
        DROP TABLE old_calls;
        DROP TABLE old_compactions;
        DROP TABLE old_alerts""",
    )


def _copy_calls(db: Connection) -> None:
    old = db.execute("SELECT seq, at, tool_result, record FROM old_calls ORDER BY seq")
    while batch := old.fetchmany(_CALLS_AT_ONCE):
        by_seq = {}
        for seq, at, size, record in batch:
            call = rows.decode_call(record)
            results = (LargeResult(call.tool_result, size),) if size >= LARGE_RESULT else ()
            try:
                by_seq[seq] = rows.call_row(replace(call, large_results=results, ledger=_ledger(call)), at)
            except (OverflowError, ValueError):  # format 1 accepted absurd figures; such a call stays, unmeasured
                by_seq[seq] = rows.call_row(replace(call, usage=None, cost_usd=None, cache_break=None), at)
        findings.add_calls(db, by_seq)


def _ledger(call: StoredCall) -> Ledger | None:
    """As much of a ledger as format 1's usage and break can give. The rest is unjudged."""
    usage, broke = call.usage, call.cache_break
    if not usage:
        return None
    if usage.read is None:
        return Ledger(unjudged=usage.prompt)
    read = min(usage.read, usage.prompt)
    again = min(broke.lost_tokens, usage.prompt - read) if broke else 0
    rest = usage.prompt - read - again
    # A call that extends its parent's prompt is new from where that prompt ended.
    old = call.reusable_tokens if call.link == "continues" and call.reusable_tokens else usage.prompt
    new = max(0, min(rest, usage.prompt - old))
    if broke and not broke.expected:
        return Ledger(read=read, new=new, lost=again, unjudged=rest - new, lost_usd=broke.lost_usd)
    return Ledger(read=read, new=new, deliberate=again, unjudged=rest - new)


def _copy_events(db: Connection) -> None:
    for at, model, record in db.execute("SELECT at, model, record FROM old_compactions ORDER BY rowid"):
        findings.add_compaction(db, rows.decode_compaction(record), _labels(model), at)
    for at, ended, model, record in db.execute("SELECT at, ended, model, record FROM old_alerts ORDER BY rowid"):
        alert = rows.decode_alert(record)
        if ended is None:
            alert = replace(alert, expires=_expiry(db, alert, at))
        findings.add_alert(db, alert, _labels(model), at if ended is None else ended)


def _expiry(db: Connection, alert: Alert, started: float) -> float:
    if alert.problem:
        last = db.execute("SELECT max(at) FROM calls WHERE breaks = 1 AND problem = ?", (alert.problem,))
    else:
        sql = "SELECT max(at) FROM calls WHERE conversation = ? AND thread = ?"
        last = db.execute(sql, (alert.conversation, alert.thread))
    return max(started, float(last.fetchone()[0] or 0)) + (_WASTE_QUIET if alert.problem else _THRASH_QUIET)


def _labels(model: str | None) -> rows.Labels:
    return rows.Labels(agent="", model=model or "", service="", host="", release="")
