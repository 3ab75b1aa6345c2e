"""Deleting what is old. Each statement can be repeated, so a prune that is cut short can be run again."""

import time

from clickhouse_connect.driver import Client

# Hosts, compactions and alerts go by key, so that no earlier version of one is left to take its place.
# An alert on calls that have no time of their own never expires. It goes with the last of its conversation.
_OLD = {
    "call_rows": "at < %(before)s",
    "state_rows": "at < %(before)s",
    "chunk_rows": "at < least(%(before)s, %(now)s)",  # writers do not send today's chunks twice
    "health_rows": "at < %(before)s",
    "host_rows": "(service, host, writer) IN (SELECT service, host, writer FROM hosts WHERE at < %(before)s)",
    "compaction_rows": "id IN (SELECT id FROM compactions WHERE at < %(before)s)",
    "alert_rows": """id IN (
        SELECT id FROM alerts WHERE ends < %(before)s OR (
            resolved = 0 AND at < %(before)s AND conversation != '' AND conversation NOT IN (
                SELECT conversation FROM conversations WHERE conversation IN (SELECT conversation FROM alerts)
            )
        )
    )""",
}
# Wait for every replica. A subquery gives each the same answer, since it reads only rows from the past.
_SETTINGS = {"mutations_sync": 2, "allow_nondeterministic_mutations": 1}


def prune(client: Client, before: float) -> int:
    """Delete everything from before that time, and say how many calls went."""
    times = {"before": before, "now": time.time()}
    (old,) = client.query("SELECT sum(calls) FROM call_rows WHERE at < %(before)s", times).result_rows[0]
    for table, condition in _OLD.items():
        client.command(f"ALTER TABLE {table} DELETE WHERE {condition}", times, settings=_SETTINGS)
    return int(old)
