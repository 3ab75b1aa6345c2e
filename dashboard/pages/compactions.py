"""What each compaction freed and cost, and where compaction went round in circles."""

from functools import partial
from statistics import median

from otelctx.storage import queries
from otelctx.storage.queries.events import Refetching
from otelctx.text import counted, share

from ..markup import Content, section, tag, tile
from ..parts import charts, compaction
from ..parts.cards import alert_card, notice
from ..parts.controls import Pager, search
from ..parts.tables import Row, number, table, text
from ..view import View
from ..words import amount

DRAWN = 12
EPISODES = 3  # on a page
REFETCHED = "results that a compaction took out, and the agent then asked for again"


def page(view: View) -> Content:
    db, scope, needle = view.db, view.scope, view.params.get("q", "")
    totals = queries.compaction_totals(db, scope, needle)
    episodes = [alert for alert in queries.alerts(db, scope, None, needle) if alert.kind == "compaction_thrash"]
    box = tag("div.controls", search(view))
    if not totals.count and not episodes:
        if needle:
            return box, notice("No compaction matches", "Try fewer words.")
        return notice("No compactions", "They appear here when an agent summarises its history or clears old results.")
    latest = queries.compactions(db, scope, search=needle)
    freed = [part for one in latest if (part := compaction.freed(one)) is not None]
    firing, again = sum(alert.state == "firing" for alert in episodes), Refetching.among(latest)
    unseen = any(one.lacks_summariser for one in latest)
    cost = "cache rebuilds, and the summarisers that were seen" if unseen else "summariser calls and cache rebuilds"
    apart = f", about {counted(again.calls_apart, 'call')} apart" if again.calls_apart else ""
    fetched = f"after {again.after:,} of {counted(again.of, 'compaction')}{apart}"
    of = f", over the latest {len(latest):,}" if totals.count > len(latest) else ""
    which = f"the latest {DRAWN}" if totals.count > DRAWN else ""
    pager = Pager.of(view, "episodes", EPISODES)
    cards = [alert_card(view, alert) for alert in episodes[pager.offset :][:EPISODES]]
    return (
        box,
        tag(
            "div.tiles",
            tile("Compactions", f"{totals.count:,}", f"{totals.failed:,} failed"),
            tile("Cost", amount(totals.cost_usd, totals.unpriced), cost),
            tile("Freed", share(max(median(freed), 0)) if freed else "unknown", f"of the context, at the median{of}"),
            tile("Fetched again", amount(again.usd), fetched) if again.after else None,
            tile("Thrash episodes", f"{len(episodes):,}", f"{firing:,} still firing", bad=bool(firing)),
        ),
        section("Thrash episodes", pager.links(len(episodes)), cards) if episodes else None,
        section("Before and after", which, charts.before_and_after(latest[:DRAWN][::-1])) if latest else None,
        table(view, "Fetched again", partial(_tool_row, again), [*again.tokens], note=REFETCHED)
        if again.after
        else None,
        table(
            view,
            "Compactions",
            partial(compaction.row, view),
            partial(queries.compactions, db, scope, search=needle),
            count=totals.count,
            note="latest first; sizes are in tokens",
        ),
    )


def _tool_row(again: Refetching, tool: str) -> Row:
    return {
        "Tool": text(tool),
        "Tokens": number(again.tokens[tool]),
        "After compactions": number(again.compactions[tool]),
    }
