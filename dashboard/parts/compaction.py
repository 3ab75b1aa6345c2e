"""One compaction, as a row or on a call's card."""

from markupsafe import Markup

from otelctx.records.events import Compaction
from otelctx.storage.queries import Timeline
from otelctx.text import counted

from ..markup import dotted, facts, tag
from ..view import View
from ..words import amount, lasting, size
from .tables import BLANK, Cell, Row, money, number, percent, seconds, text, time

KINDS = {"summary": "Summary", "context_edit": "Context edit"}
_OF_A_RESULT = ("After", "Freed (%)", "Re-injected", "Messages summarised", "Messages kept")  # which a failure lacks


def freed(one: Compaction) -> float | None:
    return 1 - one.post_tokens / one.pre_tokens if one.pre_tokens and one.post_tokens is not None else None


def particulars(one: Compaction) -> Markup:
    put_back = f"{one.reinjected_tokens:,} re-injected" if one.reinjected_tokens else None
    summarised = one.messages_summarised and f"{counted(one.messages_summarised, 'message')} summarised"
    why = "the cache rebuild alone, since the summariser's call was not seen" if one.lacks_summariser else None
    summariser = None if one.summariser_usd is None else f"{amount(one.summariser_usd)} of it for the summariser"
    return facts(
        {
            "Compaction": dotted(_kind(one), summarised or None, lasting(one.duration) if one.duration else None),
            "Tokens": None if one.failed else dotted(f"{size(one.pre_tokens)} to {size(one.post_tokens)}", put_back),
            "Its cost": dotted(amount(one.cost_usd, one.lacks_summariser), why, summariser),
            "Fetched again": dotted(_by_tool(one), amount(one.refetched_usd) if one.refetched_usd else None),
        }
    )


def row(view: View, one: Compaction) -> Row:
    return {
        "Time": time(one.time, view.link("conversations", id=one.conversation, call=one.call)),
        **_figures(one),
        "Agent": text(one.agent),
        "Conversation": text(one.conversation, view.link("conversations", id=one.conversation)),
    }


def row_in(view: View, timeline: Timeline, one: Compaction) -> Row:
    n = timeline.number_of(one)
    link = view.link("conversations", id=one.conversation, call=timeline.entries[n - 1].id)
    return {"Call": Cell(n, tag("a", f"Call {n:,}", href=link)), "Time": time(one.time), **_figures(one)}


def _kind(one: Compaction) -> str:
    failed = one.failed and ": ".join(filter(None, ["failed", (one.failure or "").replace("_", " ")]))
    return ", ".join(filter(None, [KINDS.get(one.kind, one.kind), one.trigger, failed or None]))


def _by_tool(one: Compaction) -> str | None:
    return ", ".join(f"{tokens:,} of {tool}" for tool, tokens in (one.refetched or {}).items()) or None


def _figures(one: Compaction) -> Row:
    part = freed(one)
    row = {
        "Before": number(one.pre_tokens),
        "After": number(one.post_tokens),
        "Freed (%)": percent(part)._replace(shown="it grew") if part and part < 0 else percent(part),
        "Cost ($)": money(one.cost_usd, one.lacks_summariser),
        "Kind": text(_kind(one)),
        "Calls since the last": number(since) if (since := one.calls_since_previous) is not None else BLANK,
        "Fetched again": text(_by_tool(one)),
        "Fetching again ($)": money(one.refetched_usd) if one.refetched_usd else BLANK,
        "Re-injected": number(one.reinjected_tokens),
        "Messages summarised": number(one.messages_summarised),
        "Messages kept": number(one.messages_kept),
        "Took (s)": seconds(one.duration),
    }
    return row | dict.fromkeys(_OF_A_RESULT, BLANK) if one.failed else row
