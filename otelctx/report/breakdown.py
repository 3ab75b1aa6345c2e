"""`otelctx report --by`: who pays, as a table."""

from collections.abc import Sequence

from otelctx.analysis.plan import Locate
from otelctx.analysis.wording import listing
from otelctx.records.problems import Ignore
from otelctx.report import waiting, wording
from otelctx.report.page import Page
from otelctx.storage import Store, queries
from otelctx.storage.queries import Breakdown, Filter, Snapshot, Spend
from otelctx.storage.queries.breakdown import BUILT_IN, tag_of
from otelctx.text import counted, dollars, share

LISTED = 20  # values
HEADINGS = "Calls", "Spent", "Hit rate", "Recoverable", "Time lost", "A call"


def show_breakdown(
    store: Store, by: str, scope: Filter, *, everything: bool, ignores: Sequence[Ignore], locate: Locate = list
) -> None:
    page = Page(None, "")
    with store.reading() as db:
        plan = queries.appraisal(db, scope, queries.standings(db, scope, ignores)).plan
        found = queries.breakdown(db, by, scope, plan, None if everything else LISTED, locate)
        remarks = notes(db, scope, found) + wording.not_measured(queries.overview(db, scope))
    if not found.total.calls:
        page.say("No calls match.")
    else:
        page.say(headline(found), style="bold")
        page.gap()
        rows = [*named(found), ("Total", found.total)]
        page.table([(by, *HEADINGS), *((name, *_cells(it)) for name, it in rows)])
        page.gap()
        for remark in remarks + ["To list every value, add --all."] * bool(found.others):
            page.say(remark, "  - ", "dim")
    page.print()


def headline(found: Breakdown) -> str:
    top = max((it for it in found.rows if it.value), key=lambda it: it.cost_usd or 0, default=None)
    if not top:
        return f"No call has {'a known ' + found.by if found.by in BUILT_IN else f'the tag {tag_of(found.by)}'}."
    if not (top.cost_usd and found.total.cost_usd):
        top = max((it for it in found.rows if it.value), key=lambda it: it.wait.seconds if it.wait else 0)
        lost = f", and {top.value} loses most time: {waiting.added(top.wait)}" if top.wait and top.wait.seconds else ""
        return f"By {found.by}, no price is known{lost}."
    cost = f"{dollars(top.cost_usd)}, or {share(top.cost_usd / found.total.cost_usd)} of spend"
    saving = f" The plan would recover {dollars(top.saving_usd)} there." if (top.saving_usd or 0) > 0 else ""
    longer = (
        f" Misses add {waiting.lasting(top.wait.per_call)} to its average call."
        if top.wait and top.wait.seconds
        else ""
    )
    return f"By {found.by}, {top.value} costs most: {cost}.{saving}{longer}"


def named(found: Breakdown) -> list[tuple[str, Spend]]:
    """The rows that add up to the total, each with its name."""
    listed = [(it.value, it) for it in found.rows if it.value]
    others = [(f"({counted(found.unlisted, 'other')})", found.others)] if found.others else []
    nameless = "(unknown)" if found.by in BUILT_IN else "(untagged)"
    return [*listed, *others, *((nameless, it) for it in found.rows if not it.value)]


def notes(db: Snapshot, scope: Filter, found: Breakdown) -> list[str]:
    said = []
    if found.by not in BUILT_IN and not any(it.value for it in found.rows):
        keys = [*queries.recent_tags(db, scope)]
        said.append(f"The latest calls have: {listing(keys)}." if keys else "Tag calls with `otelctx.tags(KEY=VALUE)`.")
        said.append(f"These need no tag: {', '.join(BUILT_IN)}.")
    if found.estimated:
        said.append(
            "Only the latest calls were matched to a prompt. The rest of each release is shared out as they were."
        )
    if not found.total.wait or found.total.wait.partial:
        said.append(f"Time lost is unknown where {waiting.UNKNOWN}.")
    if any((it.saving_usd or 0) < 0 for it in found.rows):
        said.append("A row that recovers less than nothing would pay to write what the others read.")
    return said


def _cells(part: Spend) -> tuple[str, ...]:
    return (
        f"{part.calls:,}",
        "unknown" if part.cost_usd is None else f"{'>= ' * bool(part.unpriced)}{dollars(part.cost_usd)}",
        "unknown" if part.hit_rate is None else share(part.hit_rate),
        "unknown" if part.saving_usd is None else dollars(part.saving_usd),
        waiting.in_all(part.wait),
        waiting.lasting(part.wait.per_call) if part.wait else "unknown",
    )
