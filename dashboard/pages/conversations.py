"""Every conversation, and one call by call."""

from functools import partial

import streamlit as st
from markupsafe import Markup

from otelctx.records.stored import StoredCall
from otelctx.storage import queries
from otelctx.storage.queries import ConversationSummary, PrefixMap, Timeline
from otelctx.storage.queries.conversations import Order
from otelctx.text import counted, dollars, period, when

from ..markup import dotted, facts, heading, show, tag
from ..parts.call import findings, particulars
from ..parts.cards import alert_card, cause_label, fix, notice
from ..parts.prefix_map import prefix_map
from ..parts.tables import Cell, Row, cause, money, number, share, table, text, time
from ..parts.timeline import billed, draw, numbered, thread_names
from ..view import View, choice, search
from ..words import amount, lost, percent

LISTED = 100
ORDERS: dict[Order, str] = {"waste": "Most waste first", "cost": "Most spent first", "recent": "Latest first"}


def page(view: View) -> None:
    if "id" not in view.params:
        _listing(view)
    elif (timeline := queries.timeline(view.db, view.params["id"])) and timeline.calls:
        _conversation(view, timeline)
    else:
        others = tag("a", "See all conversations", href=view.link("conversations"))
        show(notice("This conversation is not in the store", "Its calls may have been pruned. ", others))


def _listing(view: View) -> None:
    with st.container(horizontal=True):
        needle = search("q", "Search by id, agent or model")
        asked = choice("order", "Order", {str(key): label for key, label in ORDERS.items()}, ORDERS["waste"], 200)
    order: Order = next((key for key in ORDERS if key == asked), "waste")
    found = queries.conversations(view.db, view.scope, order, needle, LISTED)
    note = (
        f"the first {LISTED}; search to find others" if len(found) == LISTED else "figures cover each one's whole life"
    )
    table("Conversations", partial(_listed, view), found, note, "No conversation matches.", whole=True)


def _listed(view: View, one: ConversationSummary) -> Row:
    return {
        "Conversation": text(one.id, view.link("conversations", id=one.id)),
        "Agent": text(", ".join(one.agents)),
        "Model": text(", ".join(one.models)),
        "Last call": time(one.last),
        "Calls": number(one.totals.calls),
        "Wasted ($)": money(one.totals.waste.usd, one.totals.waste.unpriced),
        "Spent ($)": money(one.totals.cost_usd, one.totals.unpriced),
        "Hit rate (%)": share(one.totals.hit_rate),
        "Peak tokens": number(one.peak_tokens),
        "Compactions": number(one.compactions),
        "Alerts": Cell(one.open_alerts, tag("span.badge.firing", "Firing") if one.open_alerts else None),
    }


def _conversation(view: View, timeline: Timeline) -> None:
    about, totals, calls = timeline.conversation, timeline.conversation.totals, numbered(timeline)
    chosen = next((n for n, call in calls.items() if call.id == view.params.get("call")), None)
    chosen = chosen or max(calls, key=lambda n: (_waste(calls[n]), n))
    figures = dotted(
        tag("b.bad", f"{lost(totals.waste)} wasted") if totals.waste.breaks else None,
        f"{amount(totals.cost_usd, totals.unpriced)} spent",
        None if totals.hit_rate is None else f"{percent(totals.hit_rate)} read from the cache",
        counted(totals.calls, "call"),
        counted(about.compactions, "compaction") if about.compactions else None,
        tag("span.quiet", dotted(", ".join(about.agents), ", ".join(about.models), period(about.first, about.last))),
    )
    firing = [alert_card(view, alert, linked=False) for alert in timeline.alerts if alert.state == "firing"]
    hint = "click a call to see its prefix map; drag to zoom, double-click to zoom out"
    earlier = f"{counted(timeline.left_out, 'earlier call')} not drawn" if timeline.left_out else None
    show(tag("h1", "Conversation ", about.id), tag("p", figures), firing, heading("Timeline", dotted(hint, earlier)))
    draw(timeline, chosen)

    # A link may name a call that is too old to be drawn.
    asked = queries.prefix_map(view.db, view.params.get("call", ""))
    if found := asked or queries.prefix_map(view.db, calls[chosen].id):
        show(_call(view, found, calls, chosen if calls[chosen].id == found.call.id else None))
    names = thread_names(timeline)
    table("Calls", lambda n: _row(view, n, calls[n], names[calls[n].thread]), [*reversed(calls)], "latest first")


def _waste(call: StoredCall) -> tuple[float, int]:
    broke = call.cache_break
    return (broke.lost_usd or 0, broke.lost_tokens) if broke and not broke.expected else (0, 0)


def _call(view: View, found: PrefixMap, calls: dict[int, StoredCall], n: int | None) -> Markup:
    call, broke = found.call, found.call.cache_break
    beside = {"Previous": calls.get(n - 1), "Next": calls.get(n + 1)} if n else {}
    steps = [tag("a", label, href=view.link_to(other)) for label, other in beside.items() if other]
    if broke:
        href = "" if broke.expected else view.link("problems", id=broke.problem)
        verdict = tag(
            "div.top",
            tag("h3", cause_label(broke.cause, href)),
            tag("span.quiet.grow", broke.where and ("at ", tag("code", broke.where))),
            tag("b.sum", dollars(broke.lost_usd), ", deliberate and not waste" if broke.expected else " wasted"),
        )
    elif call.usage:
        verdict = tag("h3", "Compacted, with no cache break" if call.link == "compacts" else "No cache break")
    else:
        verdict = tag("h3", f"Refused with status {call.status}" if (call.status or 0) >= 400 else "No usage reported")
    why = tag("div", (tag("p.detail", broke.detail), fix(broke.fix)) if broke else None, facts(findings(call)))
    return tag(
        "section.call",
        heading(f"Call {n:,}" if n else "An earlier call", dotted(when(call.started), *steps)),
        tag("div.card", verdict, prefix_map(found), tag("div.halves", particulars(view, found), why)),
    )


def _row(view: View, n: int, call: StoredCall, thread: str) -> Row:
    read, written, uncached = billed(call)
    broke = call.cache_break
    return {
        "Call": Cell(n, tag("a", f"Call {n:,}", href=view.link_to(call))),
        "Time": time(call.started),
        "Thread": text(thread),
        "Agent": text(call.agent),
        "Tokens read": number(read),
        "Tokens written": number(written),
        "Tokens uncached": number(uncached),
        "Cost ($)": money(call.cost_usd),
        "Paid again ($)": money(broke.lost_usd) if broke else Cell(None, None, "td.figure"),
        "Break": cause(broke.cause if broke else None),
    }
