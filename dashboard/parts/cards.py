"""Findings, each as a small block of HTML."""

from collections.abc import Iterable

from markupsafe import Markup

from otelctx.analysis.causes.triggers import TRIGGERS
from otelctx.analysis.plan import Advice, Appraisal, Step
from otelctx.analysis.wording import listing
from otelctx.records.events import Alert
from otelctx.records.problems import SHORT_ID
from otelctx.report import waiting, wording
from otelctx.report.readable import STATES
from otelctx.storage.queries import Headline, Overview, Problem
from otelctx.text import counted

from ..markup import Content, dotted, joined, prose, section, tag
from ..palette import look, title
from ..view import View
from ..words import amount, lost

THRASH = {
    "refill": "the window refills at once",
    "ineffective": "it frees too little",
    "failing": "it keeps failing",
    "clearing": "old content is cleared on every call",
    "no_progress": "repeats refill the window",
}
ALERTS = {"waste_rate": "Fast losses", "new_problem": "New problem", "regression": "Regression"}


def swatch(style: str, label: Content) -> Markup:
    return tag("span.key", tag("i", style=style), label)


def cause_label(cause: str, href: str = "") -> Markup:
    return swatch(look(cause).css, tag("a" if href else "span", title(cause), href=href))


def notice(headline: str, *content: Content) -> Markup:
    return tag("section.notice", tag("h2", headline), tag("div", content))


def labelled(label: str, text: str | None) -> Markup | None:
    return tag(f"p.labelled.{label.lower()}", tag("b", f"{label} "), prose(text)) if text else None


def lead(trigger: str | None, verdicts: Iterable[str | None]) -> str:
    """What the server said of a miss, and what came just before it. In an agent's log these are the only clues."""
    said = ", ".join(filter(None, verdicts))
    after = f"after {TRIGGERS[trigger].event}" if trigger in TRIGGERS else ""
    return "; ".join(filter(None, (said and f"the server said {said}", after)))


def place(problem: Headline) -> Content:
    """Where the request changed, or else what came just before the miss."""
    return ("at ", tag("code", problem.where)) if problem.where else lead(problem.trigger, [])


def status_badge(problem: Problem) -> Markup:
    status = problem.standing.status
    return tag(f"span.badge.{status}", status.capitalize(), title=wording.status(problem))


def remedy(problem: Problem, appraisal: Appraisal | None, whole: bool = False) -> Content:
    """What is wrong, the fix, and what that saves. Unless `whole`, a closed problem gives only its outcome."""
    standing = problem.standing
    saved = labelled("Saved", wording.fix_saves(standing.fix_saves)) if standing.fix_saves else None
    if not (standing.open or whole):
        return tag("p.quiet", wording.status(problem)), saved
    reasons = dotted(*(tag("code", reason) for reason in problem.server_reasons))
    return (
        tag("p", prose(problem.detail)),
        reasons and tag("p", tag("span.quiet", "The server said "), reasons),
        labelled("Waiting", waiting.added(problem.wait)) if problem.wait or whole else None,
        labelled("Fix", problem.fix),
        labelled("Saves", wording.saving(appraisal, problem)) if appraisal and standing.open else None,
        saved,
    )


def problem_card(view: View, problem: Problem, appraisal: Appraisal | None = None) -> Markup:
    about = dotted(
        problem.agent, place(problem), counted(problem.calls, "call"), wording.falls_on(problem), problem.id[:SHORT_ID]
    )
    return tag(
        "article.card.problem",
        tag(
            "div.top",
            tag("h3", cause_label(problem.cause, view.link("problems", id=problem.id))),
            status_badge(problem),
            tag("span.quiet.grow", about),
            tag("b.sum", lost(problem.loss)),
        ),
        remedy(problem, appraisal),
        data_key=problem.id,
    )


def alert_card(view: View, alert: Alert, linked: bool = True) -> Markup:
    if alert.kind == "compaction_thrash":
        headline = f"Compaction thrash: {THRASH.get(alert.reason, alert.reason)}"
    else:
        headline = f"{ALERTS[alert.kind]}: {title(alert.reason).lower()}"
    href = ""
    if linked and alert.problem:
        href = view.link("problems", id=alert.problem)
    elif linked and alert.conversation:
        href = view.link("conversations", id=alert.conversation, alert=alert.id)
    state = "announced" if alert.is_notice else STATES[alert.state]
    about = dotted(alert.agent, wording.alert_period(alert), counted(alert.calls, "call"))
    return tag(
        f"article.card.alert.{state}",
        tag(
            "div.top",
            tag(f"span.badge.{state}", state.capitalize()),
            tag("h3", tag("a" if href else "span", headline, href=href)),
            tag("span.quiet.grow", about),
            None if alert.usd is None else tag("b.sum", amount(alert.usd)),
        ),
        tag("p", prose(alert.message)),
        labelled("Fix", alert.fix),
        data_key=alert.id,
    )


def step_card(view: View, number: int, step: Step) -> Markup:
    problems = [tag("a", f"problem {id[:SHORT_ID]}", href=view.link("problems", id=id)) for id in step.problems]
    saves = counted(step.tokens, "token") if step.saving_usd is None else amount(step.saving_usd)
    return tag(
        "article.card.step",
        tag("div.top", tag("h3.grow", f"{number}. {step.title}"), tag("b.sum", f"saves {saves}")),
        tag("p", prose(step.how)),
        labelled("Spares", waiting.spared(step.wait)),
        tag("p.quiet", dotted(listing(step.agents), listing(step.models), step.basis, *problems)),
        data_key=f"step {number}",
    )


def advice_card(view: View, advice: Advice) -> Markup:
    href = view.link("problems", id=advice.problem)
    overlap = advice.problem and tag("a", f"spares problem {advice.problem[:SHORT_ID]}", href=href)
    cut_short = any(name not in advice.detail for name in advice.names)
    return tag(
        "article.card.advice",
        tag("div.top", tag("h3.grow", advice.title), tag("b.sum", f"saves {advice.summary}")),
        tag("p.quiet", dotted(advice.agent, advice.model, overlap)),
        tag("p", prose(advice.detail)),
        tag("details", tag("summary", f"All {len(advice.names):,}"), ", ".join(advice.names)) if cut_short else None,
        tag("p.quiet", "Assumption: ", prose(advice.assumption)),
        data_key=f"{advice.kind} {advice.agent} {advice.model}",
    )


def folded(cards: list[Markup], shown: int, kind: str = "") -> Markup:
    """The first few, and the rest behind a click."""
    rest = tag("details.rest", tag("summary", f"{len(cards) - shown:,} more {kind}".strip()), cards[shown:])
    return joined((cards[:shown], rest if cards[shown:] else None))


def blind_spots(overview: Overview) -> Markup | None:
    lines = [tag("li", line) for line in wording.not_measured(overview)]
    return section("Not measured", "", tag("ul", lines)) if lines else None
