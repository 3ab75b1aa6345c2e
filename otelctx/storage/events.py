"""Writing compactions and alerts. Each may be reported again under the same id, with more that is known."""

from sqlite3 import Connection
from typing import TypeVar

from msgspec import msgpack
from msgspec.structs import asdict, replace

from otelctx.records.events import Alert, Compaction

Event = TypeVar("Event", Compaction, Alert)

decode_compaction = msgpack.Decoder(Compaction).decode
decode_alert = msgpack.Decoder(Alert).decode

# Neither record names a model, so it is filed under that of the call that showed it, or of the last before it.
_MODEL = """coalesce(
    :model, (SELECT model FROM calls WHERE conversation = :conversation AND thread = :thread ORDER BY seq DESC)
)"""


def add_compaction(db: Connection, new: Compaction, model: str | None, now: float) -> None:
    if row := db.execute("SELECT record FROM compactions WHERE id = ?", (new.id,)).fetchone():
        old = decode_compaction(row[0])
        new = _merged(new, old) if old.settled and not new.settled else _merged(old, new)
    db.execute(
        f"""INSERT INTO compactions
        VALUES (:id, ifnull(:time, :now), :agent, {_MODEL}, :conversation, :failed, :cost_usd, :record)
        ON CONFLICT DO UPDATE SET at = ifnull(:time, at), model = ifnull(model, excluded.model),
            conversation = :conversation, failed = :failed, cost = :cost_usd, record = :record""",
        asdict(new) | {"model": model, "now": now, "record": msgpack.encode(new)},
    )


def add_alert(db: Connection, new: Alert, model: str | None, now: float) -> None:
    if row := db.execute("SELECT record FROM alerts WHERE id = ?", (new.id,)).fetchone():
        old = decode_alert(row[0])
        new = _merged(new, old) if old.state == "resolved" else _merged(old, new)
    db.execute(
        f"""INSERT INTO alerts VALUES (
            :id, ifnull(:started, :now), iif(:state = 'resolved', ifnull(:ended, :now), NULL),
            :agent, {_MODEL}, :conversation, :kind, :record
        ) ON CONFLICT DO UPDATE SET ended = ifnull(ended, excluded.ended), record = :record""",
        asdict(new) | {"model": model, "now": now, "record": msgpack.encode(new)},
    )


def _merged(weaker: Event, stronger: Event) -> Event:
    return replace(weaker, **{name: value for name, value in asdict(stronger).items() if value is not None})
