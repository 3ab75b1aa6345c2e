"""Every problem, and one in full."""

from functools import partial

import streamlit as st

from otelctx.analysis.advice import appraise
from otelctx.records.stored import StoredCall
from otelctx.storage import queries
from otelctx.storage.queries import Affected, Problem
from otelctx.storage.queries.problems import RECENT_BREAKS
from otelctx.text import counted, period

from ..markup import dotted, facts, heading, prose, show, tag, tile
from ..parts import charts
from ..parts.call import findings
from ..parts.cards import cause_label, fix, notice, saves, verdicts
from ..parts.prefix_map import prefix_map
from ..parts.tables import Row, cause, money, number, table, text, time
from ..view import View
from ..words import lost

LISTED = 200


def page(view: View) -> None:
    if "id" not in view.params:
        _listing(view)
    elif problem := queries.problem(view.db, view.params["id"], view.scope):
        _problem(view, problem)
    else:
        why = "It is outside these filters, or its calls have been pruned. "
        show(notice("This problem has no breaks here", why, tag("a", "See all problems", href="/problems")))


def _listing(view: View) -> None:
    found = queries.problems(view.db, view.scope, LISTED)
    note = (
        f"the {LISTED} costliest"
        if len(found) == LISTED
        else "costliest first; each is the breaks with one agent, cause and place"
    )
    table("Problems", partial(_listed, view), found, note, "No cache problems found.", whole=True)


def _listed(view: View, problem: Problem) -> Row:
    return {
        "Cause": cause(problem.cause, view.link("problems", id=problem.id)),
        "Agent": text(problem.agent),
        "Place": text(problem.where),
        "Wasted ($)": money(problem.lost_usd, problem.unpriced),
        "Tokens": number(problem.lost_tokens),
        "Calls": number(problem.calls),
        "Last seen": time(problem.last_seen),
        "Fix": text(problem.fix)._replace(shown=prose(problem.fix), spec="td.wrapped"),
    }


def _problem(view: View, problem: Problem) -> None:
    place = problem.where and (" at ", tag("code", problem.where))
    seen = period(problem.first_seen, problem.last_seen)
    show(
        tag("h1", cause_label(problem.cause), place),
        tag("p.quiet", dotted(tag("span.name", problem.agent), ", ".join(problem.models), seen)),
        tag(
            "div.summary",
            tile("Wasted", lost(problem.loss), _extent(problem), bad=True),
            tag(
                "div.card",
                tag("p", problem.detail),
                verdicts(problem),
                fix(problem.fix),
                saves(appraise(queries.traffic(view.db, view.scope)).saving(problem.id, problem.lost_tokens)),
                problem.call_site and tag("p", tag("span.quiet", "Called from "), tag("code", problem.call_site)),
            ),
        ),
    )
    if found := queries.prefix_map(view.db, problem.call):
        link = tag("a", "Open this call", href=view.link_to(found.call))
        note = dotted(
            "the break described above", "blocks are sized by estimated tokens" if found.columns else None, link
        )
        show(heading("Prefix map", note), tag("div.card", prefix_map(found), facts(findings(found.call))))

    left, right = st.columns(2, gap="medium")
    with left:
        charts.waste("Trend", queries.waste_over_time(view.db, view.scope, problem.id))
    with right:
        which = f"of the latest {RECENT_BREAKS:,} breaks" if problem.calls > RECENT_BREAKS else ""
        table("Conversations", partial(_affected, view), queries.affected(view.db, problem.id, view.scope), which)
    which = f"the latest {LISTED}" if problem.calls > LISTED else "latest first"
    table("Breaks", partial(_break, view, problem), queries.breaks(view.db, problem.id, view.scope, LISTED), which)


def _affected(view: View, one: Affected) -> Row:
    return {
        "Conversation": text(one.conversation, view.link("conversations", id=one.conversation)),
        "Wasted ($)": money(one.loss.usd, one.loss.unpriced),
        "Tokens": number(one.loss.tokens),
        "Breaks": number(one.loss.breaks),
    }


def _break(view: View, problem: Problem, call: StoredCall) -> Row:
    broke = call.cache_break
    assert broke
    return {
        "Call": time(call.started, view.link_to(call)),
        "Conversation": text(call.conversation),
        "Wasted ($)": money(broke.lost_usd),
        "Tokens": number(broke.lost_tokens),
        "What happened": text(broke.detail)._replace(spec="td.wrapped"),
    } | ({"Server's verdict": text(call.server_reason)} if problem.server_reasons else {})


def _extent(problem: Problem) -> str:
    size = "price unknown," if problem.lost_usd is None else counted(problem.lost_tokens, "token")
    return f"{size} on {counted(problem.calls, 'call')}"
