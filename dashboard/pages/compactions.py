"""What each compaction freed and cost, and where compaction went round in circles."""

from functools import partial
from statistics import median

from otelctx.records.events import Compaction
from otelctx.storage import queries

from ..markup import heading, show, tag, tile
from ..parts import charts
from ..parts.cards import alert_card, folded, notice
from ..parts.tables import Row, money, number, share, table, text, time
from ..view import View
from ..words import amount, percent

DRAWN = 12
KINDS = {"summary": "Summary", "context_edit": "Context edit"}


def page(view: View) -> None:
    totals = queries.compaction_totals(view.db, view.scope)
    episodes = [alert for alert in queries.alerts(view.db, view.scope) if alert.kind == "compaction_thrash"]
    if not totals.count and not episodes:
        show(notice("No compactions", "They appear here when an agent summarises its history or clears old results."))
        return
    compactions = queries.compactions(view.db, view.scope)
    freed = [part for one in compactions if (part := _freed(one)) is not None]
    firing = sum(alert.state == "firing" for alert in episodes)
    show(
        tag(
            "div.tiles",
            tile("Compactions", f"{totals.count:,}", f"{totals.failed:,} failed"),
            tile("Cost", amount(totals.cost_usd, totals.unpriced), "summariser calls and cache rebuilds"),
            tile("Freed", percent(max(median(freed), 0)) if freed else "unknown", "of the context, at the median"),
            tile("Thrash episodes", f"{len(episodes):,}", f"{firing:,} still firing", bad=bool(firing)),
        )
    )
    if episodes:
        show(heading("Thrash episodes"), folded([alert_card(view, alert) for alert in episodes], 3, "to read"))
    if compactions:
        show(heading("Before and after", f"the latest {DRAWN}" if totals.count > DRAWN else ""))
        charts.before_and_after(compactions[:DRAWN][::-1])
    note = f"the latest {len(compactions):,}" if totals.count > len(compactions) else "latest first"
    table("Compactions", partial(_row, view), compactions, f"{note}; sizes are in tokens")


def _freed(one: Compaction) -> float | None:
    return 1 - one.post_tokens / one.pre_tokens if one.pre_tokens and one.post_tokens is not None else None


def _row(view: View, one: Compaction) -> Row:
    kind = [KINDS.get(one.kind, one.kind), one.trigger, "failed" if one.failed else None]
    freed = _freed(one)
    return {
        "Time": time(one.time, view.link("conversations", id=one.conversation, call=one.call or "")),
        "Agent": text(one.agent),
        "Kind": text(", ".join(filter(None, kind))),
        "Before": number(one.pre_tokens),
        "After": number(one.post_tokens),
        "Freed (%)": share(freed)._replace(shown="it grew") if freed and freed < 0 else share(freed),
        "Re-injected": number(one.reinjected_tokens),
        "Messages summarised": number(one.messages_summarised),
        "Messages kept": number(one.messages_kept),
        "Took (s)": number(one.duration, digits=1),
        "Cost ($)": money(one.cost_usd),
    }
