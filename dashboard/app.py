"""The frame around every page: navigation, filters, refresh, and what to say when there is nothing to show."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import streamlit as st

from otelctx.report.readable import NEXT_STEPS
from otelctx.report.times import moment
from otelctx.storage import Store, StoreError, queries
from otelctx.storage.queries import Filter, Snapshot
from otelctx.storage.rows import LABELS

from .markup import facts, show, tag
from .pages import compactions, context, conversations, overview, problems
from .parts.cards import blind_spots, notice
from .view import View, choice, remember

PAGES: dict[str, tuple[str, Callable[[View], None]]] = {
    "": ("Overview", overview.page),
    "problems": ("Problems", problems.page),
    "conversations": ("Conversations", conversations.page),
    "context": ("Context", context.page),
    "compactions": ("Compactions", compactions.page),
}
AGES = {"1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days"}
REFRESH_SECONDS = 3
ASSETS = Path(__file__).with_name("assets")


def main(store: Store) -> None:
    pages = [
        st.Page(partial(frame, store, path), title=title, url_path=path or "overview", default=not path)
        for path, (title, _) in PAGES.items()
    ]
    st.navigation(pages, position="hidden").run()


def frame(store: Store, path: str) -> None:
    st.set_page_config(f"{PAGES[path][0]} · otelctx", str(ASSETS / "icon.svg"), layout="wide")
    st.html(ASSETS / "style.css")
    with st.container(key="unseen"):
        st.html(f"<script>{(ASSETS / 'links.js').read_text()}</script>", unsafe_allow_javascript=True)
        if st.query_params.get("live") != "off":
            _refresh(store, store.stamp())
    try:
        with store.reading() as connection:
            _page(connection, store, path)
    except StoreError as error:
        show(notice("The store cannot be read", str(error)))
    show(tag("footer.end", f"Times are in {time.strftime('%Z')}. Dollars are worked out from usage and list prices."))


def _page(connection: Snapshot, store: Store, path: str) -> None:
    params = st.query_params.to_dict()
    names = {label: queries.call_counts(connection, label) for label in LABELS}
    _bar(View(connection, Filter(), params), path, names)
    try:
        since, until = (moment(name, params[name]) if params.get(name) else None for name in ("since", "until"))
    except ValueError as error:
        show(notice("This link has a bad time", str(error), " ", tag("a", "Show everything", href=f"/{path}")))
        return
    view = View(connection, Filter(since, until, *map(params.get, LABELS)), params)
    if until is not None:
        show(tag("p.quiet", f"Only calls before {params['until']}. ", tag("a", "Clear the filters", href=f"/{path}")))
    if not names["agent"]:
        steps = facts({**NEXT_STEPS})
        waiting = f"Nothing has been recorded in {store.name}. This page fills in as soon as there is."
        show(notice("No calls yet", waiting, tag("div.steps", steps)), blind_spots(queries.overview(connection)))
    elif "id" not in params and not queries.call_count(connection, view.scope):
        show(notice("No calls match these filters", tag("a", "Clear the filters", href=f"/{path}")))
    else:
        PAGES[path][1](view)


def _bar(view: View, path: str, names: dict[str, dict[str, int]]) -> None:
    with st.container(key="bar", horizontal=True, vertical_alignment="center", gap="xsmall"):
        links = [tag("a.here" if to == path else "a", title, href=view.link(to)) for to, (title, _) in PAGES.items()]
        show(tag("nav", tag("b", "otelctx"), links))
        choice("since", "Time", AGES, "All time", 160)
        for label, found in names.items():
            # A list with one choice would only take up room, but agent and model are always there to be found.
            if label in ("agent", "model") or len(found) > 1 or label in view.params:
                options = {name: name for name in found if name}
                choice(label, label.capitalize(), options, f"All {label}s", 205 if label == "model" else 175)
        st.session_state.live = view.params.get("live") != "off"
        st.toggle("Live", key="live", on_change=lambda: remember("live", None if st.session_state.live else "off"))


@st.fragment(run_every=REFRESH_SECONDS)
def _refresh(store: Store, drawn: object) -> None:
    # Within a full run the page is about to be drawn anyway, and a busy writer must not keep restarting it.
    if st.session_state.get("drawn") is drawn and store.stamp() != drawn:
        st.rerun()
    st.session_state.drawn = drawn
