"""Storing one batch from the outbox, so that storing it again changes nothing.

A batch is sent again whenever it is not known to have arrived. So each call is first looked up, and only what differs
is inserted. If an earlier insert is still on its way, the new one is identical to it, and ClickHouse keeps one of them.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from sqlite3 import Connection

from clickhouse_connect.driver import Client
from msgspec import DecodeError

from otelctx.analysis.revisions import revised_call
from otelctx.storage import prompts
from otelctx.storage.clickhouse.schema import REPLACING, columns, stored
from otelctx.storage.errors import StoreError
from otelctx.storage.rows import MEASURES, decode_call
from otelctx.storage.sqlite import state
from otelctx.storage.sqlite.outbox import Outbox, Row, Shipment

SEQ_BITS = 40  # of a `seq` are the writer's own. The rest are its number, so that no two writers share a `seq`.
NEARBY = 300  # seconds either side of a call in which another writer's account of it is looked for
DAY = 86400
REMEMBERED_CHUNKS = 200_000

_INSERTING: dict[str, int | str] = {
    "async_insert": 0,  # a batch is large already, and must be stored before it is answered
    "max_partitions_per_insert_block": 0,  # an import may span years
}


class Delivery:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._sent_chunks: set[tuple[int, float]] = set()

    def send(self, client: Client, batch: Shipment) -> None:
        writer = _writer_number(client, batch.writer)
        for rows in batch.rows.values():
            for row in rows:
                row["writer"] = writer
                if "seq" in row:
                    row["seq"] |= writer << SEQ_BITS
        calls = list(_changes(_stored_calls(client, batch), batch.rows["calls"]))
        # Prompts go first, so that a page never finds a call without its prompt.
        times = {call["seq"]: call["at"] for call in calls if call["calls"] > 0 and not call["unseen"]}
        states = [row | {"at": times[row["seq"]]} for row in batch.rows["states"] if row["seq"] in times]
        chunks = self._outbox.read(partial(self._unsent_chunks, states=states)) or []
        tables = batch.rows | {"states": states, "chunks": chunks, "calls": calls}
        for table in (*REPLACING, "calls"):
            insert(client, table, tables[table])
        if len(self._sent_chunks) > REMEMBERED_CHUNKS:
            self._sent_chunks.clear()
        self._sent_chunks.update((chunk["id"], chunk["at"]) for chunk in chunks)

    def _unsent_chunks(self, db: Connection, states: Sequence[Row]) -> list[Row]:
        """A chunk is sent again on each day that it is used, dated at that day's end. So it outlasts its calls."""
        fetch, now = state.chunks(db), time.time()
        until: dict[int, float] = {}
        for row in states:
            end = (max(row["at"], now) // DAY + 1) * DAY
            with suppress(DecodeError):  # the call was pruned while it waited
                until |= {name: max(end, until.get(name, 0)) for name in prompts.chunks_of(fetch, row["state"])}
        found = fetch([name for name, end in until.items() if (name, end) not in self._sent_chunks])
        return [{"id": name, "data": data, "at": until[name], "version": int(now)} for name, data in found.items()]


def insert(client: Client, table: str, rows: Sequence[Row], token: str = "") -> None:
    """Of two inserts with one token, or with no token and the same rows, ClickHouse keeps the first."""
    if rows:
        types, settings = columns(table), _INSERTING | ({"insert_deduplication_token": token} if token else {})
        values = [[row.get(name, 0) for name in types] for row in rows]
        client.insert(stored(table), values, list(types), column_type_names=list(types.values()), settings=settings)


def _writer_number(client: Client, name: str) -> int:
    """A new writer claims the next number. Of two claims with one token, ClickHouse keeps the first."""
    query = "SELECT maxIf(writer, name = %(name)s), max(writer) + 1 FROM writers"
    number, free = client.query(query, {"name": name}).result_rows[0]
    if not number:
        token = {"insert_deduplication_token": f"writer {free}"}
        client.insert("writers", [(free, name)], ["writer", "name"], settings=_INSERTING | token)
        if not (number := client.query(query, {"name": name}).result_rows[0][0]):
            raise StoreError("Another writer joined ClickHouse at the same moment.")
    return int(number)


def _stored_calls(client: Client, batch: Shipment) -> list[Row]:
    """The rows that stand for the batch's calls already. Naming their times spares reading every id."""
    if not batch.rows["calls"]:
        return []
    times = {row["at"] // NEARBY for row in (*batch.rows["calls"], *batch.rows["replaced"])}
    periods = [period + step for period in times for step in (-1, 0, 1)]
    query = f"SELECT * FROM calls WHERE floor(at / {NEARBY}) IN %(periods)s AND id IN %(ids)s ORDER BY version"
    wanted = {"periods": periods, "ids": [row["id"] for row in batch.rows["calls"]]}
    return list(client.query(query, wanted).named_results())


def _changes(old: Sequence[Row], new: Sequence[Row]) -> Iterator[Row]:
    """The rows to insert, so that one account of each call stands."""
    standing = _standing([*old, *new])
    for row in old:
        if standing[row["id"]] is not row:
            yield row | {name: -row[name] for name in MEASURES}
    yield from (row for row in new if standing[row["id"]] is row)


def _standing(accounts: Iterable[Row]) -> dict[str, Row]:
    standing: dict[str, Row] = {}
    for row in accounts:
        if (earlier := standing.setdefault(row["id"], row)) is not row:
            call, later = decode_call(earlier["record"]), decode_call(row["record"])
            # Rows stand whole, so a log's account must not displace a request for the sake of its label.
            if revised_call(call, later) is not call and (later.seen or not call.seen):
                standing[row["id"]] = row
    return standing
