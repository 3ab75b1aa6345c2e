"""What is wasting money, and what to change."""

import streamlit as st
from markupsafe import Markup

from otelctx.analysis.advice import Advice, appraise, highlights
from otelctx.storage import queries
from otelctx.storage.queries import Problem, Totals
from otelctx.text import counted, dollars

from ..markup import Content, dotted, heading, show, tag, tile
from ..palette import title
from ..parts import charts
from ..parts.cards import advice_card, alert_card, blind_spots, folded, problem_card
from ..view import View
from ..words import amount, lost, percent

TOP = 5
ADVISED = 3


def page(view: View) -> None:
    appraisal = appraise(queries.traffic(view.db, view.scope))
    overview = queries.overview(view.db, view.scope)
    problems = queries.problems(view.db, view.scope, TOP)
    firing = [alert_card(view, alert) for alert in queries.alerts(view.db, view.scope) if alert.state == "firing"]
    show(_verdict(view, overview.totals, problems), _tiles(overview.totals), folded(firing, 2, "firing"))

    left, right = st.columns([11, 9], gap="medium") if problems else (st.container(),) * 2
    with left:
        if problems:
            count = queries.problem_count(view.db, view.scope)
            every = tag("a", f"See all {count:,}", href=view.link("problems")) if count > TOP else None
            cards = [problem_card(view, one, appraisal.saving(one.id, one.lost_tokens)) for one in problems]
            show(heading("Problems", dotted("costliest first", every)), cards)
    with right:
        charts.waste("Waste by cause", queries.waste_over_time(view.db, view.scope))
    # Advice is long, so it goes in whichever column has the room.
    roomy, other = (left, right) if len(problems) < 3 else (right, left)
    with roomy:
        show(_advice(view, appraisal.advice))
    with other:
        show(blind_spots(overview))


def _advice(view: View, advice: list[Advice]) -> Content:
    """What the report shows leads, and the rest is folded away."""
    leading = highlights(advice)[:ADVISED]
    cards = [advice_card(view, one) for one in (*leading, *(one for one in advice if one not in leading))]
    note = "from replaying your latest calls; savings may overlap"
    return (heading("Advice", note), folded(cards, len(leading), "to read")) if cards else None


def _verdict(view: View, totals: Totals, problems: list[Problem]) -> Markup:
    if not problems:
        return tag("h1", "No cache problems found" if totals.measured else "No call could be measured")
    top = problems[0]
    link = tag("a", title(top.cause), " in ", tag("span.name", top.agent), href=view.link("problems", id=top.id))
    return tag("h1", "Biggest waste: ", link, f", {lost(top.loss)}")


def _tiles(totals: Totals) -> Markup:
    waste, saved, left_out = totals.waste, totals.saved_usd, totals.unmeasured + totals.unpriced
    part = f"{percent(waste.usd / totals.cost_usd)} of spend, in " if waste.usd and totals.cost_usd else ""
    hit_rate = "unknown" if totals.hit_rate is None else percent(totals.hit_rate)
    if saved is not None and saved < 0:
        caching = tile("Lost by caching", dollars(-saved), "more than with no cache", bad=True)
    else:
        caching = tile("Saved by caching", amount(saved), "against no cache")
    wasted = lost(waste) if totals.measured else "unknown"
    return tag(
        "div.tiles",
        tile("Wasted", wasted, f"{part}{counted(waste.breaks, 'cache break')}", bad=bool(waste.breaks)),
        tile("Spent", amount(totals.cost_usd, left_out), f"{totals.prompt_tokens:,} prompt tokens"),
        tile("Hit rate", hit_rate, "of prompt tokens read from cache"),
        caching,
        tile("Calls", f"{totals.calls:,}", f"{totals.unmeasured:,} unmeasured, {totals.unpriced:,} unpriced"),
    )
