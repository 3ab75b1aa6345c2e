"""One module a page. A page turns a `View` into HTML, and holds layout only: figures come from the queries."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from msgspec import structs

from otelctx.report.readable import NEXT_STEPS
from otelctx.storage import queries

from ..markup import Content, dotted, facts, tag
from ..parts.cards import blind_spots, notice
from ..view import FILTERS, View
from . import compactions, compare, context, conversation, conversations, hosts, overview, problem, problems, spend

Page = Callable[[View], Content]

PAGES: dict[str, tuple[str, Page]] = {
    "": ("Overview", overview.page),
    "problems": ("Problems", problems.page),
    "spend": ("Spend", spend.page),
    "conversations": ("Conversations", conversations.page),
    "context": ("Context", context.page),
    "compactions": ("Compactions", compactions.page),
    "compare": ("Compare", compare.page),
    "hosts": ("Hosts", hosts.page),
}
# With this parameter, a page shows the one thing that it names.
ONE_THING: dict[str, tuple[str, Page]] = {
    "problems": ("id", problem.page),
    "conversations": ("id", conversation.page),
    "context": ("call", context.of_call),
}
# The filters that a page has no use for. They stay in the address, for the next page.
UNUSED: dict[Page, tuple[str, ...]] = {
    conversation.page: FILTERS,
    context.of_call: FILTERS,
    compare.page: ("since", "until", "release"),
    hosts.page: ("since", "until", "agent", "model", "release", "tag"),
}


def subject(page: str, params: Mapping[str, str]) -> dict[str, str]:
    """The parameter that names the one thing to show, if there is one."""
    return {name: params[name] for name in ONE_THING.get(page, ())[:1] if params.get(name)}


def body(view: View) -> Content:
    _, page = (ONE_THING if subject(view.page, view.params) else PAGES)[view.page]
    unused = UNUSED.get(page, ())
    clear = tag("a", "Clear the filters", href=view.here(**dict.fromkeys(FILTERS)))
    chosen = [
        (f"{name} ", tag("b", view.params[name]), " (not on this page)" * (name in unused))
        for name in FILTERS
        if name in view.params
    ]
    cleared = dict(("tags", dict[str, str]()) if name == "tag" else (name, None) for name in unused)
    view = replace(view, scope=structs.replace(view.scope, **cleared))
    return chosen and tag("p.quiet.filters", "Filtered by ", dotted(*chosen, clear)), _content(view, page)


def _content(view: View, page: Page) -> Content:
    # A link to one thing says why that is missing, and a host may have dropped every call.
    if subject(view.page, view.params) or page is hosts.page or queries.call_count(view.db, view.scope):
        return page(view)
    if queries.call_count(view.db):
        return notice("No calls match these filters", "Choose a longer time, or fewer filters.")
    steps = tag("div.steps", facts({**NEXT_STEPS}))
    waiting = "Nothing has been recorded in the store named below. This page fills in as soon as there is."
    return notice("No calls yet", waiting, steps), blind_spots(queries.overview(view.db))
