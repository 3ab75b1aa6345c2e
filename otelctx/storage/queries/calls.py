"""Single calls."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace
from sqlalchemy import func, select

from otelctx.records.prompt import Prompt
from otelctx.records.stored import StoredCall, Traffic
from otelctx.storage import prompts
from otelctx.storage.queries.scope import EVERYTHING, Filter, in_scope, labelled, timed
from otelctx.storage.queries.tables import CALLS, CHUNKS, COMPACTIONS, STATES, Snapshot, constant, leading
from otelctx.storage.queries.totals import by_model
from otelctx.storage.rows import decode_call

# What advice replays is bounded, so that its time does not grow with the store.
TRAFFIC_PAIRS = 12  # of agent and model
TRAFFIC_CALLS = 8000  # in all
PAIR_CALLS = 1000
PAIR_PROMPTS = 5
OVERDUE_CALLS = 2000  # the latest so many are searched

LATEST_FIRST = CALLS.c.at.desc(), CALLS.c.seq.desc()


def call(db: Snapshot, id: str) -> StoredCall | None:
    record = db.scalar(select(CALLS.c.record).where(CALLS.c.id == id))
    return decode_call(record) if record else None


def prompt(db: Snapshot, id: str) -> Prompt | None:
    """A call's whole prompt as fingerprints, if its request was seen and answered."""

    def fetch(names: list[int]) -> dict[int, bytes]:
        return dict(db.execute(select(CHUNKS.c.id, CHUNKS.c.data).where(CHUNKS.c.id.in_(names))).all())

    seen = select(CALLS.c.seq).where(CALLS.c.id == id, CALLS.c.unseen == 0)
    packed = db.scalar(select(STATES.c.state).where(STATES.c.seq.in_(seen)))
    return prompts.unpack(fetch, packed).prompt if packed else None


def calls(db: Snapshot, scope: Filter = EVERYTHING) -> Iterator[StoredCall]:
    """Every call, in the order of arrival."""
    query = select(CALLS.c.record).where(timed(CALLS, scope), labelled(CALLS, scope)).order_by(CALLS.c.seq)
    return map(decode_call, db.scalars(query))


def overdue(db: Snapshot, scope: Filter = EVERYTHING, limit: int | None = 20) -> list[StoredCall]:
    """The last call of each thread that was left past its compact line, latest first."""
    recent = (
        select(*CALLS.c["seq", "at", "service", "conversation", "thread"])
        .where(CALLS.c.overdue == constant(1), timed(CALLS, scope), labelled(CALLS, scope))
        .order_by(*LATEST_FIRST)
        .limit(OVERDUE_CALLS)
        .subquery()
    )
    late = (
        select(
            recent.c.service,
            recent.c.conversation,
            recent.c.thread,
            func.max(recent.c.seq).label("last_seq"),
            func.max(recent.c.at).label("last_at"),
        )
        .group_by(recent.c.service, recent.c.conversation, recent.c.thread)
        .subquery()
    )
    went_on = (
        select(late.c.last_seq)
        .join(CALLS, CALLS.c.conversation == late.c.conversation)
        .where(CALLS.c.thread == late.c.thread, CALLS.c.seq > late.c.last_seq, CALLS.c.prompt > 0)
    )
    compacted = (
        select(late.c.last_seq)
        .join(COMPACTIONS, COMPACTIONS.c.conversation == late.c.conversation)
        .where(COMPACTIONS.c.at > late.c.last_at, COMPACTIONS.c.failed == 0, COMPACTIONS.c.service == late.c.service)
    )
    left = {*db.scalars(select(late.c.last_seq))} - {*db.scalars(went_on), *db.scalars(compacted)}
    query = select(CALLS.c.record).where(CALLS.c.seq.in_(left)).order_by(*LATEST_FIRST).limit(limit)
    return [decode_call(record) for record in db.scalars(query)]


def traffic(db: Snapshot, scope: Filter = EVERYTHING) -> list[Traffic]:
    """The latest calls of the costliest agents and models."""
    chosen = by_model(db, scope)[:TRAFFIC_PAIRS]
    found, spare = [], TRAFFIC_CALLS
    # The smallest go first, and leave what they do not need of their share to the rest.
    for rank, pair in enumerate(sorted(chosen, key=lambda pair: pair.totals.calls)):
        query = select(CALLS.c.record).where(in_scope(replace(scope, agent=pair.agent, model=pair.model)))
        records = leading(db, query.order_by(*LATEST_FIRST), min(spare // (len(chosen) - rank), PAIR_CALLS))
        spare -= len(records)
        measured = [call for _, record in reversed(records) if (call := decode_call(record)).usage]
        latest = {call.head: call.id for call in measured}
        heads = Counter(call.head for call in measured if call.head).most_common(PAIR_PROMPTS)
        shown = {head: whole for head, _ in heads if (whole := prompt(db, latest[head]))}
        found.append(Traffic(pair.agent, pair.model, measured, pair.totals.calls - len(records), shown))
    return found
