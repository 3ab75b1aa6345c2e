"""HTML in which every string is text.

Users' text reaches a page through `tag` alone, and never through Streamlit's labels, which read Markdown.
"""

import re
from collections.abc import Iterable
from functools import cache
from html import escape
from typing import TypeAlias

from markupsafe import Markup

from otelctx.text import printable

Content: TypeAlias = "str | Iterable[Content] | None"

# A backtick within a word, or without a partner, is part of some name of the user's.
_CODE = re.compile(r"(?<![\w`])`([^`]+)`(?![\w`])")


def tag(spec: str, *content: Content, **attributes: str) -> Markup:
    """An element, from a name and classes such as "div.card.wide". Empty attributes are left out.

    Give `data_key` to one of a list that can change, so that a refresh knows it for the same (see assets/page.js).
    """
    opening, closing = _ends(spec)
    for key, value in attributes.items():
        if value:
            opening += f' {key.replace("_", "-")}="{_html(value)}"'
    return Markup(f"{opening}>{''.join(map(_html, content))}{closing}")


def joined(content: Content) -> Markup:
    return Markup(_html(content))


@cache
def _ends(spec: str) -> tuple[str, str]:
    name, *classes = spec.split(".")
    return f'<{name} class="{escape(" ".join(classes))}"' if classes else f"<{name}", f"</{name}>"


def _html(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else escape(printable(content))
    return "".join(map(_html, content or ()))


def section(title: str, note: Content, *content: Content, key: str = "") -> Markup:
    return tag("section", tag("header", tag("h2", title), tag("span.quiet.note", note)), content, data_key=key or title)


def dotted(*items: Content) -> Markup:
    """A line of short facts. Those that are empty are left out."""
    return Markup(" · ").join(joined(item) for item in items if item)


def facts(rows: dict[str, Content]) -> Markup:
    """Labels and values. Those without a value are left out."""
    return tag("dl", [(tag("dt", label), tag("dd", value)) for label, value in rows.items() if value])


def tile(label: str, value: str, note: str, bad: bool = False) -> Markup:
    return tag("div.tile.bad" if bad else "div.tile", tag("span", label), tag("b", value), tag("span.quiet", note))


def prose(text: str) -> Markup:
    """One of otelctx's own sentences, with `code` set as code."""
    return joined(tag("code", piece) if n % 2 else piece for n, piece in enumerate(_CODE.split(text)))
