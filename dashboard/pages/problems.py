"""Every problem."""

from functools import partial

from otelctx.analysis.plan import Appraisal
from otelctx.records.problems import SHORT_ID
from otelctx.report import templates, wording
from otelctx.storage import queries
from otelctx.storage.queries import Problem

from ..markup import Content, dotted, prose, tag
from ..parts.cards import lead, status_badge
from ..parts.tables import (
    BLANK,
    Cell,
    Row,
    captioned,
    cause,
    money,
    names,
    number,
    sentence,
    table,
    text,
    time,
    unshown,
    waited,
)
from ..parts.template import source
from ..view import View


def page(view: View) -> Content:
    db, scope = view.db, view.scope
    standings = queries.standings(db, scope, view.ignores)
    return table(
        view,
        "Problems",
        partial(_row, view, queries.appraisal(db, scope, standings, view.locate)),
        lambda limit, offset: queries.ranked_problems(db, scope, standings, limit, offset),
        count=queries.problem_count(db, scope),
        note="open ones first, by cost",
        empty=("No call has had a cache break. See the ", tag("a", "Overview", href=view.link("")), " for a verdict."),
    )


def _row(view: View, appraisal: Appraisal, problem: Problem) -> Row:
    saving, clue = problem.standing.fix_saves, lead(problem.trigger, problem.server_reasons)
    _, regions = templates.of_problem(appraisal.templates, problem.id)
    sources = dict.fromkeys(it.source for it in regions if it.source.place)
    return {
        "Cause": captioned(
            cause(problem.cause, view.link("problems", id=problem.id)), "; ".join(filter(None, (problem.where, clue)))
        ),
        "Status": Cell(problem.standing.status, status_badge(problem)),
        "Lost ($)": money(problem.lost_usd, problem.unpriced),
        "Saving ($)": money(appraisal.saving(problem.id, problem.cause).usd) if problem.standing.open else BLANK,
        **(waited(problem.wait) if problem.wait else dict.fromkeys(waited(None), unshown(None))),
        "Agent": text(problem.agent),
        "Model": names(problem.models),
        "Place": unshown(problem.where),
        "Lead": unshown(clue),
        "Tokens": number(problem.lost_tokens),
        "Calls": number(problem.calls),
        "Last seen": time(problem.last_seen),
        "Id": text(problem.id[:SHORT_ID]),
        "Fix": sentence(problem.fix)._replace(
            shown=tag("span.good", f"Done, which saves {wording.fix_saves(saving)}.") if saving else prose(problem.fix)
        ),
        "Source": Cell("; ".join(it.place or "" for it in sources), dotted(*map(source, sources)), beneath=True),
    }
