"""A template as rows, which the terminal and the dashboard both draw."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otelctx.analysis.plan.recipes import VARIES
from otelctx.records.templates import Region, SourceLine, Template
from otelctx.report.page import Page
from otelctx.text import counted

_LOOKS = {"whitespace": "white space", "a reordering": "order", None: "text"}


class Stripe(NamedTuple):
    """Consecutive lines that are all static, or all one region."""

    first_line: int
    last_line: int
    tokens: int
    region: Region | None = None

    @property
    def lines(self) -> str:
        if self.region and not self.region.chunks:
            return "the list"
        first, last, more = self.first_line, self.last_line, self.region.more_blocks if self.region else 0
        lines = f"line {first:,}" if first == last else f"lines {first:,}-{last:,}"
        return f"{lines} + {counted(more, 'block')}" if more else lines

    @property
    def looks(self) -> str:
        return _LOOKS.get(self.region.looks, str(self.region.looks)) if self.region else "static"

    @property
    def varies(self) -> str:
        return VARIES[self.region.varies] if self.region else ""


def stripes(template: Template) -> Iterator[tuple[str, list[Stripe]]]:
    """Each block's heading, and what the block is made of."""
    blocks = {block.where: block for block in template.blocks}
    regions = [region.where for region in template.regions]
    leading = [region.where for region in template.regions if region.tool and region.where not in blocks]
    for where in dict.fromkeys([*leading, *blocks, *regions]):
        found = [Stripe(it.first_line, it.last_line, it.tokens, it) for it in template.regions if it.where == where]
        if block := blocks.get(where):
            found += [Stripe(it.first_line, it.last_line, it.tokens) for it in block.static]
        size = f", {counted(block.lines, 'line')}, {counted(block.tokens, 'token')}" if block else ""
        if found:
            yield where + size, sorted(found, key=lambda it: (it.first_line, it.last_line, not it.region))


def title(template: Template) -> str:
    release = f", release {template.release}" if template.release else ""
    return f"{template.agent}{release}, from {counted(template.calls, 'call')}"


def of_problem(templates: Sequence[Template], problem: str) -> tuple[Template | None, list[Region]]:
    """The last template in which the problem has regions, which is the latest release's, and those regions."""
    found = ((it, [region for region in it.regions if problem in region.problems]) for it in reversed(templates))
    return next((pair for pair in found if pair[1]), (None, []))


def source_lines(regions: Sequence[Region]) -> list[str]:
    """Such as "prompts/system.j2:12  Queue depth: {{ depth }}". There are none if no source was looked for."""
    return [*dict.fromkeys(filter(None, (_source_line(it.source) for it in regions)))]


def _source_line(source: SourceLine) -> str:
    if not source.place:
        return source.note and f"Unknown. {source.note}"
    return "  ".join(filter(None, [source.place, source.text, source.note and f"({source.note})"]))


def draw(page: Page, template: Template, problem: str | None = None, most: int | None = None) -> None:
    lines = [*drawing(template, problem)]
    for text, style in lines[:most]:
        page.line(text, "    ", style)
    page.more(len(lines) - len(lines[:most]))


def drawing(template: Template, problem: str | None) -> Iterator[tuple[str, str]]:
    """Each line with its style. The regions of `problem` are marked with ">"."""
    blocks = [(heading, [(it, _cells(it)) for it in own]) for heading, own in stripes(template)]
    widths = [max(map(len, column)) for column in zip(*(row for _, own in blocks for _, row in own), strict=True)]
    for heading, own in blocks:
        yield heading, ""
        for stripe, cells in own:
            marked = stripe.region and problem in stripe.region.problems
            line = "   ".join(map(str.ljust, cells, widths)).rstrip()
            yield ("> " if marked else "  ") + line, "bold" if marked else "" if stripe.region else "dim"


def _cells(stripe: Stripe) -> tuple[str, ...]:
    place = stripe.region and stripe.region.source.place
    return stripe.lines, stripe.looks, counted(stripe.tokens, "token"), stripe.varies, place or ""
