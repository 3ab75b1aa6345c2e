"""Tables: a page of rows to read, and every row as CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple, TypeAlias, TypeVar

from markupsafe import Markup

from otelctx.analysis.latency import Wait
from otelctx.report import waiting
from otelctx.text import printable, share

from ..markup import Content, dotted, joined, prose, section, tag
from ..view import View, address
from ..words import amount, lasting
from .cards import cause_label
from .controls import Pager

T = TypeVar("T")
Fetch: TypeAlias = Callable[[int | None, int], Iterable[T]]  # takes a limit and an offset

LENGTH = 25  # rows on a page
LONG_NAME = 20  # characters; a longer name wraps, to leave room for the other columns

# Where a spreadsheet would see a formula begin. In many countries it also starts a new cell at a semicolon.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")

_UNIT = re.compile(r" \([$%s]\)$")  # of a column: the download needs it, but on the page each cell has its own


class Cell(NamedTuple):
    value: str | float | None  # for the download
    shown: Content
    spec: str = "td"
    beneath: bool = False  # it has a line of its own under the row, and no column


Row = dict[str, Cell]

BLANK = Cell(None, None, "td.figure")  # where there is no figure to know
_UNKNOWN = Cell(None, tag("span.quiet", "unknown"), "td.figure")


def text(value: str | None, href: str = "") -> Cell:
    return Cell(value, value and _name("a" if href else "span", value, href))


def names(values: Sequence[str]) -> Cell:
    """One to a line."""
    return Cell(", ".join(values), [_name("span", it) for it in values])


def _name(spec: str, name: str, href: str = "") -> Markup:
    return tag(f"{spec}.name{'.long' * (len(name) > LONG_NAME)}", name, href=href)


def unshown(value: str | float | None) -> Cell:
    """For the download alone."""
    return Cell(value, None)


def captioned(cell: Cell, caption: str | None) -> Cell:
    return cell._replace(shown=(cell.shown, _name("span.quiet", caption))) if caption else cell


def sentence(value: str) -> Cell:
    return Cell(value, prose(value), beneath=True)


def number(value: int | None, floor: bool = False) -> Cell:
    return _UNKNOWN if value is None else Cell(value, f"{'≥ ' * floor}{value:,}", "td.figure")


def money(usd: float | None, unpriced: int = 0) -> Cell:
    return _UNKNOWN if usd is None else Cell(round(usd, 9), amount(usd, unpriced), "td.figure")


def seconds(value: float | None) -> Cell:
    return Cell(value, None if value is None else lasting(value), "td.figure")


def waited(wait: Wait | None) -> Row:
    whole, each = (
        (
            Cell(round(wait.seconds, 6), waiting.in_all(wait)),
            Cell(round(wait.per_call, 6), waiting.lasting(wait.per_call)),
        )
        if wait
        else (_UNKNOWN, _UNKNOWN)
    )
    return {"Time lost (s)": whole._replace(spec="td.figure"), "Time lost a call (s)": each._replace(spec="td.figure")}


def percent(value: float | None) -> Cell:
    return _UNKNOWN if value is None else Cell(round(100 * value, 2), share(value), "td.figure")


def bar(value: float, largest: float, colour: str) -> Cell:
    """A share, drawn against the largest in its column."""
    drawn = tag("span.meter", tag("i", style=f"width: {value / (largest or 1):.1%}; background: {colour}"))
    return percent(value)._replace(shown=(drawn, tag("span.reading", share(value))))


def time(at: float | None, href: str = "") -> Cell:
    exact = None if at is None else datetime.fromtimestamp(at).astimezone().isoformat(timespec="seconds")
    return Cell(exact, tag("a" if href else "span", exact[:19].replace("T", " ") if exact else "no time", href=href))


def cause(key: str | None, href: str = "") -> Cell:
    return Cell(key, key and cause_label(key, href))


def table(
    view: View,
    title: str,
    row: Callable[[T], Row],
    items: Sequence[T] | Fetch[T],
    *,
    count: int | None = None,
    note: Content = None,
    empty: Content = "None.",
    controls: Content = None,
    length: int = LENGTH,
    opens_at: int = 0,
) -> Markup:
    """A row for each item. `title` is ours, never a user's: it also names the file and the page's parameter."""
    name = title.lower().replace(" ", "-")
    fetch: Fetch[T] = items if callable(items) else lambda limit, offset: items[offset:][:limit]
    count = count if callable(items) else len(items)
    view.downloads[name] = lambda: as_csv(map(row, fetch(None, 0)))

    pager = Pager.of(view, name, length, opens_at)
    found = list(fetch(length + 1, pager.offset))  # one more, to learn whether there is a next page
    links = pager.links(pager.offset + len(found), whole=False) if count is None else pager.links(count)
    href = address("download", {**view.params, "page": view.page, "table": name})
    download = tag("a", "Download CSV", href=href, download=f"otelctx-{name}.csv") if found else None
    drawn = _drawn([row(item) for item in found[:length]]) if found else tag("p.quiet", None if links else empty)
    about = note, tag("span.aside", dotted(links, download))
    return section(title, about, controls and tag("div.controls", controls), drawn)


def _drawn(rows: list[Row]) -> Content:
    """A column that is empty on every row is left out. One that is unknown on every row is only named."""
    filled = [label for label in rows[0] if any(row[label].shown for row in rows)]
    unknown = [label for label in filled if all(row[label] == _UNKNOWN or not row[label].shown for row in rows)]
    beneath = [label for label in filled if any(row[label].beneath for row in rows)]
    columns = [label for label in filled if label not in unknown + beneath]
    head = [tag("th.figure" if "figure" in rows[0][it].spec else "th", _UNIT.sub("", it)) for it in columns]

    def lines(row: Row) -> Iterator[Markup]:
        key = _key(row[columns[0]])
        yield tag("tr", [tag(row[it].spec, row[it].shown) for it in columns], data_key=key)
        if said := [tag("p", tag("span.quiet", f"{it} "), row[it].shown) for it in beneath if row[it].shown]:
            yield tag("tr.beneath", tag("td", said, colspan=str(len(columns))), data_key=f"{key} beneath")

    drawn = tag("div.rows", tag("table", tag("thead", tag("tr", head)), tag("tbody", map(lines, rows))))
    left_out = ", ".join(_UNIT.sub("", it) for it in unknown)
    return drawn, left_out and tag("p.quiet.unknown", f"Unknown on every row: {left_out}.")


def _key(first: Cell) -> str:
    """A row is known by its first cell, which links to what the row is about."""
    return str(hash(joined(first.shown)))


def as_csv(rows: Iterable[Row]) -> Iterator[str]:
    """Line by line."""
    for n, row in enumerate(rows):
        file = io.StringIO()
        values = [cell.value for cell in row.values()]
        safe = [_FORMULA.sub(r"\1'", printable(it)) if isinstance(it, str) else it for it in values]
        csv.writer(file).writerows([safe] if n else [list(row), safe])
        yield file.getvalue()
