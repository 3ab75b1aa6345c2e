"""The report for people: the ledger, firing alerts, what wastes most, and what could not be seen."""

from collections import Counter
from collections.abc import Sequence
from typing import TextIO

from otelctx.analysis.plan import Advice, Appraisal, Locate, Plan, highlights, recipes
from otelctx.analysis.window.composition import PARTS
from otelctx.analysis.wording import listing
from otelctx.records.events import Alert, Compaction
from otelctx.records.problems import SHORT_ID, Ignore
from otelctx.records.templates import Region, SourceLine, Template
from otelctx.report import templates, wording
from otelctx.report.page import Page
from otelctx.report.wording import loss, session
from otelctx.storage import Store, queries
from otelctx.storage.queries import BreakTotals, Filter, Overview, Problem, Snapshot, Standing, Totals
from otelctx.storage.queries.scope import EVERYTHING
from otelctx.storage.rows import LABELS
from otelctx.text import counted, dollars, excerpt_facts, period, share, when

FEW = 3  # of each of the lesser lists
REINJECTED = 0.05  # of the context after a compaction; less is only the wording around its summary

STATES = {"firing": "firing", "resolved": "ended"}  # an alert that ends was not always put right
NEXT_STEPS = {
    "@otelctx.observe": "on your agent's function, then run it",
    "otelctx import": "reads your coding agents' logs",
    "otelctx run -- COMMAND": "watches any other agent",
    "otelctx demo": "shows a report on a simulated provider",
}


def show(
    store: Store,
    scope: Filter = EVERYTHING,
    *,
    limit: int | None = 10,
    brief: bool = False,
    notes: Sequence[str] = (),
    rest: str = "",
    ignores: Sequence[Ignore] = (),
    locate: Locate = list,
    file: TextIO | None = None,
) -> None:
    """Print the top `limit` problems, or with None everything.

    `brief` leaves out releases, hosts, compactions, context and most advice. `notes` are sentences on what the input
    lacked. `rest` says how to see what a list leaves out.
    """
    page = Page(file, rest)
    few = None if limit is None else FEW
    with store.reading() as db:
        overview = queries.overview(db, scope)
        standings = queries.standings(db, scope, ignores)
        appraisal = queries.appraisal(db, scope, standings, locate)
        if overview.totals.calls:
            _summary(page, overview.totals, appraisal.plan, queries.deploy_cost(db, scope))
        else:
            _empty(page, db, store, scope)
        alerts = [alert for alert in queries.alerts(db, scope, None) if not alert.is_notice]
        _alerts(page, db, [alert for alert in alerts if alert.state == "firing"], few)
        if overview.totals.calls:
            verdict = queries.verdict(db, scope, overview, standings, appraisal.plan)
            page.heading(verdict.message, "bold green" if verdict.clear else "bold")
        _plan(page, appraisal.plan, few)
        _problems(page, db, scope, limit, standings, appraisal)
        # Once it is over, an alert about waste says nothing that its problem does not.
        _alerts(page, db, [it for it in alerts if it.state != "firing" and (few is None or not it.problem)], few)
        _overdue(page, db, scope, few)
        if limit is None:
            _templates(page, appraisal.templates)
        if not brief:
            _releases(page, db, scope, few)
            _hosts(page, db, scope, few)
            _compactions(page, db, scope, few)
            _context(page, db, scope)
            _advice(page, appraisal.advice, few)
    _blind_spots(page, overview, notes)
    page.print()


def _empty(page: Page, db: Snapshot, store: Store, scope: Filter) -> None:
    if calls := queries.call_count(db):
        page.say(f"No calls match. Without filters: {counted(calls, 'call')}.")
        for label in LABELS:
            if getattr(scope, label):
                page.say(
                    ", ".join(filter(None, queries.call_counts(db, label))) or "none known",
                    f"    {label.capitalize()}s  ",
                )
        return
    page.say(f"No calls yet in {store.name}." if store.name else "No model calls were found.")
    page.gap()
    for step, effect in NEXT_STEPS.items():
        page.say(effect, f"  {step:<24}")


def _summary(page: Page, totals: Totals, plan: Plan, deploys: BreakTotals) -> None:
    page.say(wording.headline(totals, plan), style="bold")
    spent = "cost unknown" if totals.cost_usd is None else f"{dollars(totals.cost_usd)} spent"
    floor = "at least " if totals.cost_usd is not None and totals.unpriced + totals.unmeasured else ""
    output = f", {totals.output_tokens:,} tokens of output" if totals.output_tokens else ""
    page.say(f"{counted(totals.calls, 'call')}, {floor}{spent}{output}", "Calls    ")
    page.say(", ".join(f"{n:,} {name}" for name, n in totals.ledger.parts.items() if n), "Tokens   ")
    if totals.waste.breaks:
        part = f", {share(totals.waste.usd / totals.cost_usd)} of spend" if totals.waste.usd and totals.cost_usd else ""
        page.say(f"{loss(totals.waste)} in {counted(totals.waste.breaks, 'break')}{part}", "Wasted   ", "bold red")
    if totals.expected.breaks:
        rebuilds = counted(totals.expected.breaks, "deliberate rebuild")
        page.say(f"{loss(totals.expected)} in {rebuilds}", "Expected ")
    if deploys.breaks:
        misses = f"{counted(deploys.breaks, 'call')} missed once on a new release's prompt"
        page.say(f"{loss(deploys)} of that: {misses}", "Deploys  ")
    if saved := totals.saved_usd:
        outcome = f"saved {dollars(saved)} against" if saved > 0 else f"cost {dollars(-saved)} more than"
        page.say(f"{outcome} no cache", "Caching  ")
    for sentence in wording.unjudged(totals):
        page.say(sentence, "Unjudged ", "yellow")


def _alerts(page: Page, db: Snapshot, alerts: list[Alert], few: int | None) -> None:
    if alerts:
        page.heading(f"{counted(len(alerts), 'alert')} {STATES[alerts[0].state]}")
    for alert in alerts[:few]:
        page.gap()
        headline = f"{STATES[alert.state].capitalize()}: {alert.kind} ({alert.reason}) in agent {alert.agent}"
        page.say(headline, " !  ", "bold red" if alert.state == "firing" else "bold")
        page.fact("What", alert.message)
        page.fact("Session", _session(db, alert.conversation))
        page.fact("When", wording.alert_period(alert))
        page.fact("Fix", alert.fix, "green")
    page.more(len(alerts) - len(alerts[:few]))


def _problems(
    page: Page, db: Snapshot, scope: Filter, limit: int | None, standings: dict[str, Standing], appraisal: Appraisal
) -> None:
    problems = queries.ranked_problems(db, scope, standings, limit)
    count = queries.problem_count(db, scope) if len(problems) == limit else len(problems)
    first_closed = next((problem for problem in problems if not problem.standing.open), None)
    drawn = set()
    for rank, problem in enumerate(problems, 1):
        template, regions = templates.of_problem(appraisal.templates, problem.id)
        if problem is first_closed:
            page.heading("Resolved or ignored")
        page.gap()
        page.say(f"{wording.title(problem)} ({problem.cause}), id {problem.id[:SHORT_ID]}", f"{rank:>2}. ", "bold")
        lost = f"{loss(problem.loss)} on {counted(problem.calls, 'call')}"
        page.fact("Lost", lost, "red" if problem.standing.open else "")
        page.fact("Falls", wording.falls_on(problem))
        page.fact("Status", wording.status(problem))
        if saving := problem.standing.fix_saves:
            page.fact("Saved", wording.fix_saves(saving), "green")
        if problem.standing.open or limit is None:
            _details(page, db, problem, regions)
        else:
            page.fact("Agent", problem.agent)
            page.fact("When", period(problem.first_seen, problem.last_seen))
        if problem.standing.open:
            page.fact("Saves", wording.saving(appraisal, problem))
        if problem.standing.open and template and template.id not in drawn:
            drawn.add(template.id)
            page.gap()
            templates.draw(page, template, problem.id)
    page.more(count - len(problems))


def _details(page: Page, db: Snapshot, problem: Problem, regions: list[Region]) -> None:
    page.fact("What", problem.detail)
    for label, text in excerpt_facts(problem.excerpt).items():
        page.fact(label, text)
    for other in problem.also[:FEW]:
        page.fact("Also", f"{other.cause}{f' at {other.where}' if other.where else ''}: {other.detail}")
    page.fact("Server", ", ".join(problem.server_reasons))
    page.fact("Agent", f"{problem.agent}, on {', '.join(problem.models)}")
    for line in templates.source_lines(regions)[:FEW]:
        page.fact("Source", line)
    page.fact("Code", problem.call_site)
    page.fact("When", period(problem.first_seen, problem.last_seen))
    if problem.line and (call := queries.call(db, problem.call)):
        # An agent's log is named after its conversation.
        within = "" if call.seen else f" of session {problem.conversation}"
        latest = problem.calls > 1 and call.started == problem.last_seen
        page.fact("Latest" if latest else "See", f"line {problem.line}{within}")
    page.fact("Session", _session(db, problem.conversation))
    page.fact("Fix", problem.fix, "green")


def _templates(page: Page, found: list[Template]) -> None:
    for template in (it for it in found if it.blocks or it.regions):
        page.heading(f"Template of {templates.title(template)}")
        templates.draw(page, template)
        for note in dict.fromkeys(it.source.note for it in template.regions if not it.source.place):
            places = listing([recipes.named(it) for it in template.regions if it.source == SourceLine(note=note)])
            page.say(note and f"No source for {places}. {note}", "    ", "dim")


def _plan(page: Page, plan: Plan, few: int | None) -> None:
    if plan.steps:
        page.heading(wording.plan_heading(plan))
    for number, step in enumerate(plan.steps[:few], 1):
        page.gap()
        page.say(step.title, f"{number:>2}. ", "bold")
        page.fact("How", step.how, "green")
        page.fact("Saves", step.summary)
        page.fact("Agent", f"{listing(step.agents)}, on {listing(step.models)}")
    page.more(len(plan.steps) - len(plan.steps[:few]))


def _session(db: Snapshot, conversation: str | None) -> str:
    found = queries.conversation(db, conversation) if conversation else None
    return session(found) if found else ""


def _releases(page: Page, db: Snapshot, scope: Filter, few: int | None) -> None:
    found = queries.releases(db, scope)
    if len(found) < 2:
        return
    page.heading("Releases")
    shown = found[-few:] if few else found
    for release in shown:
        totals = release.totals
        facts = [
            f"since {when(release.first_seen)}",
            counted(totals.calls, "call"),
            None if totals.cost_per_call_usd is None else f"{dollars(totals.cost_per_call_usd)} a call",
            None if totals.hit_rate is None else f"hit rate {share(totals.hit_rate)}",
            f"deployed for {dollars(release.deploy.usd)}" if release.deploy.usd else None,
        ]
        page.say(f"{release.name}: {', '.join(filter(None, facts))}", "  - ")
    page.more(len(found) - len(shown))
    page.say("To see why two differ: otelctx compare BEFORE AFTER", "    ", "dim")


def _hosts(page: Page, db: Snapshot, scope: Filter, few: int | None) -> None:
    found = queries.hosts(db, scope)
    if found:
        page.heading("Hosts")
    keys = wording.differing_keys(found)
    for host in found[:few]:
        page.say(wording.host(host, keys.get(host)), "  - ", "yellow" if host.skipped or host in keys else "")
    page.more(len(found) - len(found[:few]))


def _overdue(page: Page, db: Snapshot, scope: Filter, few: int | None) -> None:
    late = queries.overdue(db, scope)
    if late:
        page.heading("Past the compact line, and not compacted")
    for call in late[:few]:
        if (context := call.context) and context.lines:
            size = f"{context.tokens:,} tokens, where the line is {context.lines.compact:,}"
            window = wording.window(context.lines)
            page.say(f"{call.conversation} ({_session(db, call.conversation) or call.agent}): {size}. {window}", "  - ")
    page.more(len(late) - len(late[:few]))


def _compactions(page: Page, db: Snapshot, scope: Filter, few: int | None) -> None:
    totals = queries.compaction_totals(db, scope)
    if not totals.count:
        return
    failed = f", {totals.failed:,} failed" if totals.failed else ""
    floor = "at least " if totals.cost_usd and totals.unpriced else ""
    cost = "cost unknown" if totals.cost_usd is None else f"costing {floor}{dollars(totals.cost_usd)}"
    page.heading(f"{counted(totals.count, 'compaction')}{failed}, {cost}")
    shown = queries.compactions(db, scope, few)
    for compaction in shown:
        page.say(_compaction(compaction), "  - ")
    page.more(totals.count - len(shown))


def _compaction(one: Compaction) -> str:
    before, after = ("?" if tokens is None else f"{tokens:,}" for tokens in (one.pre_tokens, one.post_tokens))
    if (one.evidence, one.trigger) == ("provider", "auto") and one.pre_tokens:
        before = f"at least {before}"  # a provider states its trigger, and not the size that it compacted
    reinjected = (one.reinjected_tokens or 0) > REINJECTED * (one.post_tokens or 0)
    facts = [
        f"{one.kind.replace('_', ' ')} " + ("failed" if one.failed else f"{before} -> {after} tokens"),
        f"{one.reinjected_tokens:,} re-injected" if reinjected else None,
        one.trigger,
        None if one.cost_usd is None else dollars(one.cost_usd),
        when(one.time),
    ]
    return f"{one.agent}: {', '.join(filter(None, facts))}"


def _context(page: Page, db: Snapshot, scope: Filter) -> None:
    found = queries.composition(db, scope)
    if not found.parts:
        return
    page.heading(f"Context: about {found.mean_tokens:,} tokens a call, by estimate")
    within = {
        "tool_result": {tool.name: tool.share for tool in found.tools},
        "mcp": {server.name: server.schema_share for server in found.servers},
    }
    for part in found.parts:
        if part.share >= 0.02:
            named = Counter(within.get(part.name)).most_common(FEW)
            largest = ", ".join(f"{name} {share(fraction)}" for name, fraction in named if fraction >= 0.01)
            page.say(PARTS.get(part.name, part.name) + (largest and f": {largest}"), f"{share(part.share):>7}  ")


def _advice(page: Page, found: list[Advice], few: int | None) -> None:
    shown = found if few is None else highlights(found)[:few]
    if shown:
        page.heading("Advice")
    for advice in shown:
        page.gap()
        page.say(advice.title, "  * ", "bold")
        page.fact("Saves", advice.summary, "green")
        page.fact("Why", advice.detail)
        page.fact("Agent", f"{advice.agent}, on {advice.model}")
        page.fact("Assumes", advice.assumption)
    page.more(len(found) - len(shown))


def _blind_spots(page: Page, overview: Overview, notes: Sequence[str]) -> None:
    lines = wording.not_measured(overview)
    if lines or notes:
        page.heading("Not measured")
    for line in (*lines, *notes):
        page.say(line, "  - ", "yellow")
