"""Copying the tables of release 0.2.0, whose hashes were not keyed, into today's.

ClickHouse has no transactions, so every step can be repeated, and several processes may take it at once. The old tables
are renamed first: an older writer's next insert then fails, and its findings wait in its outbox until it is upgraded.
"""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby
from typing import Any

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import DatabaseError
from msgspec import DecodeError

from otelctx.settings import Settings
from otelctx.storage import older, prompts, rows
from otelctx.storage.clickhouse.delivery import DAY, insert
from otelctx.storage.older import Row
from otelctx.storage.rekeying import Rekeyer
from otelctx.storage.sqlite import schema as sqlite_schema
from otelctx.storage.sqlite.upgrade import copy_event, copy_plain, named_rows

# By what each holds. The calls come first, since once they are dropped, all has been copied.
_OLD = {
    "calls": "call_rows",
    "states": "state_rows",
    "chunks": "chunk_rows",
    "compactions": "compaction_rows",
    "alerts": "alert_rows",
    "health": "health_rows",
    "hosts": "host_rows",
    "ignores": "ignore_rows",
}
_NEXT_CALLS = """SELECT seq, at, writer, version, record FROM old_call_rows
    WHERE at >= %(at)s AND (at > %(at)s OR seq > %(seq)s)
    AND calls > 0 AND (seq, version) NOT IN (SELECT seq, version FROM old_call_rows WHERE calls < 0)
    ORDER BY at, seq LIMIT %(most)s"""


def set_aside(client: Client) -> None:
    for table in _OLD.values():
        client.command(f"RENAME TABLE IF EXISTS {table} TO old_{table}")


def copy(client: Client, settings: Settings) -> None:
    """Into today's tables, which exist by now. The old ones are then dropped, with their inactive parts."""
    try:
        rekeyer = Rekeyer(settings, (rows.decode_call(row["record"]) for batch in _calls(client) for row in batch))
        for batch in _calls(client):
            _copy_calls(client, batch, rekeyer)
        for table in list(_OLD)[3:]:
            _copy_rest(client, table, rekeyer)
    except DatabaseError:
        if client.query("EXISTS TABLE old_call_rows").result_rows[0][0]:  # else it has been done, here or elsewhere
            raise
    for table in _OLD.values():
        client.command(f"DROP TABLE IF EXISTS old_{table} SYNC", settings={"max_table_size_to_drop": 0})


def _select(client: Client, query: str, **values: Any) -> list[Row]:
    return list(client.query(query, values).named_results())


def _calls(client: Client) -> Iterator[list[Row]]:
    """The same batches for every process, oldest first."""
    last: Row = {"at": -1, "seq": 0}
    while batch := _select(client, _NEXT_CALLS, at=last["at"], seq=last["seq"], most=older.CALLS_AT_ONCE):
        yield batch
        last = batch[-1]


def _copy_calls(client: Client, batch: Sequence[Row], rekeyer: Rekeyer) -> None:
    first, last = batch[0], batch[-1]
    seqs = [row["seq"] for row in batch]
    query = "SELECT seq FROM calls WHERE at BETWEEN %(first)s AND %(last)s AND seq IN %(seqs)s"
    done = {row["seq"] for row in _select(client, query, first=first["at"], last=last["at"], seqs=seqs)}
    found = _select(client, "SELECT seq, state FROM old_state_rows WHERE seq IN %(seqs)s", seqs=seqs)
    packed = {row["seq"]: row["state"] for row in found if row["seq"] not in done}
    old_chunks, packer = _chunks(client, list(packed.values())), prompts.Packer()
    calls, states, chunks = [], [], dict[int, bytes]()
    for old in (row for row in batch if row["seq"] not in done):
        _, values, state = older.upgraded(old, packed.get(old["seq"]), lambda _: old_chunks, rekeyer, 2)
        calls.append({**old, **dict(zip(rows.CALL_COLUMNS, values, strict=True))})
        if state:
            data = rows.encode(packer.pack(state, chunks))
            states.append({**old, "id": state.id, "branch": state.branch, "state": data})
    # As in a delivery, a chunk is dated so that it outlasts its calls.
    dated = {"at": (last["at"] // DAY + 1) * DAY, "version": int(min(last["at"], time.time()))}
    insert(client, "chunks", [{"id": name, "data": data, **dated} for name, data in chunks.items()])
    insert(client, "states", states)
    # An insert into one partition arrives whole or not at all. Its token keeps a second process from repeating it.
    for period, some in groupby(calls, lambda row: row["at"] // rows.SPANS[0]):
        insert(client, "calls", list(some), token=f"upgrade {first['seq']} {period}")


def _chunks(client: Client, states: Sequence[bytes]) -> dict[int, bytes]:
    """All that the states need, with one query for each level of their trees."""
    found: dict[int, bytes] = {}
    wanted: set[int] = set()
    asked: set[int] = set()

    def fetch(names: list[int]) -> dict[int, bytes]:
        wanted.update(names)
        return found

    while True:
        for state in states:
            with suppress(DecodeError):
                wanted.update(prompts.chunks_of(fetch, state))
        if not (names := wanted - asked):
            return found
        asked |= names
        query = "SELECT DISTINCT id, data FROM old_chunk_rows WHERE id IN %(names)s"
        found |= {row["id"]: row["data"] for row in _select(client, query, names=list(names))}


def _copy_rest(client: Client, table: str, rekeyer: Rekeyer) -> None:
    """Each row passes through an empty SQLite store, which gives it today's columns."""
    query = f"SELECT * FROM old_{_OLD[table]} FINAL"
    with (
        closing(sqlite3.connect(":memory:")) as db,
        client.query_row_block_stream(query, column_formats={"record": "bytes"}) as blocks,
    ):
        sqlite_schema.create(db)
        for block in blocks:
            new = []
            for old in (dict(zip(blocks.source.column_names, values, strict=True)) for values in block):
                if table in ("compactions", "alerts"):
                    copy_event(db, table, old, rekeyer)
                else:
                    copy_plain(db, table, [old])
                new += [{**old, **row} for row in named_rows(db, f"DELETE FROM {table} RETURNING *")]
            insert(client, table, new)
