"""Two releases or periods side by side, as `otelctx compare` gives them."""

from markupsafe import Markup

from otelctx.records.problems import SHORT_ID
from otelctx.report import comparison, waiting
from otelctx.storage import queries
from otelctx.storage.queries import Comparison, Headline, Release

from ..markup import Content, dotted, prose, section, tag
from ..parts.cards import cause_label, labelled, notice, place
from ..parts.tables import Cell, Row, money, number, percent, table, text, time
from ..view import View

RELEASES = 100
SIDES = ("before", "after")
HINT = "Each is a release, a day such as `2026-12-01`, or a period such as `14d..7d` or `7d..`."
HOW = (
    "Enter two days or periods above. To compare deploys, set `OTELCTX_RELEASE` in each, to a version or a commit. "
    "The latest two releases of an agent then appear here."
)


def page(view: View) -> Content:
    releases = queries.releases(view.db, view.scope, RELEASES)
    pairs = [(release.previous, release.name) for release in releases if release.previous]
    latest = pairs[-1] if pairs else ("", "")
    names = [view.params.get(side) or view.pinned(side, name) for side, name in zip(SIDES, latest, strict=True)]
    found: Content = notice("Nothing to compare yet", prose(HOW))
    if all(names):
        try:
            before, after = (comparison.chosen(view.db, name, view.scope) for name in names)
            found = _comparison(view, queries.compare(view.db, before, after, view.ignores), names)
        except ValueError as error:
            found = tag("p.unjudged", str(error))
    listed = table(view, "Releases", lambda it: _release(view, it), releases[::-1], note="latest first", length=10)
    return _form(view, names, releases), found, listed if releases else None


def _form(view: View, names: list[str], releases: list[Release]) -> Markup:
    fields = [
        tag("label", side.capitalize(), tag("input", name=side, value=name, list="releases", required="required"))
        for side, name in zip(SIDES, names, strict=True)
    ]
    known = tag("datalist", [tag("option", value=release.name) for release in reversed(releases)], id="releases")
    rest = tag("button", "Compare"), tag("span.quiet", prose(HINT))
    return tag("form.controls", fields, known, rest, action=view.link("compare"), data_key=repr(names))


def _comparison(view: View, found: Comparison, names: list[str]) -> Content:
    def figures(label: str) -> Row:
        sides = (comparison.ROWS[label](side) for side in (found.before, found.after))
        return {"Figure": text(label)} | {
            side.capitalize(): Cell(it, it, "td.figure") for side, it in zip(SIDES, sides, strict=True)
        }

    reasons = [tag("tr", tag("td.figure", usd), tag("td.wrapped", why)) for usd, why in comparison.reasons(found)]
    # A problem that was fixed has its breaks on the earlier side, which the time and release filters might hide.
    unfiltered = view.without("since", "until", "release")
    return (
        tag("h1", comparison.conclusion(found)),
        (change := waiting.change(found)) and tag("p", change),
        [tag("p.unjudged", note) for note in comparison.left_out(found)],
        tag(
            "div.columns",
            table(view, "Figures", figures, [*comparison.ROWS], note=f"from {names[0]} to {names[1]}"),
            reasons
            and section("Change in the cost of a call", "", tag("div.rows", tag("table", tag("tbody", reasons)))),
        ),
        [
            section(comparison.OUTCOMES[outcome], "", [_card(unfiltered, found, it, outcome) for it in problems])
            for outcome, problems in found.problems.items()
            if problems
        ],
    )


def _card(view: View, found: Comparison, problem: Headline, outcome: str) -> Markup:
    """It tells of the two sides only. How the problem stands today is on its own page."""
    about = dotted(
        problem.agent, place(problem), problem.id[:SHORT_ID], "ignored" if problem.id in found.ignored else None
    )
    title = tag("h3", cause_label(problem.cause, view.link("problems", id=problem.id)))
    return tag(
        "article.card.problem",
        tag("div.top", title, tag("span.quiet.grow", about)),
        tag("p", prose(problem.detail)),
        [labelled(label, text) for label, text in comparison.showings(found, problem).items()],
        None if outcome == "fixed" else labelled("Fix", problem.fix),
        data_key=problem.id,
    )


def _release(view: View, release: Release) -> Row:
    totals = release.totals
    link = view.link("compare", before=release.previous, after=release.name) if release.previous else ""
    return {
        "Release": text(release.name, link),
        "Cost per call ($)": money(totals.cost_per_call_usd),
        "Hit rate (%)": percent(totals.hit_rate),
        "Calls": number(totals.calls),
        "Cost of the deploy ($)": money(release.deploy.usd, release.deploy.unpriced),
        "First seen": time(release.first_seen),
        "Last seen": time(release.last_seen),
    }
