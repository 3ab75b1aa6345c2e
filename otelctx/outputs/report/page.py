"""Wrapped, indented lines for a terminal. Whatever is printed is text: no markup and no escapes."""

import textwrap
from typing import TextIO

from rich.console import Console
from rich.text import Text

from otelctx.outputs.text import printable

WIDEST = 100
LONGEST = 1000  # characters of any one fact
LABEL = 8


class Page:
    def __init__(self, file: TextIO | None) -> None:
        self._console = Console(file=file, soft_wrap=True)
        self._width = min(max(self._console.width, 40), WIDEST)

    def heading(self, text: str, style: str = "bold") -> None:
        self.gap()
        self.say(text, style=style)

    def gap(self) -> None:
        self._console.print()

    def say(self, text: str, lead: str = "", style: str = "") -> None:
        """A paragraph that hangs from `lead`."""
        text = printable(text if len(text) <= LONGEST else f"{text[:LONGEST]}...")
        text = text.encode(self._console.encoding, "backslashreplace").decode(self._console.encoding)
        # Paths stay whole, so that they can be clicked and copied.
        for line in textwrap.wrap(text, self._width - len(lead), break_long_words=False, break_on_hyphens=False):
            self._console.print(Text.assemble((lead, "dim"), (line, style)))
            lead = " " * len(lead)

    def fact(self, label: str, text: str | None, style: str = "") -> None:
        if text:
            self.say(text, f"    {label:<{LABEL}}", style)
