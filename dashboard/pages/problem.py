"""One problem in full."""

import shlex
from functools import partial

from markupsafe import Markup
from msgspec.structs import replace

from otelctx.analysis.plan import Appraisal
from otelctx.records.problems import SHORT_ID
from otelctx.records.stored import StoredCall
from otelctx.records.templates import Region, SourceLine
from otelctx.report import templates, wording
from otelctx.settings import load
from otelctx.storage import queries
from otelctx.storage.queries import Affected, Problem
from otelctx.storage.queries.problems import RECENT_BREAKS
from otelctx.text import counted, period, when

from ..markup import Content, dotted, facts, section, tag, tile
from ..parts import charts
from ..parts.call import findings
from ..parts.cards import advice_card, alert_card, cause_label, folded, lead, notice, place, remedy, status_badge
from ..parts.prefix_map import prefix_map
from ..parts.tables import Row, money, number, sentence, table, text, time
from ..parts.template import source, template_section
from ..view import View
from ..words import lost


def page(view: View) -> Content:
    db, scope, asked = view.db, view.scope, view.params["id"]
    named = queries.problem_ids(db, asked)
    id, standings = named[0] if len(named) == 1 else asked, queries.standings(db, scope, view.ignores)
    if id not in standings:
        return _missing(view, asked, named)
    [problem] = queries.described(db, scope, standings, [id])
    appraisal = queries.appraisal(db, scope, standings, view.locate)
    template, regions = templates.of_problem(appraisal.templates, problem.id)
    own = replace(scope, agent=problem.agent)
    releases = queries.release_starts(db, own, charts.RELEASES)
    alerts = [alert_card(view, it, linked=False) for it in queries.alerts(db, own) if it.problem == problem.id]
    advice = [advice_card(view, it) for it in appraisal.advice if it.problem == problem.id]
    return (
        _summary(problem, appraisal, regions),
        template_section(view, template, problem.id) if template else None,
        _example(view, problem),
        tag(
            "div.columns",
            charts.waste("Trend", queries.waste_over_time(db, scope, problem.id), releases),
            _conversations(view, problem),
        ),
        alerts and section("Alerts", "", folded(alerts, 1)),
        advice and section("Advice", "its saving overlaps this problem's", advice),
        table(
            view,
            "Breaks",
            partial(_break, view, problem.id),
            partial(queries.breaks, db, problem.id, scope),
            count=problem.calls,
            note="latest first",
        ),
    )


def _missing(view: View, asked: str, named: list[str]) -> Markup:
    """`named` are the stored ids that begin with what was asked for."""
    every = tag("a", "See all problems", href=view.link("problems"))
    if len(named) == 1:
        return notice("This problem has no breaks here", "It is outside these filters. ", every)
    if named:
        return notice("Several problems' ids begin like this", "Give more of it than ", tag("code", asked), ". ", every)
    why = " against the report. A problem also goes once all its calls are pruned. "
    return notice("No problem has this id", "Check ", tag("code", asked), why, every)


def _command(*arguments: str) -> str:
    """For another terminal, which may not have this store's setting. A server's URL may hold a password."""
    settings, command = load(), shlex.join(["otelctx", *arguments])
    if not settings.db or "://" in settings.db:
        return command
    return f"OTELCTX_DB={shlex.quote(str(settings.db_path.resolve()))} {command}"


def _summary(problem: Problem, appraisal: Appraisal, regions: list[Region]) -> Content:
    id, seen = problem.id[:SHORT_ID], period(problem.first_seen, problem.last_seen)
    size = "price unknown," if problem.lost_usd is None else counted(problem.lost_tokens, "token")
    accept = ("To accept it: ", tag("code", _command("ignore", id))) if problem.standing.open else None
    sources = dict.fromkeys(it.source for it in regions if it.source != SourceLine())
    return (
        tag("h1", cause_label(problem.cause), " ", place(problem), " ", status_badge(problem)),
        tag("p.quiet", dotted(problem.agent, ", ".join(problem.models), wording.falls_on(problem), seen, f"id {id}")),
        tag(
            "div.summary",
            tile("Lost", lost(problem.loss), f"{size} on {counted(problem.calls, 'call')}", problem.standing.open),
            tag(
                "div.card",
                remedy(problem, appraisal, whole=True),
                [tag("p.source", tag("span.quiet", "Source "), source(it)) for it in sources],
                problem.call_site and tag("p", tag("span.quiet", "Called from "), tag("code", problem.call_site)),
                tag("p.quiet.status", wording.status(problem), " ", accept),
            ),
        ),
    )


def _example(view: View, problem: Problem) -> Markup | None:
    if not (found := queries.prefix_map(view.db, view.pinned("call", problem.call, partial(queries.call, view.db)))):
        return None
    link = tag("a", "Open this call", href=view.link_to(found.call))
    sized = "blocks are sized by estimated tokens" if found.columns else None
    about = queries.conversation(view.db, found.call.conversation)
    known = findings(found.call) | {"Session": wording.session(about) if about else None}
    note = dotted("one of its breaks", when(found.call.started), sized, link)
    return section("Prefix map", note, tag("div.card", prefix_map(found), facts(known)))


def _conversations(view: View, problem: Problem) -> Markup:
    def rows(limit: int | None, offset: int) -> list[Affected]:
        return queries.affected(view.db, problem.id, view.scope, limit and RECENT_BREAKS)[offset:][:limit]

    def row(one: Affected) -> Row:
        return {
            "Conversation": text(one.conversation, view.link("conversations", id=one.conversation)),
            "Lost ($)": money(one.loss.usd, one.loss.unpriced),
            "Tokens": number(one.loss.tokens),
            "Breaks": number(one.loss.breaks),
        }

    partly = f"of the latest {RECENT_BREAKS:,} breaks; the download has all" if problem.calls > RECENT_BREAKS else ""
    return table(view, "Conversations", row, rows, note=partly, length=6)


def _break(view: View, problem: str, call: StoredCall) -> Row:
    broke = call.loss_of(problem)
    return {
        "Call": time(call.started, view.link_to(call)),
        "Lost ($)": money(broke.total_usd),
        "Tokens": number(broke.total_tokens),
        "Conversation": text(call.conversation),
        "Release": text(call.release),
        "Lead": text(lead(broke.trigger, [call.server_reason])),
        "What happened": sentence(broke.detail),
    }
