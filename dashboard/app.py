"""The frame around every page: navigation, filters, refresh, and what to say when there is nothing to show."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from sqlite3 import Connection

import streamlit as st

from otelctx.cli.times import moment
from otelctx.report.readable import NEXT_STEPS
from otelctx.storage import Store, StoreError, queries
from otelctx.storage.queries import Filter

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


def main(db: Path) -> None:
    pages = [
        st.Page(partial(frame, db, path), title=title, url_path=path or "overview", default=not path)
        for path, (title, _) in PAGES.items()
    ]
    st.navigation(pages, position="hidden").run()


def frame(db: Path, path: str) -> None:
    st.set_page_config(f"{PAGES[path][0]} · otelctx", str(ASSETS / "icon.svg"), layout="wide")
    st.html(ASSETS / "style.css")
    with st.container(key="unseen"):
        st.html(f"<script>{(ASSETS / 'links.js').read_text()}</script>", unsafe_allow_javascript=True)
        if st.query_params.get("live") != "off":
            _refresh(db, _stamp(db))
    try:
        with Store(db).reading() as connection:
            _page(connection, db, path)
    except StoreError as error:
        show(notice("The store cannot be read", str(error)))
    show(tag("footer.end", f"Times are in {time.strftime('%Z')}. Dollars are worked out from usage and list prices."))


def _page(connection: Connection, db: Path, path: str) -> None:
    params = st.query_params.to_dict()
    sources = queries.sources(connection)
    _bar(View(connection, Filter(), params), path, sources)
    try:
        since, until = (moment(name, params[name]) if params.get(name) else None for name in ("since", "until"))
    except ValueError as error:
        show(notice("This link has a bad time", str(error), " ", tag("a", "Show everything", href=f"/{path}")))
        return
    view = View(connection, Filter(since, until, params.get("agent"), params.get("model")), params)
    if until is not None:
        show(tag("p.quiet", f"Only calls before {params['until']}. ", tag("a", "Clear the filters", href=f"/{path}")))
    if not sources:
        steps = facts({**NEXT_STEPS})
        waiting = f"Nothing has been recorded in {db}. This page fills in as soon as there is."
        show(notice("No calls yet", waiting, tag("div.steps", steps)), blind_spots(queries.overview(connection)))
    elif "id" not in params and not queries.sources(connection, view.scope):
        show(notice("No calls match these filters", tag("a", "Clear the filters", href=f"/{path}")))
    else:
        PAGES[path][1](view)


def _bar(view: View, path: str, sources: list[queries.Source]) -> None:
    with st.container(key="bar", horizontal=True, vertical_alignment="center", gap="xsmall"):
        links = [tag("a.here" if to == path else "a", title, href=view.link(to)) for to, (title, _) in PAGES.items()]
        show(tag("nav", tag("b", "otelctx"), links))
        choice("since", "Time", AGES, "All time", 160)
        choice("agent", "Agent", {source.agent: source.agent for source in sources}, "All agents", 175)
        choice("model", "Model", {source.model: source.model for source in sources}, "All models", 205)
        st.session_state.live = view.params.get("live") != "off"
        st.toggle("Live", key="live", on_change=lambda: remember("live", None if st.session_state.live else "off"))


@st.fragment(run_every=REFRESH_SECONDS)
def _refresh(db: Path, drawn: list[tuple[int, int]]) -> None:
    # Within a full run the page is about to be drawn anyway, and a busy writer must not keep restarting it.
    if st.session_state.get("drawn") is drawn and _stamp(db) != drawn:
        st.rerun()
    st.session_state.drawn = drawn


def _stamp(db: Path) -> list[tuple[int, int]]:
    """Changes with every write to the store. Reading it may leave an empty log, which does not count."""
    stamp = []
    for file in (db, Path(f"{db.resolve()}-wal")):
        with suppress(OSError):
            if (status := file.stat()).st_size:
                stamp.append((status.st_size, status.st_mtime_ns))
    return stamp
