"""Tables, and the same rows as CSV."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar

import streamlit as st

from otelctx.text import counted, printable

from ..markup import Content, dotted, heading, show, tag
from ..words import percent
from .cards import cause_label

T = TypeVar("T")

SHOWN = 200  # rows; the download has them all

# Where a spreadsheet would see a formula begin. In many countries it also starts a new cell at a semicolon.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")

_UNIT = re.compile(r" \([$%]\)$")  # of a column: the download needs it, but on the page each cell has its own


class Cell(NamedTuple):
    value: str | float | None  # for the download
    shown: Content
    spec: str = "td"


Row = dict[str, Cell]

_UNKNOWN = Cell(None, tag("span.quiet", "unknown"), "td.figure")


def text(value: str | None, href: str = "") -> Cell:
    return Cell(value, tag("a" if href else "span", value, href=href, title=value or ""))


def number(value: float | None, digits: int = 0) -> Cell:
    return _UNKNOWN if value is None else Cell(value, f"{value:,.{digits}f}", "td.figure")


def money(usd: float | None, unpriced: int = 0) -> Cell:
    if usd is None:
        return _UNKNOWN
    return Cell(round(usd, 6), f"{'≥ ' if unpriced else ''}${usd:,.{4 if 0 < usd < 1 else 2}f}", "td.figure")


def share(value: float | None) -> Cell:
    return _UNKNOWN if value is None else Cell(round(100 * value, 2), percent(value), "td.figure")


def bar(value: float, largest: float, colour: str) -> Cell:
    """A share, drawn against the largest in its column."""
    drawn = tag("span.meter", tag("i", style=f"width: {value / (largest or 1):.1%}; background: {colour}"))
    return share(value)._replace(shown=(drawn, tag("span.reading", percent(value))))


def time(at: float | None, href: str = "") -> Cell:
    exact = None if at is None else datetime.fromtimestamp(at).astimezone().isoformat(timespec="seconds")
    return Cell(exact, tag("a" if href else "span", exact[:19].replace("T", " ") if exact else "no time", href=href))


def cause(key: str | None, href: str = "") -> Cell:
    return Cell(key, key and cause_label(key, href))


def table(
    title: str, row: Callable[[T], Row], items: Sequence[T], note: str = "", empty: str = "None.", whole: bool = False
) -> None:
    """A row for each item. `title` is ours, never a user's: it also names the file. Unless `whole`, it scrolls."""
    name = title.lower().replace(" ", "-")

    def download() -> bytes:
        return as_csv([row(item) for item in items])

    with st.container(key=f"table-{name}", gap=None):
        with st.container(horizontal=True, vertical_alignment="bottom", wrap=False):
            show(heading(title, dotted(counted(len(items), "row") if len(items) > 10 else None, note)))
            if items:
                file = f"otelctx-{name}.csv"
                st.download_button("Download CSV", download, file, "text/csv", file, on_click="ignore", type="tertiary")
        if not (rows := [row(item) for item in items[:SHOWN]]):
            show(tag("p.quiet", empty))
            return
        head = tag("tr", [tag(cell.spec.replace("td", "th"), _UNIT.sub("", label)) for label, cell in rows[0].items()])
        body = [tag("tr", [tag(cell.spec, cell.shown) for cell in cells.values()]) for cells in rows]
        more = tag("p.quiet", f"The download has {len(items) - SHOWN:,} more rows.") if len(items) > SHOWN else None
        show(
            tag("div.rows" if whole else "div.rows.scrolls", tag("table", tag("thead", head), tag("tbody", body))), more
        )


def as_csv(rows: Sequence[Row]) -> bytes:
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(rows[0])
    for row in rows:
        values = [cell.value for cell in row.values()]
        writer.writerow(_FORMULA.sub(r"\1'", printable(it)) if isinstance(it, str) else it for it in values)
    return file.getvalue().encode("utf-8-sig")  # without the mark, Excel guesses a legacy encoding
