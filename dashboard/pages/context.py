"""What fills the window, and how that grows."""

from functools import partial

import streamlit as st

from otelctx.analysis.composition import PARTS
from otelctx.records.stored import StoredCall
from otelctx.storage import queries
from otelctx.storage.queries import Composition, ContextPart, ToolResult
from otelctx.text import counted

from ..markup import heading, show, tag
from ..palette import GREY, PART_COLOURS
from ..parts import charts
from ..parts.cards import notice
from ..parts.tables import Row, bar, number, table, text, time
from ..view import View, choice
from ..words import percent


def page(view: View) -> None:
    found = queries.composition(view.db, view.scope)
    if not found.parts:
        show(notice("Nothing is known about the context", "None of these calls could be measured."))
        return
    top = found.parts[0]
    show(
        tag("h1", f"{PARTS.get(top.name, top.name)}: {percent(top.share)} of the context"),
        tag(
            "p.quiet",
            f"A call sends {counted(found.mean_tokens, 'token')} on average. Parts are estimates, scaled to the "
            f"provider's own count, from {counted(found.sampled, 'call')}. A part's mean is of the calls that hold it.",
        ),
    )
    left, right = st.columns([9, 11], gap="medium")
    with left:
        table("What fills the window", partial(_part, top), found.parts)
    with right:
        _growth(view, found)
    left, right = st.columns(2, gap="medium")
    with left:
        _by_name("Results by tool", "Tool", found.tools, "tool_result", "No tool results were sent.")
    with right:
        _by_name("Schemas by MCP server", "Server", found.servers, "mcp", "No MCP schemas were seen.")
    largest = queries.largest_tool_results(view.db, view.scope)
    table("Largest tool results", partial(_result, view), largest, empty="No tool result is large.")
    if late := queries.overdue(view.db, view.scope):
        table("Past the compact line", partial(_late, view), late, "and not compacted")


def _part(largest: ContextPart, part: ContextPart) -> Row:
    return {"Part": text(PARTS.get(part.name, part.name))._replace(spec="td.label"), **_sizes(part, largest, part.name)}


def _by_name(title: str, column: str, parts: list[ContextPart], kind: str, empty: str) -> None:
    table(title, lambda part: {column: text(part.name or "unknown"), **_sizes(part, parts[0], kind)}, parts, "", empty)


def _sizes(part: ContextPart, largest: ContextPart, kind: str) -> Row:
    return {
        "Share (%)": bar(part.share, largest.share, PART_COLOURS.get(kind, GREY)),
        "Mean tokens": number(part.mean_tokens),
        "Peak tokens": number(part.peak_tokens),
    }


def _growth(view: View, found: Composition) -> None:
    fullest = {call.conversation: call for call in found.fullest}
    options = {id: f"{call.agent}: {id}" for id, call in fullest.items()}
    with st.container(horizontal=True, vertical_alignment="bottom", wrap=False):
        slot = st.container()
        id = choice("of", "Conversation", options, "The fullest conversation", 290) or next(iter(fullest))
    with slot:
        show(heading("How it grows", tag("a", "Open the conversation", href=view.link("conversations", id=id))))
    if timeline := queries.timeline(view.db, id):
        measured = [call for call in timeline.calls if call.context]
        thread = fullest[id].thread if id in fullest else timeline.threads[0]
        if calls := [call for call in measured if call.thread == thread] or measured:
            charts.growth(calls)


def _result(view: View, result: ToolResult) -> Row:
    return {
        "Tool": text(result.tool or "unknown"),
        "Characters": number(result.characters),
        "Agent": text(result.call.agent),
        "Conversation": text(result.call.conversation),
        "First sent": time(result.call.started, view.link_to(result.call)),
    }


def _late(view: View, call: StoredCall) -> Row:
    context = call.context
    return {
        "Conversation": text(call.conversation, view.link_to(call)),
        "Agent": text(call.agent),
        "Last call": time(call.started),
        "Tokens": number(context.tokens if context else None),
        "Compact line (tokens)": number(context.lines.compact if context and context.lines else None),
    }
