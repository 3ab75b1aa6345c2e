"""Deleting what is old. Each statement can be repeated, so a prune that is cut short can be run again.

No deletion holds a subquery. ClickHouse would run it later, in the background and on each replica, and one that fails
there blocks every later deletion from its table.
"""

import time

from clickhouse_connect.driver import Client

IDS_AT_ONCE = 5000  # a replicated deletion's text must fit in ClickHouse Keeper's 1 MB

_OLD = {
    "calls_v3": "at < %(before)s",
    "states_v3": "at < %(before)s",
    "chunks_v3": "at < least(%(before)s, %(now)s)",  # writers do not send today's chunks twice
    "health_v3": "at < %(before)s",
    "hosts_v3": "at < %(before)s",
    "compactions_v3": "at < %(before)s",
    "alerts_v3": "ends < %(before)s",
}
# The ids of old events with a row that `_OLD` misses. An earlier version that was left would take its place.
# An alert on calls that have no time of their own never expires. It goes with the last of its conversation.
_MISSED = {
    "compactions_v3": """SELECT id FROM compactions_v3 WHERE at >= %(before)s
        AND id IN (SELECT id FROM compactions WHERE at < %(before)s)""",
    "alerts_v3": """SELECT id FROM alerts_v3 WHERE ends >= %(before)s AND id IN (
        SELECT id FROM alerts WHERE ends < %(before)s OR (
            resolved = 0 AND at < %(before)s AND conversation != '' AND conversation NOT IN (
                SELECT conversation FROM conversations
                WHERE last >= %(before)s AND conversation IN (SELECT conversation FROM alerts)
            )
        )
    )""",
}


def prune(client: Client, before: float, *, wait: bool = True) -> int:
    """Delete everything from before that time, and say how many calls went. `wait` is for every replica to finish."""
    times, settings = {"before": before, "now": time.time()}, {"mutations_sync": 2 if wait else 0}
    old = calls_before(client, before)
    for table, query in _MISSED.items():
        ids = sorted({id for (id,) in client.query(query, times).result_rows})
        for start in range(0, len(ids), IDS_AT_ONCE):
            some = {"ids": ids[start : start + IDS_AT_ONCE]}
            client.command(f"ALTER TABLE {table} DELETE WHERE id IN %(ids)s", some, settings=settings)
    for table, condition in _OLD.items():
        client.command(f"ALTER TABLE {table} DELETE WHERE {condition}", times, settings=settings)
    return old


def calls_before(client: Client, time: float) -> int:
    return int(client.query("SELECT sum(calls) FROM calls_v3 WHERE at < %(time)s", {"time": time}).result_rows[0][0])
