"""Findings, each as a small block of HTML."""

from markupsafe import Markup

from otelctx.analysis.advice import Advice, Saving
from otelctx.records.events import Alert
from otelctx.report.readable import HEALTH
from otelctx.storage.queries import Overview, Problem
from otelctx.text import counted, period

from ..markup import Content, dotted, heading, joined, prose, tag
from ..palette import look, title
from ..view import View
from ..words import lost

THRASH = {
    "refill": "the window refills at once",
    "ineffective": "it frees too little",
    "failing": "it keeps failing",
    "clearing": "old content is cleared on every call",
}


def swatch(style: str, label: Content) -> Markup:
    return tag("span.key", tag("i", style=style), label)


def cause_label(cause: str, href: str = "") -> Markup:
    return swatch(look(cause).css, tag("a" if href else "span", title(cause), href=href))


def notice(headline: str, *content: Content) -> Markup:
    return tag("section.notice", tag("h2", headline), tag("div", content))


def fix(text: str) -> Markup:
    return tag("p.fix", tag("b", "Fix "), prose(text))


def saves(saving: Saving) -> Markup:
    needs = [tag("p.fix", tag("b", "Needs "), prose(step)) for step in saving.steps]
    return joined((needs, tag("p.saving", tag("b", "Saves "), saving.summary)))


def verdicts(problem: Problem) -> Markup | None:
    """What the provider said of its latest breaks. In a transcript, this is often the only clue."""
    reasons = dotted(*(tag("code", reason) for reason in problem.server_reasons))
    return tag("p", tag("span.quiet", "The server said "), reasons) if reasons else None


def problem_card(view: View, problem: Problem, saving: Saving) -> Markup:
    place = problem.where and ("at ", tag("code", problem.where))
    return tag(
        "article.card.problem",
        tag(
            "div.top",
            tag("h3", cause_label(problem.cause, view.link("problems", id=problem.id))),
            tag("span.quiet.grow", dotted(tag("span.name", problem.agent), place, counted(problem.calls, "call"))),
            tag("b.sum", lost(problem.loss)),
        ),
        tag("p", problem.detail),
        verdicts(problem),
        fix(problem.fix),
        saves(saving),
    )


def alert_card(view: View, alert: Alert, linked: bool = True) -> Markup:
    if alert.kind == "compaction_thrash":
        headline = f"Compaction thrash: {THRASH.get(alert.reason, alert.reason)}"
    else:
        headline = f"Fast waste: {title(alert.reason).lower()}"
    href = ""
    if linked and alert.problem:
        href = view.link("problems", id=alert.problem)
    elif linked and alert.conversation:
        href = view.link("conversations", id=alert.conversation)
    return tag(
        f"article.card.alert.{alert.state}",
        tag(
            "div.top",
            tag("span.badge", alert.state.capitalize()),
            tag("h3", tag("a" if href else "span", headline, href=href)),
            tag("span.quiet.grow", dotted(tag("span.name", alert.agent), period(alert.started, alert.ended))),
        ),
        tag("p", alert.message),
        fix(alert.fix),
    )


def advice_card(view: View, advice: Advice) -> Markup:
    overlap = advice.problem and tag("a", "overlaps a problem's waste", href=view.link("problems", id=advice.problem))
    return tag(
        "article.card.advice",
        tag(
            "div.top", tag("h3.grow", advice.title), tag("b.sum", f"saves {advice.summary}") if advice.change else None
        ),
        tag("p.quiet", dotted(tag("span.name", advice.agent), advice.model, overlap)),
        tag("p", prose(advice.detail)),
        tag("p.quiet", "Assumption: ", advice.assumption),
    )


def folded(cards: list[Markup], shown: int, noun: str) -> Markup:
    """The first few, and the rest behind a click."""
    rest = tag("details", tag("summary", f"{len(cards) - shown:,} more {noun}"), cards[shown:])
    return joined((cards[:shown], rest if cards[shown:] else None))


def blind_spots(overview: Overview) -> Markup | None:
    totals, models = overview.totals, ", ".join(overview.unpriced_models)
    gaps = {
        "unmeasured: the response held no usage": totals.unmeasured,
        f"unpriced, and left out of every dollar figure: {models}. Give prices in OTELCTX_MODELS": totals.unpriced,
        "refused by the provider": totals.refused,
        "from transcripts, which show no system prompt or tools": totals.from_transcripts,
        "skipped as damaged or unreadable": overview.health.get("unreadable", 0),
        **{fate: overview.health.get(what, 0) for what, fate in HEALTH.items()},
    }
    lines = [tag("li", f"{counted(n, 'call')} {fate}.") for fate, n in gaps.items() if n]
    return joined((heading("What these figures miss"), tag("ul", lines))) if lines else None
