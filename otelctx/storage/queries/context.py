"""What fills the window. Token counts here are estimates, scaled to the provider's count for each call."""

from collections import defaultdict

from msgspec import Struct
from sqlalchemy import select

from otelctx.records.findings import Context
from otelctx.records.stored import StoredCall
from otelctx.storage.queries.scope import EVERYTHING, Filter, in_scope, series, timed
from otelctx.storage.queries.tables import CALLS, Snapshot, constant, unindexed
from otelctx.storage.queries.totals import call_count
from otelctx.storage.rows import INDEXED_SLOTS, LARGE_RESULT, SCATTER, SLOTS, decode_call

SAMPLE = 1000  # calls, about


class ContextPart(Struct, frozen=True):
    name: str  # a key of `analysis.composition.PARTS`, or a tool's or server's name
    share: float  # of all the tokens sent
    mean_tokens: int  # on the calls that hold it
    peak_tokens: int
    calls: int  # of the sample


class Composition(Struct, frozen=True):
    sampled: int  # calls that this is drawn from: all in scope, or an even spread of about `SAMPLE`
    mean_tokens: int
    parts: list[ContextPart]  # each list is largest first
    tools: list[ContextPart]  # results, by tool
    servers: list[ContextPart]  # MCP schemas, by server
    fullest: list[StoredCall]  # the largest sampled call of each of the fullest conversations


class ToolResult(Struct, frozen=True):
    tool: str
    characters: int
    call: StoredCall  # that first sent it


def by_part(context: Context) -> dict[str, int]:
    """One call's tokens under the keys of `PARTS`, with every tool and every server taken together."""
    tokens: dict[str, int] = {}
    for key, count in context.parts.items():
        part = key.partition(":")[0]
        tokens[part] = tokens.get(part, 0) + count
    return tokens


def composition(db: Snapshot, scope: Filter = EVERYTHING) -> Composition:
    slot = CALLS.c.seq * constant(SCATTER) % constant(SLOTS)
    slots = max(1, round(SLOTS * SAMPLE / max(call_count(db, scope), 1)))
    query = select(CALLS.c.seq, CALLS.c.record).where(in_scope(scope), slot < slots)
    found = db.execute(query.where(slot < constant(INDEXED_SLOTS)) if slots <= INDEXED_SLOTS else query)
    sample = [(call.context, call) for _, record in sorted(found) if (call := decode_call(record)).context]

    sizes: dict[str, defaultdict[str, list[int]]] = {kind: defaultdict(list) for kind in ("", "tool_result", "mcp")}
    fullest: dict[str, StoredCall] = {}
    for context, call in sorted(sample, key=lambda pair: -pair[0].tokens):
        fullest.setdefault(call.conversation, call)
        for part, tokens in by_part(context).items():
            sizes[""][part].append(tokens)
        for key, tokens in context.parts.items():
            part, _, name = key.partition(":")
            if part in sizes:
                sizes[part][name].append(tokens)
    total = sum(context.tokens for context, _ in sample)

    def ranked(kind: str) -> list[ContextPart]:
        parts = [
            ContextPart(name, sum(n) / (total or 1), sum(n) // len(n), max(n), len(n))
            for name, n in sizes[kind].items()
        ]
        return sorted(parts, key=lambda part: -part.share)

    return Composition(
        sampled=len(sample),
        mean_tokens=total // (len(sample) or 1),
        parts=ranked(""),
        tools=ranked("tool_result"),
        servers=ranked("mcp"),
        fullest=list(fullest.values())[:20],
    )


def largest_tool_results(db: Snapshot, scope: Filter = EVERYTHING, limit: int = 20) -> list[ToolResult]:
    """Single results of `LARGE_RESULT` characters or more, at most one from each call."""
    size = CALLS.c.tool_result
    query = select(CALLS.c.record).where(
        size >= constant(LARGE_RESULT), timed(CALLS, scope), unindexed(CALLS.c.series).in_(series(scope))
    )
    found = map(decode_call, db.scalars(query.order_by(size.desc(), CALLS.c.at.desc()).limit(limit)))
    return [ToolResult(call.tool_result, call.tool_result_size, call) for call in found]
