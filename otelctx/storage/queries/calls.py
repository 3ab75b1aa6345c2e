"""Single calls."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from sqlalchemy import func, select

from otelctx.records.prompt import Prompt
from otelctx.records.state import CallState
from otelctx.records.stored import StoredCall, Traffic
from otelctx.storage import prompts
from otelctx.storage.queries.scope import EVERYTHING, Filter, in_scope, labelled, timed
from otelctx.storage.queries.tables import CALLS, CHUNKS, COMPACTIONS, STATES, Snapshot, batches, constant, leading
from otelctx.storage.queries.totals import by_model
from otelctx.storage.rows import decode_call

# What the plan replays is bounded, so that its time does not grow with the store. A call whose request was seen takes
# about ten times as long as one from a log.
TRAFFIC_PAIRS = 24  # of agent and model
TRAFFIC_CALLS = 20_000  # in all
PAIR_REQUESTS, SEEN_COST = 600, 10
OVERDUE_CALLS = 2000  # the latest so many are searched

LATEST_FIRST = CALLS.c.at.desc(), CALLS.c.seq.desc()


def call(db: Snapshot, id: str) -> StoredCall | None:
    record = db.scalar(select(CALLS.c.record).where(CALLS.c.id == id))
    return decode_call(record) if record else None


def prompt(db: Snapshot, id: str) -> Prompt | None:
    """A call's whole prompt as fingerprints, if its request was seen and answered."""
    return next((state.prompt for state in _states(db, [id]).values()), None)


def states(db: Snapshot, calls: Sequence[StoredCall]) -> dict[str, CallState]:
    """By id, for the latest of those whose request was seen."""
    return _states(db, [call.id for call in calls if call.seen][-PAIR_REQUESTS:])


def _states(db: Snapshot, ids: Sequence[str]) -> dict[str, CallState]:
    def fetch(names: list[int]) -> dict[int, bytes]:
        queries = (select(CHUNKS.c.id, CHUNKS.c.data).where(CHUNKS.c.id.in_(batch)) for batch in batches(names))
        return {name: data for query in queries for name, data in db.execute(query)}

    seen = select(CALLS.c.seq).where(CALLS.c.id.in_(ids), CALLS.c.unseen == 0)
    packed = db.scalars(select(STATES.c.state).where(STATES.c.seq.in_(seen))).all() if ids else []
    return {state.id: state for state in prompts.unpack_all(fetch, packed) if state.head}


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
        totals, share = pair.totals, spare // (len(chosen) - rank)
        seen = 2 * totals.from_transcripts < totals.calls
        calls = latest(
            db,
            replace(scope, agent=pair.agent, model=pair.model),
            min(share // SEEN_COST, PAIR_REQUESTS) if seen else share,
        )
        spare -= len(calls) * (SEEN_COST if seen else 1)
        found.append(Traffic(calls, states(db, calls), totals.prompt_tokens - totals.unreported_tokens))
    return found


def latest(db: Snapshot, scope: Filter, limit: int) -> list[StoredCall]:
    """Of the latest calls, those that say how much they read. Oldest first."""
    records = leading(db, select(CALLS.c.record).where(in_scope(scope)).order_by(*LATEST_FIRST), limit)
    return [
        call for _, record in reversed(records) if (call := decode_call(record)).usage and call.usage.read is not None
    ]
