"""The tables, and the views that `storage/queries/tables.py` expects. Columns are those of the SQLite tables.

`calls_v3` is only ever added to. A call that is replaced gets a second row with every measure negated, which cancels
the first. Roll-ups are projections, which ClickHouse writes and prunes together with their rows, so the two always
agree. In the other tables a row replaces any with the same key and a lower `version`.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from typing import NamedTuple

from otelctx.storage.rows import LABELS, MEASURES, ROLLED_UP, SPANS, TAG_SPAN
from otelctx.storage.sqlite import schema as sqlite_schema

FORMAT = 3  # as SQLite's. Release 0.2.0 wrote 1.
REMEMBERED_INSERTS = 1000  # ClickHouse ignores an insert that is the same as one of these


class Replacing(NamedTuple):
    key: str
    final: bool = True  # whether the view must hide a replaced row that ClickHouse has yet to merge away


REPLACING = {
    "compactions": Replacing("id"),
    "alerts": Replacing("id"),
    "health": Replacing("at, what, writer"),
    "ignores": Replacing("problem"),
    "hosts": Replacing("service, host, writer"),
    "states": Replacing("seq", final=False),
    "chunks": Replacing("id", final=False),
}

_TYPES = {"INTEGER": "Int64", "REAL": "Float64", "TEXT": "String", "BLOB": "String"}
_NAMES = (*LABELS, "route", "faults", "cause", "preceded_by")
_SPECIAL_TYPES = {"seq": "UInt64", "at": "Float64"} | dict.fromkeys(_NAMES, "LowCardinality(String)")
_TAG_MAP = "Map(LowCardinality(String), String)"
_ADDED = {"at": "Float64", "writer": "UInt32", "version": "Int64"}
_SERIES = f"series, {', '.join(LABELS)}"
_BY_PERIOD = ", ".join(ROLLED_UP)
_BY_CONVERSATION = f"conversation, {_SERIES}"
_SUMS = ", ".join(f"sum({name})" for name in MEASURES)
_NAMED_SUMS = ", ".join(f"sum(calls_v3.{name}) AS {name}" for name in MEASURES)

LIVE = "calls > 0 AND (seq, version) NOT IN (SELECT seq, version FROM calls_v3 WHERE calls < 0)"


def stored(table: str) -> str:
    """The table behind a view: "alerts_v3" for "alerts". The name keeps older writers out of it."""
    return f"{table}_v3"


@cache
def columns(table: str) -> dict[str, str]:
    """Each column's type."""
    with closing(sqlite3.connect(":memory:")) as db:
        sqlite_schema.create(db)
        found = db.execute('SELECT name, type, "notnull" OR pk FROM pragma_table_info(?)', (table,)).fetchall()
    return _ADDED | {
        name: _SPECIAL_TYPES.get(name) or (_TYPES[kind] if required else f"Nullable({_TYPES[kind]})")
        for name, kind, required in found
    }


def statements(replicated: bool, upgrading: bool) -> Iterator[str]:
    """Each can safely be repeated."""
    prefix, create = "Replicated" if replicated else "", "CREATE TABLE IF NOT EXISTS"
    once = f"{'' if replicated else 'non_'}replicated_deduplication_window = {REMEMBERED_INSERTS}"
    partitions = f"PARTITION BY {_period(SPANS[0])}"

    def table(name: str, extras: list[str], engine: str) -> Iterator[str]:
        typed = [f"`{column}` {kind}" for column, kind in columns(name).items()]
        yield f"{create} {stored(name)} ({', '.join(typed + extras)}) ENGINE = {prefix}{engine}"
        if upgrading:
            yield f"ALTER TABLE {stored(name)} {', '.join(f'ADD COLUMN IF NOT EXISTS {column}' for column in typed)}"

    def view(name: str, query: str) -> str:
        return f"CREATE OR REPLACE VIEW {name} AS {query}"

    yield f"{create} otelctx_format (format UInt32) ENGINE = {prefix}MergeTree ORDER BY format"
    yield f"{create} writers (writer UInt32, name String) ENGINE = {prefix}MergeTree ORDER BY writer SETTINGS {once}"

    # Pages fetch a few scattered rows, so granules are small. Most look-ups want the latest, so time is the order.
    small = "index_granularity = 512"
    extras = [f"tag_map {_TAG_MAP} MATERIALIZED JSONExtract(tags, 'Map(String, String)')", *_call_indexes()]
    yield from table("calls", extras, f"MergeTree {partitions} ORDER BY at SETTINGS {small}, {once}")
    yield view("calls", f"SELECT * FROM calls_v3 WHERE {LIVE}")
    for span in SPANS:
        select = f"SELECT toFloat64({_period(span, 'calls_v3.at')}) AS at, {_BY_PERIOD}, {_NAMED_SUMS} FROM calls_v3"
        yield view(f"periods_{span}", f"{select} GROUP BY at, {_BY_PERIOD} HAVING calls > 0")
    # A projection cannot have a row for each of a call's tags, so these read the calls.
    pairs = "ARRAY JOIN mapKeys(tag_map) AS tag, mapValues(tag_map) AS value"
    each = f"tag, value, {_BY_PERIOD}, {', '.join(MEASURES)} FROM calls_v3 {pairs} WHERE {LIVE}"
    yield view("call_tags", f"SELECT at, tags, {each}")
    yield view("tag_days", f"SELECT toFloat64({_period(TAG_SPAN, 'calls_v3.at')}) AS at, {each}")
    extremes = "min(at) AS first, max(at) AS last, max(calls_v3.prompt) AS peak"
    select = f"SELECT {_BY_CONVERSATION}, {extremes}, {_NAMED_SUMS} FROM calls_v3"
    yield view("conversations", f"{select} GROUP BY {_BY_CONVERSATION} HAVING calls > 0")

    for name, (key, final) in REPLACING.items():
        yield from table(name, [], f"ReplacingMergeTree(version) {partitions} ORDER BY ({key}) SETTINGS {small}")
        yield view(name, f"SELECT * FROM {stored(name)}{' FINAL' if final else ''}")


def _call_indexes() -> Iterator[str]:
    for column in ("id", "conversation"):
        yield f"INDEX by_{column} {column} TYPE bloom_filter(0.001) GRANULARITY 16"
    for column in ("variant", "series"):
        yield f"INDEX by_{column} {column} TYPE set(1000) GRANULARITY 64"
    for column in ("seq", "calls", "overdue"):
        yield f"INDEX by_{column} {column} TYPE minmax GRANULARITY 16"
    for span in SPANS:
        key = f"toFloat64({_period(span)}), {_BY_PERIOD}"
        yield f"PROJECTION periods_{span} (SELECT {key}, {_SUMS} GROUP BY {key})"
    extremes = "min(at), max(at), max(prompt)"
    yield f"PROJECTION conversations (SELECT {_BY_CONVERSATION}, {extremes}, {_SUMS} GROUP BY {_BY_CONVERSATION})"


def _period(span: int, at: str = "at") -> str:
    """A time is clamped, because one that ClickHouse could not convert would hold up the outbox for ever."""
    return f"intDiv(toInt64(least(greatest({at}, 0), 1e15)), {span}) * {span}"
