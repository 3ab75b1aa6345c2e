"""Bringing a blank or older file to the current format, within the caller's transaction.

The old tables are set aside, today's are created, and each old record is rewritten and inserted as a new one would be.
Nothing here names a column of today's, so it holds whatever is added to them.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from sqlite3 import Connection

from msgspec import msgpack
from msgspec.structs import replace

from otelctx.records.events import Alert
from otelctx.records.state import Branch, KeyUse
from otelctx.settings import Settings
from otelctx.storage import older, rows
from otelctx.storage.older import Row
from otelctx.storage.prompts import Packer
from otelctx.storage.rekeying import Rekeyer
from otelctx.storage.sqlite import findings, schema, state

# What format 1 called some tables.
_RENAMED = {"threads": "branches", "progress": "cursors"}
_WITHOUT_HASHES = ("health", "hosts", "ignores", "watched")
# Format 1 resolved an alert after this many seconds without a call in its thread, or a break of its problem.
_THRASH_QUIET, _WASTE_QUIET = 1800, 3600

_decode_branch = msgpack.Decoder(Branch).decode


def upgrade(db: Connection, found: int, settings: Settings) -> None:
    """`found` is the file's format, or 0 if it is blank."""
    if not found:
        schema.create(db)
        return
    (secure,) = db.execute("PRAGMA secure_delete").fetchone()
    db.execute("PRAGMA secure_delete = ON")
    old = _set_aside(db)
    schema.create(db)
    rekeyer = Rekeyer(
        settings, (rows.decode_call(row["record"]) for row in named_rows(db, "SELECT record FROM old_calls"))
    )
    _copy_calls(db, rekeyer, found)
    _copy_events(db, rekeyer, found)
    _copy_progress(db, rekeyer)
    for table in old.keys() & _WITHOUT_HASHES:
        copy_plain(db, table, named_rows(db, f"SELECT * FROM old_{table}"))
    if "outbox" in old:
        db.execute(old["outbox"])
        _copy_outbox(db)
    for table in old:
        _keep_sequence(db, table)
        db.execute(f"DROP TABLE old_{table}")
    _erase_free_pages(db)
    db.execute(f"PRAGMA secure_delete = {secure}")


def copy_plain(db: Connection, table: str, old: Iterable[Row]) -> None:
    """For rows that need no rewriting. A column that has been added since is empty, or 0."""
    types = db.execute("SELECT name, type FROM pragma_table_info(?)", (table,))
    empty = {name: "" if kind == "TEXT" else 0 for name, kind in types}
    values = ([row.get(name, value) for name, value in empty.items()] for row in old)
    db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(empty))})", values)


def copy_event(db: Connection, table: str, old: Row, rekeyer: Rekeyer) -> None:
    """A compaction or an alert."""
    labels = rows.Labels(*[old.get(name) or "" for name in rows.LABELS])
    labels = labels._replace(model=rekeyer.text(labels.model))
    if table == "compactions":
        findings.add_compaction(db, rekeyer.compaction(rows.decode_compaction(old["record"])), labels, old["at"])
    else:
        findings.add_alert(db, rekeyer.alert(rows.decode_alert(old["record"])), labels, old["at"])
    if "seq" in old:  # by which an outbox names it
        db.execute(f"UPDATE {table} SET seq = ? WHERE seq = last_insert_rowid()", (old["seq"],))


def _set_aside(db: Connection) -> dict[str, str]:
    """Put "old_" before each table's name, and give the SQL that made it. An outbox's `writer` stays."""
    ours = "sql NOT NULL AND name NOT IN ('sqlite_sequence', 'writer') AND name NOT LIKE 'sqlite_stat%'"
    tables = {}
    for kind, name, sql in db.execute(
        f"SELECT type, name, sql FROM sqlite_master WHERE {ours} ORDER BY type = 'table'"
    ).fetchall():
        if kind == "table":
            tables[new := _RENAMED.get(name, name)] = sql
            db.execute(f'ALTER TABLE "{name}" RENAME TO old_{new}')
        else:
            db.execute(f'DROP {kind} "{name}"')
    return tables


def named_rows(db: Connection, sql: str) -> Iterator[Row]:
    found = db.execute(sql)
    names = [column[0] for column in found.description]
    return (dict(zip(names, values, strict=True)) for values in found)


def _copy_calls(db: Connection, rekeyer: Rekeyer, found: int) -> None:
    source = "memo AS state FROM old_calls" if found == 1 else "state FROM old_calls LEFT JOIN old_states USING (seq)"
    old = named_rows(db, f"SELECT seq, at, tool_result, record, {source} ORDER BY seq")
    fetch, packer, uses = state.chunks(db, "old_chunks"), Packer(), {}
    while batch := list(islice(old, older.CALLS_AT_ONCE)):
        new, packed = {}, {}
        for row in batch:
            call, new[row["seq"]], kept = older.upgraded(row, row["state"], fetch, rekeyer, found)
            if kept:
                packed[row["seq"]] = state.filed_under(list(kept.keys), kept, packer)
            if call.shows("markers"):
                uses[KeyUse.mark(call.service or "")] = msgpack.encode(KeyUse(rekeyer.key_id, row["at"]))
        findings.add_calls(db, new)
        state.save(db, packed)
    state.save_cursors(db, uses)


def _copy_events(db: Connection, rekeyer: Rekeyer, found: int) -> None:
    for row in named_rows(db, "SELECT * FROM old_compactions ORDER BY rowid"):
        copy_event(db, "compactions", row, rekeyer)
    for row in named_rows(db, "SELECT * FROM old_alerts ORDER BY rowid"):
        if found == 1 and row["ended"] is None:
            alert = rows.decode_alert(row["record"])
            row = {**row, "record": rows.encode(replace(alert, expires=_expiry(db, alert, row["at"])))}
        copy_event(db, "alerts", {**row, "at": row.get("ended") or row["at"]}, rekeyer)


def _expiry(db: Connection, alert: Alert, started: float) -> float:
    if alert.problem:
        last = db.execute("SELECT max(at) FROM old_calls WHERE expected = 0 AND problem = ?", (alert.problem,))
    else:
        last = db.execute("SELECT max(at) FROM old_calls WHERE thread = ?", (alert.thread,))
    return max(started, float(last.fetchone()[0] or 0)) + (_WASTE_QUIET if alert.problem else _THRASH_QUIET)


def _copy_progress(db: Connection, rekeyer: Rekeyer) -> None:
    branches = (
        (row, rekeyer.branch(_decode_branch(row["state"]))) for row in named_rows(db, "SELECT * FROM old_branches")
    )
    copy_plain(db, "branches", ({**row, "id": it.id, "state": rows.encode(it)} for row, it in branches))
    cursors = named_rows(db, "SELECT * FROM old_cursors")
    copy_plain(db, "cursors", ({**row, "state": rekeyer.cursor(row["state"])} for row in cursors))


def _copy_outbox(db: Connection) -> None:
    """An entry holds copies of rows, so each gives way to the row that now has its key."""
    start = 0
    for entry in named_rows(db, "SELECT * FROM old_outbox ORDER BY version"):
        changes = msgpack.decode(entry["changes"])
        for table in changes.keys() - {"replaced"}:
            names, values = changes[table]
            key = [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?) WHERE pk", (table,))]
            sql = f"SELECT * FROM {table} WHERE ({', '.join(key)}) = ({', '.join('?' * len(key))})"
            found = [db.execute(sql, [row[names.index(name)] for name in key]) for row in values]
            changes[table] = [column[0] for column in found[0].description], [row for each in found for row in each]
        data = msgpack.encode(changes)
        copy_plain(db, "outbox", [{**entry, "start": start, "changes": data}])
        start += len(data)


def _keep_sequence(db: Connection, table: str) -> None:
    """No number is given out twice, even if its row has been deleted."""
    if db.execute("SELECT 1 FROM sqlite_sequence WHERE name = ?", (f"old_{table}",)).fetchone():
        db.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
        db.execute("UPDATE sqlite_sequence SET name = ? WHERE name = ?", (table, f"old_{table}"))


def _erase_free_pages(db: Connection) -> None:
    """Those that were free before the upgrade still hold what was deleted from them."""
    (free,) = db.execute("PRAGMA freelist_count").fetchone()
    for _ in range(free):
        db.execute("PRAGMA incremental_vacuum(1)")  # Python steps this pragma only once, which frees one page
    # A file that was restored from a dump cannot shrink in this way. Its pages are filled, and wiped as they are freed.
    if db.execute("PRAGMA freelist_count").fetchone()[0]:
        db.execute("CREATE TABLE filler (zeros)")
        while db.execute("PRAGMA freelist_count").fetchone()[0]:
            db.execute("INSERT INTO filler SELECT zeroblob(page_size) FROM pragma_page_size")
        db.execute("DROP TABLE filler")
