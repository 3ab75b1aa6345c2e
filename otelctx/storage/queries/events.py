"""Compactions and alerts."""

from sqlite3 import Connection

from msgspec import Struct

from otelctx.records.events import Alert, Compaction
from otelctx.storage.events import decode_alert, decode_compaction
from otelctx.storage.queries.scope import EVERYTHING, WHEN, Filter, ask

_WHO = "(:agent IS NULL OR agent = :agent) AND (:model IS NULL OR model IS NULL OR model = :model)"


class CompactionTotals(Struct, frozen=True):
    count: int
    failed: int
    cost_usd: float | None
    unpriced: int  # compactions that `cost_usd` leaves out


def compactions(db: Connection, scope: Filter = EVERYTHING, limit: int | None = 500) -> list[Compaction]:
    """Latest first."""
    sql = f"""SELECT record FROM compactions WHERE {WHEN} AND {_WHO}
        ORDER BY at DESC, rowid DESC LIMIT ifnull(:limit, -1)"""
    return [decode_compaction(record) for (record,) in ask(db, sql, scope, limit=limit)]


def compaction_totals(db: Connection, scope: Filter = EVERYTHING) -> CompactionTotals:
    sql = f"SELECT count(*), total(failed), sum(cost), count(cost) FROM compactions WHERE {WHEN} AND {_WHO}"
    ((count, failed, cost, priced),) = ask(db, sql, scope)
    return CompactionTotals(count, int(failed), cost if count else 0.0, count - priced)


def alerts(db: Connection, scope: Filter = EVERYTHING, limit: int | None = 200) -> list[Alert]:
    """Those that were firing at some time in scope: open ones first, then the latest."""
    sql = f"""SELECT record FROM alerts WHERE at < :until AND (ended IS NULL OR ended >= :since) AND {_WHO}
        ORDER BY ended IS NULL DESC, at DESC, rowid DESC LIMIT ifnull(:limit, -1)"""
    return [decode_alert(record) for (record,) in ask(db, sql, scope, limit=limit)]
