"""What a page is asked to show. All of it is in the address, so any view can be shared as a link."""

from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlencode

import streamlit as st

from otelctx.records.stored import StoredCall
from otelctx.storage.queries import Filter, Snapshot
from otelctx.storage.rows import LABELS
from otelctx.text import printable

SHARED = ("since", "until", *LABELS, "live")  # these follow the user from page to page


@dataclass(frozen=True)
class View:
    db: Snapshot
    scope: Filter
    params: dict[str, str]

    @cached_property
    def _shared(self) -> str:
        return urlencode({name: self.params[name] for name in SHARED if name in self.params})

    def link(self, page: str, **params: str) -> str:
        query = f"{self._shared}&{urlencode(params)}".strip("&")
        return f"/{page}?{query}" if query else f"/{page}"

    def link_to(self, call: StoredCall) -> str:
        return self.link("conversations", id=call.conversation, call=call.id)


def remember(name: str, value: str | None) -> None:
    if value:
        st.query_params[name] = value
    else:
        st.query_params.pop(name, None)


def choice(name: str, label: str, options: dict[str, str], unset: str, width: int) -> str | None:
    """A drop-down list tied to one parameter of the address. A value that is not on offer is kept."""
    st.session_state[name] = value = st.query_params.get(name)
    return st.selectbox(
        label,
        [*options] if value is None or value in options else [*options, value],
        index=None,
        format_func=lambda option: printable(options.get(str(option), str(option))),
        key=name,
        on_change=lambda: remember(name, st.session_state[name]),
        placeholder=unset,
        label_visibility="collapsed",
        width=width,
    )


def search(name: str, label: str) -> str:
    """A search box tied to one parameter of the address."""
    st.session_state[name] = st.query_params.get(name, "")
    return st.text_input(
        label,
        key=name,
        on_change=lambda: remember(name, st.session_state[name]),
        placeholder=label,
        label_visibility="collapsed",
        type="search",
        width=380,
    )
