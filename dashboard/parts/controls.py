"""Links and forms that change the address: paging, switches and search."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from markupsafe import Markup

from otelctx.storage.queries import Entry

from ..markup import dotted, tag
from ..view import View, address

Key = TypeVar("Key", bound=str)

DRAWN = 1000  # calls in a chart; a browser takes about a second to draw so many


class Pager(NamedTuple):
    view: View
    parameter: str
    length: int
    number: int  # of the page, from 1

    @classmethod
    def of(cls, view: View, name: str, length: int, opens_at: int = 0) -> "Pager":
        """Unless the address names a page, it is the one with the item whose index is `opens_at`."""
        return cls(view, f"{name}-page", length, view.number(f"{name}-page") or opens_at // length + 1)

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.length

    def links(self, count: int, whole: bool = True) -> Markup | None:
        """Unless `whole`, there are at least `count` items."""
        last = max(1, -(-count // self.length))
        if self.number == last == 1:
            return None
        end = min(self.offset + self.length, count)
        shown = f"{self.offset + 1:,} to {end:,}{f' of {count:,}' * whole}" if end > self.offset else "past the end"
        steps = {"First": 1, "Previous": min(self.number - 1, last), "Next": self.number + 1, "Last": whole * last}
        links = [
            tag("a", label, href=self.view.here(**{self.parameter: to}), data_key=label, aria_label=f"{label} page")
            for label, to in steps.items()
            if 1 <= to <= last and to != self.number
        ]
        return tag("span.pager", dotted(shown, *links))


def drawn_calls(view: View, entries: list[Entry], chosen: int) -> tuple[list[Entry], Markup | None]:
    """The calls that a chart has room for, and links to the rest."""
    pager = Pager.of(view, "chart", DRAWN, chosen - 1)
    return entries[pager.offset :][:DRAWN], pager.links(len(entries))


def switch(view: View, name: str, options: Mapping[Key, str], chosen: Key) -> Markup:
    links = [
        tag("a", label, href=_from_the_top(view, **{name: value}), aria_current="true" if value == chosen else "")
        for value, label in options.items()
    ]
    return tag("span.switch", links)


def search(view: View) -> Markup:
    text, label = view.params.get("q", ""), "Search by id, agent, model, release, branch or date"
    box = tag("input", type="search", name="q", value=text, placeholder=label, aria_label=label)
    return tag("form.search", box, action=_from_the_top(view))


def _from_the_top(view: View, **changes: str) -> str:
    """This address without its page numbers."""
    return address(view.page, {name: it for name, it in view.params.items() if not name.endswith("-page")} | changes)
