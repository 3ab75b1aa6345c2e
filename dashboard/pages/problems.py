"""Every problem."""

from functools import partial

from otelctx.records.problems import SHORT_ID
from otelctx.report import wording
from otelctx.storage import queries
from otelctx.storage.queries import Problem

from ..markup import Content, prose, tag
from ..parts.cards import lead, status_badge
from ..parts.tables import Cell, Row, captioned, cause, money, number, sentence, table, text, time, unshown, waited
from ..view import View


def page(view: View) -> Content:
    return table(
        view,
        "Problems",
        partial(_row, view),
        lambda limit, offset: queries.problems(view.db, view.scope, limit, view.ignores, offset),
        count=queries.problem_count(view.db, view.scope),
        note="open ones first, by cost",
        empty=("No call has had a cache break. See the ", tag("a", "Overview", href=view.link("")), " for a verdict."),
    )


def _row(view: View, problem: Problem) -> Row:
    saving, clue = problem.standing.fix_saves, lead(problem.trigger, problem.server_reasons)
    return {
        "Cause": captioned(
            cause(problem.cause, view.link("problems", id=problem.id)), "; ".join(filter(None, (problem.where, clue)))
        ),
        "Status": Cell(problem.standing.status, status_badge(problem)),
        "Lost ($)": money(problem.lost_usd, problem.unpriced),
        **(waited(problem.wait) if problem.wait else dict.fromkeys(waited(None), unshown(None))),
        "Agent": text(problem.agent),
        "Place": unshown(problem.where),
        "Lead": unshown(clue),
        "Tokens": number(problem.lost_tokens),
        "Calls": number(problem.calls),
        "Last seen": time(problem.last_seen),
        "Id": text(problem.id[:SHORT_ID]),
        "Fix": sentence(problem.fix)._replace(
            shown=tag("span.good", f"Fixed, which saves {wording.fix_saves(saving)}.") if saving else prose(problem.fix)
        ),
    }
