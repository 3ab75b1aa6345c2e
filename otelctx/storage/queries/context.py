"""What fills the window. Token counts here are estimates, scaled to the provider's count for each call."""

from collections import defaultdict
from sqlite3 import Connection

from msgspec import Struct

from otelctx.records.findings import Context
from otelctx.storage.calls import StoredCall, decode
from otelctx.storage.queries.scope import EVERYTHING, PAIRS, WHEN, WHO, Filter, ask, facts

SAMPLE = 1000  # calls, about

# Scatters calls evenly over 65,536 slots. The index `calls_sampled` holds those in the first 1,024.
_SLOT, _SLOTS, _INDEXED_SLOTS = "seq * 40503 % 65536", 65536, 1024


class Part(Struct, frozen=True):
    name: str  # a key of `analysis.composition.PARTS`, or a tool's or server's name
    share: float  # of all the tokens sent
    mean_tokens: int  # on the calls that hold it
    peak_tokens: int
    calls: int  # of the sample


class Composition(Struct, frozen=True):
    sampled: int  # calls that this is drawn from: all in scope, or an even spread of about `SAMPLE`
    mean_tokens: int
    parts: list[Part]  # each list is largest first
    tools: list[Part]  # results, by tool
    servers: list[Part]  # MCP schemas, by server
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


def composition(db: Connection, scope: Filter = EVERYTHING) -> Composition:
    ((count,),) = ask(db, f"SELECT total(calls) FROM {facts(scope)}", scope)
    slots = max(1, round(_SLOTS * SAMPLE / max(count, 1)))
    index, held = ("sampled", f"{_SLOT} < {_INDEXED_SLOTS}") if slots <= _INDEXED_SLOTS else ("by_time", "1")
    sql = f"""SELECT record FROM {PAIRS} CROSS JOIN calls INDEXED BY calls_{index} USING (agent, model)
        WHERE {held} AND {WHEN} AND {_SLOT} < :slots"""
    sample = [
        (call.context, call) for (record,) in ask(db, sql, scope, slots=slots) if (call := decode(record)).context
    ]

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

    def ranked(kind: str) -> list[Part]:
        parts = [Part(name, sum(n) / (total or 1), sum(n) // len(n), max(n), len(n)) for name, n in sizes[kind].items()]
        return sorted(parts, key=lambda part: -part.share)

    return Composition(
        sampled=len(sample),
        mean_tokens=total // (len(sample) or 1),
        parts=ranked(""),
        tools=ranked("tool_result"),
        servers=ranked("mcp"),
        fullest=list(fullest.values())[:20],
    )


def largest_tool_results(db: Connection, scope: Filter = EVERYTHING, limit: int = 20) -> list[ToolResult]:
    """Single results of 4,000 characters or more, at most one from each call."""
    sql = f"""SELECT tool_result, record FROM calls INDEXED BY calls_by_tool_result
        WHERE tool_result >= 4000 AND {WHEN} AND {WHO} ORDER BY tool_result DESC LIMIT :limit"""
    found = [(size, decode(record)) for size, record in ask(db, sql, scope, limit=limit)]
    return [ToolResult(call.tool_result, size, call) for size, call in found]
