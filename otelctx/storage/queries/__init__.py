"""Typed questions to the store, for the terminal report and the dashboard alike.

    with store.reading() as db:
        top = queries.problems(db, Filter(agent="triage"), limit=5)

Times are seconds since the epoch. `None` is unknown, never zero. A sum of dollars leaves out what has no price, and
is None if nothing in it has one. No query slows down as the store grows, but for `calls` and a text search.
"""

from otelctx.storage.calls import StoredCall
from otelctx.storage.queries.context import Composition, Part, ToolResult, by_part, composition, largest_tool_results
from otelctx.storage.queries.conversations import Conversation, Timeline, conversations, timeline
from otelctx.storage.queries.events import CompactionTotals, alerts, compaction_totals, compactions
from otelctx.storage.queries.prefix import MapBlock, MapColumn, PrefixMap, prefix_map
from otelctx.storage.queries.problems import (
    Affected,
    Problem,
    affected,
    breaks,
    causes,
    problem,
    problem_count,
    problems,
)
from otelctx.storage.queries.scope import Filter
from otelctx.storage.queries.single import Traffic, call, calls, overdue, traffic
from otelctx.storage.queries.totals import (
    Loss,
    Overview,
    Point,
    Source,
    Totals,
    Trend,
    overview,
    sources,
    waste_over_time,
)

__all__ = [
    "Affected", "CompactionTotals", "Composition", "Conversation", "Filter", "Loss", "MapBlock", "MapColumn",
    "Overview", "Part", "Point", "PrefixMap", "Problem", "Source", "StoredCall", "Timeline", "ToolResult", "Totals",
    "Traffic", "Trend", "affected", "alerts", "breaks", "by_part", "call", "calls", "causes", "compaction_totals",
    "compactions", "composition", "conversations", "largest_tool_results", "overdue", "overview", "prefix_map",
    "problem", "problem_count", "problems", "sources", "timeline", "traffic", "waste_over_time",
]  # fmt: skip
