"""`otelctx compare`: what its arguments mean, and its findings for a terminal, a pull request or a program."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date, timedelta

from msgspec import json
from msgspec.structs import asdict, replace

from otelctx.analysis.problems.comparison import PARTS
from otelctx.records.problems import SHORT_ID
from otelctx.report import waiting, wording
from otelctx.report.data import problem_data, totals_data
from otelctx.report.page import Page
from otelctx.report.times import LATEST, moment
from otelctx.storage import queries
from otelctx.storage.queries import Comparison, Filter, Headline, Problem, Showing, Side, Snapshot
from otelctx.text import counted, dollars, printable, share

SLIGHT = 0.01  # of the cost of a call; a smaller part of the change is not listed
SHOWN_RELEASES = 10

ROWS: dict[str, Callable[[Side], str]] = {
    "Calls": lambda side: f"{side.calls:,}",
    "Cost per call": lambda side: dollars(side.cost_per_call_usd),
    "Prompt tokens per call": lambda side: f"{side.prompt_tokens_per_call:,}" if side.totals.measured else "unknown",
    "Hit rate": lambda side: "not reported" if side.hit_rate is None else share(side.hit_rate),
    "Possible hit rate": lambda side: wording.possible_hit_rate(side.totals),
    "First token, median / p95": lambda side: waiting.spread(side.first_token),
    "Whole call, median / p95": lambda side: waiting.spread(side.duration),
    "Compactions": lambda side: f"{side.compactions.count:,}",
    "Cost of the deploy": lambda side: dollars(side.deploy.usd),
}
MOSTLY = {
    "caching": "caching",
    "deploy": "the deploy",
    "model": "the model's price",
    "prompts": "the prompts' size",
    "output": "the replies' length",
    "traffic": "the mix of agents",
}
OUTCOMES = {
    "introduced": "Introduced",
    "uncovered": "Hidden before, behind another problem",
    "continuing": "Still there",
    "unsure": "Too few calls to tell",
    "fixed": "Fixed",
}


def chosen(db: Snapshot, name: str, scope: Filter) -> Filter:
    """The calls that `name` means: a release, else a period, else a day. Raises `ValueError` if there are none."""
    given, name = name, name.strip()
    if alike := [it for it in queries.call_counts(db, "release", scope) if name and it.strip() == name]:
        return replace(scope, release=given if given in alike else alike[0])
    start, dots, end = name.partition("..")
    if not dots and re.fullmatch(r"\d{4}-\d\d-\d\d", name):
        if moment("A day", name) < LATEST:
            end = str(date.fromisoformat(name) + timedelta(1))
    elif not dots:
        known = ", ".join(release.name for release in queries.releases(db, scope, SHOWN_RELEASES))
        hint = f"The latest releases are: {known}." if known else "No call has a release: set OTELCTX_RELEASE."
        raise ValueError(f"'{name}' is neither a release with calls nor a period such as 14d..7d. {hint}")
    since, until = (moment("A period", text) if text.strip() else None for text in (start, end))
    if since is not None and until is not None and since >= until:
        raise ValueError(f"The period '{name}' ends before it starts.")
    if not queries.call_count(db, period := replace(scope, since=since, until=until)):
        raise ValueError(f"There are no calls in the period '{name}'.")
    return period


def conclusion(found: Comparison) -> str:
    old, saving = found.before.cost_per_call_usd, found.saving_per_call_usd
    if found.doubt:
        return found.doubt
    if saving is None or not old:
        return "Costs cannot be compared without prices. Give them in OTELCTX_MODELS."
    if abs(saving) < SLIGHT * old:
        return "A call costs about the same."
    total, monthly = dollars(abs(found.saving_usd or 0)), found.saving_per_month_usd
    part, usd = max(found.change_per_call_usd.items(), key=lambda part: -part[1] / saving)
    mostly = f", mostly because of {MOSTLY[part]}" if -usd / saving > 0.5 else ""
    way, verb = ("less", "saved") if saving > 0 else ("more", "added")
    return (
        f"A call costs {abs(saving) / old:.0%} {way}{mostly}. That {verb} {total} over "
        f"{counted(found.after.calls, 'call')}{wording.per_month(monthly and abs(monthly))}."
    )


def reasons(found: Comparison) -> list[tuple[str, str]]:
    """Each part of the change in the cost of a call, with its amount, largest first."""
    least = SLIGHT * (found.before.cost_per_call_usd or 0)
    parts = sorted(found.change_per_call_usd.items(), key=lambda part: -abs(part[1]))
    return [
        (f"{'+' * (usd > 0)}{dollars(usd)}", f"{name}: {PARTS[name]}")
        for name, usd in parts
        if abs(usd) > least and not found.doubt
    ]


def showings(found: Comparison, problem: Headline) -> dict[str, str]:
    """What each side's calls say of the problem, by label."""
    return dict(zip(("Before", "After"), map(_showing, found.showings[problem.id]), strict=True))


def _showing(side: Showing) -> str:
    loss, could = side.loss, counted(side.loss.breaks + side.clean_calls, "call")
    if loss.breaks:
        return f"Lost {wording.loss(loss)} on {loss.breaks:,} of {could}."
    hidden = f" Another problem may have hidden it on {counted(side.hidden_calls, 'call')}." * bool(side.hidden_calls)
    return (f"{could} would have shown it, and did not." if side.clean_calls else "No call could show it.") + hidden


def show_comparison(found: Comparison, names: tuple[str, str]) -> None:
    page = Page(None, "")
    page.say(conclusion(found), style="bold")
    page.say(waiting.change(found))
    page.gap()
    page.table([("", *names), *((label, cell(found.before), cell(found.after)) for label, cell in ROWS.items())])
    if parts := reasons(found):
        page.heading("Change in the cost of a call")
    for amount, reason in parts:
        page.say(reason, f"{amount:>12}  ")
    for heading, problems in _problems(found):
        page.heading(heading, "bold red" if heading == OUTCOMES["introduced"] else "bold")
        for problem in problems:
            page.say(_line(found, problem), f"  {problem.id[:SHORT_ID]}  ")
            for label, text in showings(found, problem).items():
                page.fact(label, text)
            if heading == OUTCOMES["introduced"]:
                page.fact("Code", problem.call_site)
                page.fact("Fix", problem.fix, "green")
    for note in left_out(found):
        page.heading(note, "yellow")
    page.print()


def markdown(found: Comparison, names: tuple[str, str]) -> str:
    lines = [
        f"**{conclusion(found)}** {waiting.change(found)}".rstrip(),
        "",
        f"| | {' | '.join(map(_code, names))} |",
        "|---|--:|--:|",
    ]
    lines += [f"| {label} | {cell(found.before)} | {cell(found.after)} |" for label, cell in ROWS.items()]
    if parts := reasons(found):
        lines += ["", "| Change in the cost of a call | From |", "|--:|---|"]
        lines += [f"| {amount} | {reason} |" for amount, reason in parts]
    for heading, problems in _problems(found):
        lines += ["", f"**{heading}**", ""]
        for problem in problems:
            lines.append(f"- `{problem.id[:SHORT_ID]}` {_line(found, problem, _code)}")
            lines.append("  " + " ".join(f"{label}: {text}" for label, text in showings(found, problem).items()))
            if heading == OUTCOMES["introduced"]:
                lines.append(f"  {_code(problem.call_site) + ': ' if problem.call_site else ''}{problem.fix}")
    return "\n".join(lines + [f"\n{note}" for note in left_out(found)])


def as_json(found: Comparison, names: tuple[str, str], in_full: Sequence[Problem]) -> bytes:
    outcomes = {it.id: outcome for outcome, each in found.problems.items() for it in each}
    sides = {
        key: {"name": name, **asdict(side), "totals": totals_data(side.totals)}
        for key, name, side in zip(("before", "after"), names, (found.before, found.after), strict=True)
    }
    problems = {
        outcome: [
            problem_data(it) | dict(zip(sides, found.showings[it.id], strict=True))
            for it in in_full
            if outcomes.get(it.id) == outcome
        ]
        for outcome in found.problems
    }
    sides["change_seconds"] = waiting.changes(found)
    rest = {name: value for name, value in asdict(found).items() if name not in ("showings", "ignored")}
    return json.format(json.encode(rest | sides | {"problems": problems}), indent=1)


def _problems(found: Comparison) -> Iterator[tuple[str, list[Headline]]]:
    return ((OUTCOMES[outcome], problems) for outcome, problems in found.problems.items() if problems)


def _line(found: Comparison, problem: Headline, quote: Callable[[str], str] = str) -> str:
    place = f" at {quote(problem.where)}" if problem.where else ""
    title = f"{wording.cause_title(problem)}{place}" if place else wording.title(problem)
    return f"{title} in {quote(problem.agent)}{', ignored' if problem.id in found.ignored else ''}."


def left_out(found: Comparison) -> list[str]:
    calls = sum(side.totals.unpriced + side.totals.unmeasured for side in (found.before, found.after))
    return [f"The costs leave out {counted(calls, 'call')} with no price or no usage."] if calls else []


def _code(text: str) -> str:
    """Users' text as a code span, in which Markdown makes no link, mention or cell."""
    text = printable(text).replace("|", "\N{BROKEN BAR}")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
