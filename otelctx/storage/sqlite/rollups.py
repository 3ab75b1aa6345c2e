"""Totals by period, tag and conversation, which keep queries as quick on a million calls as on a few.

They change in the same transaction as the calls that they add up.
"""

from collections.abc import Iterable
from sqlite3 import Connection

from otelctx.storage.rows import LABELS, MEASURES, ROLLED_UP, SPANS, TAG_SPAN
from otelctx.storage.sqlite.lists import AMONG, listed

_LABELS = ", ".join(LABELS)
_SUMS = ", ".join(f"sum({name}) AS {name}" for name in MEASURES)
_SIGNED = ", ".join(f":sign * {name}" for name in MEASURES)
_ADD = ", ".join(f"{name} = {name} + excluded.{name}" for name in MEASURES)
_SPANS = " UNION ALL ".join(f"SELECT {span} AS span" for span in SPANS)
_CHOSEN = "WHERE seq IN (SELECT value FROM json_each(:seqs))"
_REST = ", ".join(ROLLED_UP[2:])
_PERIOD = "span, second / span * span, series, variant"
_BY_PERIOD = f"""(
    SELECT CAST(at AS INTEGER) AS second, series, variant, {_REST}, {_SUMS}
    FROM calls {_CHOSEN} GROUP BY second / {SPANS[-1]}, series, variant
) CROSS JOIN ({_SPANS})"""
_TAG_DAY = "tag, value, day, series, variant"
_BY_TAG = f"""(
    SELECT tag, value, CAST(at AS INTEGER) / {TAG_SPAN} * {TAG_SPAN} AS day, series, variant, {_REST}, {_SUMS}
    FROM call_tags {_CHOSEN} GROUP BY {_TAG_DAY}
)"""

# "WHERE true" tells SQLite's parser that the ON which follows does not belong to the join.
_TO_PERIODS = f"""INSERT INTO periods SELECT {_PERIOD}, {_REST}, {_SIGNED} FROM {_BY_PERIOD}
    WHERE true ON CONFLICT DO UPDATE SET {_ADD}"""
_TO_TAGS = f"""INSERT INTO tag_days SELECT {_TAG_DAY}, {_REST}, {_SIGNED} FROM {_BY_TAG}
    WHERE true ON CONFLICT DO UPDATE SET {_ADD}"""
_TO_CONVERSATIONS = f"""INSERT INTO conversations SELECT conversation, series, {_LABELS}, first, last, peak, {_SIGNED}
    FROM (
        SELECT conversation, series, {_LABELS}, min(at) AS first, max(at) AS last, max(prompt) AS peak, {_SUMS}
        FROM calls {_CHOSEN} GROUP BY conversation, series
    ) WHERE true ON CONFLICT DO UPDATE SET {_ADD},
        first = min(first, excluded.first), last = max(last, excluded.last), peak = max(peak, excluded.peak)"""


def add(db: Connection, seqs: Iterable[int], sign: int = 1) -> None:
    """Count calls that have just been inserted."""
    values = {"seqs": listed(seqs)[0], "sign": sign}
    db.execute(_TO_PERIODS, values)
    db.execute(_TO_TAGS, values)
    db.execute(_TO_CONVERSATIONS, values)


def delete_calls(db: Connection, seqs: list[int]) -> None:
    """Delete calls, and leave the totals as if they had never been."""
    add(db, seqs, -1)
    for emptied in (
        f"periods WHERE calls = 0 AND (span, at, series, variant) IN (SELECT {_PERIOD} FROM {_BY_PERIOD})",
        f"tag_days WHERE calls = 0 AND (tag, value, at, series, variant) IN (SELECT {_TAG_DAY} FROM {_BY_TAG})",
    ):
        db.execute(f"DELETE FROM {emptied}", {"seqs": listed(seqs)[0]})
    deleted = db.execute(f"DELETE FROM calls WHERE seq {AMONG} RETURNING conversation", listed(seqs))
    touched = listed({conversation for (conversation,) in deleted})
    db.execute(f"DELETE FROM conversations WHERE calls = 0 AND conversation {AMONG}", touched)
    db.execute(
        f"""UPDATE conversations AS total SET (first, last, peak) = (
            SELECT min(at), max(at), max(prompt) FROM calls INDEXED BY calls_by_conversation
            WHERE (conversation, series) = (total.conversation, total.series)
        ) WHERE conversation {AMONG}""",
        touched,
    )
