"""Single calls."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from msgspec.structs import replace
from sqlalchemy import func, select

from otelctx.records.prompt import Prompt
from otelctx.records.state import CallState
from otelctx.records.stored import StoredCall, Traffic
from otelctx.storage import prompts
from otelctx.storage.queries.scope import EVERYTHING, Filter, labelled, timed
from otelctx.storage.queries.series import keys
from otelctx.storage.queries.tables import (
    CALLS,
    CHUNKS,
    COMPACTIONS,
    STATES,
    Snapshot,
    batches,
    constant,
    fetched,
    together,
)
from otelctx.storage.queries.totals import by_model
from otelctx.storage.rows import decode_call

# What the plan replays is bounded, so that its time does not grow with the store. A call whose request was seen takes
# about ten times as long as one from a log.
TRAFFIC_PAIRS = 24  # of agent and model
TRAFFIC_CALLS = 20_000  # in all
PAIR_REQUESTS, SEEN_COST = 600, 10
OVERDUE_CALLS = 2000  # the latest so many are searched

LATEST_FIRST = CALLS.c.at.desc(), CALLS.c.seq.desc()
_Key = tuple[Any, ...]  # a call's `at`, `seq` and `reported`


def call(db: Snapshot, id: str) -> StoredCall | None:
    record = db.scalar(select(CALLS.c.record).where(CALLS.c.id == id))
    return decode_call(record) if record else None


def prompt(db: Snapshot, id: str) -> Prompt | None:
    """A call's whole prompt as fingerprints, if its request was seen and answered."""
    return next((state.prompt for state in _states(db, [id]).values()), None)


def states(db: Snapshot, lists: Sequence[Sequence[StoredCall]]) -> list[dict[str, CallState]]:
    """For each list: by id, for the latest of its calls whose request was seen."""
    ids = [[call.id for call in calls if call.seen][-PAIR_REQUESTS:] for calls in lists]
    found = {id: it for batch in batches([*{*chain(*ids)}]) for id, it in _states(db, batch).items()}
    return [{id: found[id] for id in own if id in found} for own in ids]


def _states(db: Snapshot, ids: Sequence[str]) -> dict[str, CallState]:
    def fetch(names: list[int]) -> dict[int, bytes]:
        queries = (select(CHUNKS.c.id, CHUNKS.c.data).where(CHUNKS.c.id.in_(batch)) for batch in batches(names))
        return {name: data for query in queries for name, data in db.execute(query)}

    seen = select(CALLS.c.seq).where(CALLS.c.id.in_(ids), CALLS.c.unseen == 0)
    packed = db.scalars(select(STATES.c.state).where(STATES.c.seq.in_(seen))).all()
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
    # The smallest go first, and leave what they do not need of their share to the rest.
    pairs = sorted(by_model(db, scope, TRAFFIC_PAIRS), key=lambda pair: pair.totals.calls)
    seen = [2 * pair.totals.from_transcripts < pair.totals.calls for pair in pairs]

    def share(rank: int, spare: int) -> int:
        calls = spare // (len(pairs) - rank)
        return min(calls // SEEN_COST, PAIR_REQUESTS) if seen[rank] else calls

    scopes = [replace(scope, agent=pair.agent, model=pair.model) for pair in pairs]
    chosen, spare = [], TRAFFIC_CALLS
    for rank, rows in enumerate(_latest(db, [(it, share(rank, spare)) for rank, it in enumerate(scopes)])):
        chosen.append(_replayable(rows[: share(rank, spare)]))
        spare -= len(chosen[-1]) * (SEEN_COST if seen[rank] else 1)
    lists = fetched(db, chosen)
    return [
        Traffic(calls, own, pair.totals.prompt_tokens - pair.totals.unreported_tokens)
        for pair, calls, own in zip(pairs, lists, states(db, lists), strict=True)
    ]


def latest(db: Snapshot, scopes: Sequence[Filter], limit: int) -> list[list[StoredCall]]:
    """Of each scope's latest calls, those that say how much they read. Oldest first."""
    return fetched(db, [*map(_replayable, _latest(db, [(scope, limit) for scope in scopes]))])


def _latest(db: Snapshot, limits: Sequence[tuple[Filter, int]]) -> list[list[_Key]]:
    queries = [keys(db, it).add_columns(CALLS.c.reported).order_by(*LATEST_FIRST).limit(n) for it, n in limits]
    return [sorted(rows, reverse=True) for rows in together(db, queries)]


def _replayable(rows: Sequence[_Key]) -> list[_Key]:
    return [row for row in reversed(rows) if row[2]]
