"""What fills the window, and how that grows."""

from collections.abc import Callable
from functools import partial

from markupsafe import Markup

from otelctx.analysis.window.composition import PARTS
from otelctx.records.stored import StoredCall
from otelctx.report import wording
from otelctx.storage import queries
from otelctx.storage.queries import Composition, ContextPart, ServerPart, ToolResult
from otelctx.text import counted, share

from ..markup import Content, dotted, prose, section, tag
from ..palette import GREY, PART_COLOURS
from ..parts import charts
from ..parts.cards import notice
from ..parts.controls import drawn_calls
from ..parts.tables import Row, bar, number, percent, sentence, table, text, time
from ..view import View

SHORT = 10  # rows on a page, since there are many tables
NO_SCHEMAS = "Agents' logs lack tool schemas. To see them, start the agent with `otelctx run`."


def page(view: View) -> Content:
    db, scope = view.db, view.scope
    found = queries.composition(db, scope)
    if not found.parts:
        return notice("Nothing is known about the context", "None of these calls could be measured.")
    top, logged = found.parts[0], queries.overview(db, scope).totals.from_transcripts
    short: Callable[..., Markup] = partial(table, view, length=SHORT)
    late = queries.overdue(db, scope, None)
    return (
        tag("h1", f"{PARTS.get(top.name, top.name)}: about {share(top.share)} of the context"),
        tag(
            "p.quiet",
            f"A call sends {counted(found.mean_tokens, 'token')} on average. Parts are estimates, scaled to the "
            f"provider's own count, from {counted(found.sampled, 'call')}. A part's mean is of the calls that hold it.",
        ),
        tag(
            "div.columns", table(view, "What fills the window", partial(_part, top), found.parts), _growth(view, found)
        ),
        tag(
            "div.columns",
            short("Results by tool", partial(_tool, found.tools), found.tools, empty="No tool results were sent."),
            short(
                "MCP servers",
                partial(_server, found.servers),
                found.servers,
                note=prose(NO_SCHEMAS) if logged else "schemas and results together",
                empty="No MCP results were seen." if logged else "No MCP schemas or results were seen.",
            ),
        ),
        short(
            "Largest tool results",
            partial(_result, view),
            partial(queries.largest_tool_results, db, scope),
            empty="No tool result is large.",
        ),
        short("Fullest conversations", partial(_full, view), found.fullest, note="choose one to see how it grew"),
        short("Past the compact line", partial(_late, view), late, note="and not compacted") if late else None,
    )


def _part(largest: ContextPart, part: ContextPart) -> Row:
    return {"Part": text(PARTS.get(part.name, part.name)), **_sizes(part, largest, part.name)}


def _tool(tools: list[ContextPart], tool: ContextPart) -> Row:
    return {"Tool": text(tool.name or "unknown"), **_sizes(tool, tools[0], "tool_result")}


def _server(servers: list[ServerPart], server: ServerPart) -> Row:
    sizes = _sizes(server, servers[0], "mcp")
    split = {
        "Results (%)": percent(server.share - server.schema_share),
        "Schemas (%)": percent(server.schema_share or None),
    }
    return {"Server": text(server.name), "Share (%)": sizes["Share (%)"], **split, "Peak tokens": sizes["Peak tokens"]}


def _sizes(part: ContextPart, largest: ContextPart, kind: str) -> Row:
    rare = bar(0, 1, GREY)._replace(shown="rare", value=None)  # no call of the sample holds it
    return {
        "Share (%)": bar(part.share, largest.share, PART_COLOURS.get(kind, GREY)) if part.calls else rare,
        "Mean tokens": number(part.mean_tokens),
        "Peak tokens": number(part.peak_tokens, floor=part.peak_is_floor),
    }


def _growth(view: View, found: Composition) -> Markup | None:
    """The thread of the call in the address, if the filters allow it, or else of the fullest call."""

    def allowed(id: str) -> StoredCall | None:
        call = queries.call(view.db, id)
        return call if call and call.context and view.scope.covers(call) else None

    chosen = allowed(view.params.get("call", "")) or allowed(view.pinned("call", found.fullest[0].id, allowed))
    if not (chosen and (timeline := queries.timeline(view.db, chosen.conversation))):
        return None
    entries, steps = drawn_calls(view, timeline.entries, timeline.numbers[chosen.id])
    calls = queries.records(view.db, [entry for entry in entries if entry.thread == chosen.thread])
    name = wording.session(timeline.conversation) or f"{chosen.agent}: {chosen.conversation}"
    note = dotted(tag("a", name, href=view.link_to(chosen)), timeline.threads[chosen.thread], steps)
    drawn = charts.growth(calls, view.link("conversations", id=chosen.conversation))
    return tag("div.chosen", section("How it grows", note, drawn))


def _result(view: View, result: ToolResult) -> Row:
    return {
        "Tool": text(result.tool or "unknown"),
        "Characters": number(result.characters),
        "First sent": time(result.call.started, view.link_to(result.call)),
        "Agent": text(result.call.agent),
        "Conversation": text(result.call.conversation),
    }


def _full(view: View, call: StoredCall) -> Row:
    return {
        "Conversation": text(call.conversation, view.here(call=call.id, **{"chart-page": None})),
        "Peak tokens": number(call.context.tokens if call.context else None),
        "Agent": text(call.agent),
        "Reached": time(call.started),
    }


def _late(view: View, call: StoredCall) -> Row:
    lines = call.context.lines if call.context else None
    return {
        "Conversation": text(call.conversation, view.link_to(call)),
        "Tokens": number(call.context.tokens if call.context else None),
        "Compact line": number(lines.compact if lines else None),
        "Agent": text(call.agent),
        "Last call": time(call.started),
        "Window": sentence(wording.window(lines) if lines else ""),
    }
