"""Who pays: the table of `otelctx report --by`, with a chart."""

from datetime import date, timedelta
from functools import partial
from html import escape

from markupsafe import Markup

from otelctx.records.tags import written
from otelctx.report import breakdown, waiting
from otelctx.storage import queries
from otelctx.storage.queries import Breakdown, Spend
from otelctx.storage.queries.breakdown import BUILT_IN, TAG_PREFIX, tag_of
from otelctx.text import counted, dollars, printable

from ..markup import Content, prose, tag, tile
from ..palette import ALARM, WRITTEN
from ..parts.cards import swatch
from ..parts.charts import AXIS, plot
from ..parts.controls import switch
from ..parts.tables import LENGTH, Row, money, number, percent, table, text, waited
from ..view import View
from ..words import amount, shortened

LISTED = LENGTH - 2  # values, which with the others and the untagged fill a page
DRAWN = 12  # bars
BAR_NAME = 28  # characters
KEYS = 20  # of tags that are offered


def page(view: View) -> Content:
    db, scope = view.db, view.scope
    tags = queries.recent_tags(db, scope)
    # Those with fewest values first: a tenant before a user.
    ranked = sorted(tags, key=lambda key: (len(tags[key]) < 2 or key in scope.tags, len(tags[key])))[:KEYS]
    keys = [key if tag_of(key) == key else TAG_PREFIX + key for key in ranked] + [*BUILT_IN]
    by = view.params.get("by") or view.pinned("by", keys[0])
    plan = queries.appraisal(db, scope, queries.standings(db, scope, view.ignores)).plan
    found = queries.breakdown(db, by, scope, plan, LISTED, view.locate)

    def rows(limit: int | None, offset: int) -> list[tuple[str, Spend]]:
        return breakdown.named(found if limit else queries.breakdown(db, by, scope, plan, None, view.locate))[offset:]

    total = found.total
    return (
        tag("div.controls", switch(view, "by", {key: key for key in (*keys, by)}, by)),
        tag("h1", breakdown.headline(found)),
        tag(
            "div.tiles",
            tile("Spent", amount(total.cost_usd, total.unpriced), f"on {counted(total.calls, 'call')}"),
            tile("Recoverable", amount(total.saving_usd), "by following the plan"),
            tile("Time lost", waiting.in_all(total.wait), "waiting for what could have been read"),
        ),
        _chart(found),
        table(view, "Spend", partial(_row, view, by), rows, note="the download has every value" * bool(found.others)),
        [tag("p.quiet", prose(note)) for note in breakdown.notes(db, scope, found)],
    )


def _row(view: View, by: str, named: tuple[str, Spend]) -> Row:
    name, part = named
    return {
        "Value": text(name, _link(view, by, part.value) if part.value else ""),
        "Calls": number(part.calls),
        "Spent ($)": money(part.cost_usd, part.unpriced),
        "Hit rate (%)": percent(part.hit_rate),
        "Recoverable ($)": money(part.saving_usd),
        **waited(part.wait),
    }


def _link(view: View, by: str, value: str) -> str:
    """To the overview of its calls."""
    if (key := tag_of(by)) is not None:
        return view.link("", tag=written(view.scope.tags | {key: value}))
    if by == "day":
        return view.link("", since=value, until=date.fromisoformat(value) + timedelta(1))
    return "" if by == "prompt" else view.link("", **{by: value})


def _chart(found: Breakdown) -> tuple[Markup, Markup] | None:
    rows = breakdown.named(found)[:DRAWN]
    if priced := any(part.cost_usd for _, part in rows):
        saved = [min(max(part.saving_usd or 0, 0), part.cost_usd or 0) for _, part in rows]
        rest = [(part.cost_usd or 0) - usd for (_, part), usd in zip(rows, saved, strict=True)]
        series = {"The rest": (WRITTEN, rest), "Recoverable": (ALARM, saved)}
    elif any(seconds := [part.wait.seconds if part.wait else 0 for _, part in rows]):
        series = {"Time lost": (ALARM, seconds)}
    else:
        return None
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "x": amounts,
            "marker": {"color": colour},
            "hovertext": [f"{label}: {dollars(it) if priced else waiting.lasting(it)}" for it in amounts],
            "hoverinfo": "text",
        }
        for label, (colour, amounts) in series.items()
    ]
    names = [escape(shortened(printable(name), BAR_NAME), quote=False) for name, _ in rows]
    yaxis = {"tickvals": [*range(len(rows))], "ticktext": names, "autorange": "reversed", "showgrid": False}
    layout = {
        "height": 60 + 26 * len(rows),
        "xaxis": AXIS | {"fixedrange": True} | ({"tickprefix": "$"} if priced else {"ticksuffix": " s"}),
        "yaxis": AXIS | yaxis | {"fixedrange": True, "ticklabelstandoff": 8},
    }
    legend = [swatch(f"background: {colour}", label) for label, (colour, _) in series.items()]
    return plot(f"Spend by {found.by}", traces, layout, found.by), tag("div.legend", legend)
