"""The manual's pages, and the examples on them."""

import re
import textwrap

from tests.support.needs import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("grafana/*.md"))]


def blocks(language, *pages):
    """The fenced blocks in that language, on those pages or else on all. `language` is a pattern."""
    text = "\n".join(page.read_text() for page in pages or PAGES)
    return [textwrap.dedent(block) for block in re.findall(rf"```(?:{language})\n(.+?) *```", text, re.DOTALL)]
