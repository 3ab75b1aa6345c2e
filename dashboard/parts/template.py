"""A prompt's template: its static text, and the regions that vary."""

from markupsafe import Markup

from otelctx.records.problems import SHORT_ID
from otelctx.records.templates import SourceLine, Template
from otelctx.report import templates
from otelctx.report.templates import Stripe
from otelctx.text import counted

from ..markup import Content, dotted, section, tag
from ..palette import VARIES_LOOKS
from ..view import View
from .cards import swatch

HEADINGS = "Lines", "Holds", "Changes", "Tokens", "Static behind", "Source", "Problem"
FIGURES = "Tokens", "Static behind"


def template_section(view: View, template: Template, problem: str) -> Markup:
    blocks = [*templates.stripes(template)]
    bar = [
        tag("i", style=f"flex: {it.tokens}; {_css(it)}", title=f"{heading}: {it.lines}, {it.looks} {it.varies}".strip())
        for heading, own in blocks
        for it in own
    ]
    head = tag("thead", tag("tr", [tag("th.figure" if it in FIGURES else "th", it) for it in HEADINGS]))
    bodies = [
        tag("tbody", tag("tr", tag("th", heading, colspan=str(len(HEADINGS)))), [_row(view, it, problem) for it in own])
        for heading, own in blocks
    ]
    note = dotted(templates.title(template), counted(len(template.regions), "region"), "tokens are estimates")
    return section(
        "Template", note, tag("div.template", tag("div.bar", bar), tag("div.rows", tag("table", head, bodies)))
    )


def source(found: SourceLine) -> Content:
    note = found.note if found.place else found.note and f"Unknown. {found.note}"
    return [(tag("code", it), " ") for it in (found.place, found.text) if it], note and tag("span.quiet", note)


def _row(view: View, stripe: Stripe, problem: str) -> Markup:
    region = stripe.region
    links = [
        tag("b", "this one", aria_current="true")
        if id == problem
        else tag("a", id[:SHORT_ID], href=view.link("problems", id=id))
        for id in (region.problems if region else ())
    ]
    return tag(
        "tr" if region else "tr.quiet",
        tag("td", stripe.lines),
        tag("td", stripe.looks),
        tag("td", swatch(_css(stripe), stripe.varies or "never")),
        tag("td.figure", f"{stripe.tokens:,}"),
        tag("td.figure", f"{region.static_behind:,}" if region else None),
        tag("td.wrapped", source(region.source) if region else None),
        tag("td", (dotted(*links) or tag("span.quiet", "none")) if region else None),
    )


def _css(stripe: Stripe) -> str:
    return VARIES_LOOKS[stripe.region.varies if stripe.region else None].css
