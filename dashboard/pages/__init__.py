"""One module a page. A page turns a `View` into HTML, and holds layout only: figures come from the queries."""

from collections.abc import Callable

from otelctx.report.readable import NEXT_STEPS
from otelctx.storage import queries

from ..markup import Content, dotted, facts, tag
from ..parts.cards import blind_spots, notice
from ..view import FILTERS, View
from . import compactions, compare, context, conversation, conversations, hosts, overview, problem, problems

Page = Callable[[View], Content]

PAGES: dict[str, tuple[str, Page]] = {
    "": ("Overview", overview.page),
    "problems": ("Problems", problems.page),
    "conversations": ("Conversations", conversations.page),
    "context": ("Context", context.page),
    "compactions": ("Compactions", compactions.page),
    "compare": ("Compare", compare.page),
    "hosts": ("Hosts", hosts.page),
}
BY_ID: dict[str, Page] = {"problems": problem.page, "conversations": conversation.page}


def body(view: View) -> Content:
    clear = tag("a", "Clear the filters", href=view.here(**dict.fromkeys(FILTERS)))
    chosen = [(f"{name} ", tag("b", view.params[name])) for name in FILTERS if name in view.params]
    return chosen and tag("p.quiet.filters", "Filtered by ", dotted(*chosen, clear)), _content(view)


def _content(view: View) -> Content:
    if "id" in view.params and view.page in BY_ID:
        return BY_ID[view.page](view)
    if view.page == "hosts" or queries.call_count(view.db, view.scope):  # a host may have dropped every call
        return PAGES[view.page][1](view)
    if queries.call_count(view.db):
        return notice("No calls match these filters", "Choose a longer time, or fewer filters.")
    steps = tag("div.steps", facts({**NEXT_STEPS}))
    waiting = "Nothing has been recorded in the store. This page fills in as soon as there is."
    return notice("No calls yet", waiting, steps), blind_spots(queries.overview(view.db))
