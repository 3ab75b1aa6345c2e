"""The prefix map: the parent's prompt above this one, block by block, and below them how this one was billed."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from markupsafe import Markup

from otelctx.storage.queries import MapBlock, MapColumn, PrefixMap
from otelctx.text import counted

from ..markup import Content, joined, prose, tag
from ..palette import GREY, READ, WRITTEN, look
from ..words import lasting
from .cards import swatch

SLOTS = 250  # across the map; small, like blocks that start in one slot are drawn as one
CHARACTERS = 160  # that fit across it
TIERS = {"tools": "Tools", "system": "System", "messages": "Messages"}
DIFFERENT = ("changed", "added", "removed")


def prefix_map(found: PrefixMap) -> Markup:
    broke = found.call.cache_break
    cause = broke.cause if broke else "compaction" if found.call.link == "compacts" else None
    blame = look(cause).css if cause else f"background: {GREY}"
    billing = {
        "Read from the cache": (found.read, f"background: {READ}"),
        "Paid again": (found.paid_again, blame),
        "New": (found.new, f"background: {WRITTEN}"),
    }
    legend = [swatch(style, f"{name}: {counted(n, 'token')}") for name, (n, style) in billing.items() if n]
    styles = [style for _, style in billing.values()]
    if not found.columns:
        amounts = [n or 0 for n, _ in billing.values()]
        why: Content = "The request had no answer, so its blocks were not kept."
        if not found.call.seen:
            why = prose(
                "An agent's log does not show the request. To see its blocks, start the agent with `otelctx run`."
            )
        bar = _row("Billed as", _shares(0, amounts, styles, sum(amounts))) if legend else None
        return tag("div.map", bar, tag("div.legend", legend), tag("p.quiet", why))

    total = found.columns[-1].start + found.columns[-1].width
    runs = _runs(found.columns, total)
    compared = any(column.before for column in found.columns)
    rows = [_row("", _tiers(found.columns, total), "tiers")]
    if compared:
        rows.append(_row("Parent request", _blocks(runs, "before", total, blame)))
    rows.append(_row("This request", _blocks(runs, "after", total, blame)))
    if found.first_changed is not None:
        rows[1:1] = _pointer(found.columns[found.first_changed], total)
    if legend:
        rows.append(_row("Billed as", _billing(runs, styles, total), "billing"))

    key = [tag("span.key", tag("i.same"), "Unchanged"), tag("span.key", tag("i.appended"), "Appended")]
    key = key if compared else []
    if any(column.status in DIFFERENT for column in found.columns):
        key.append(swatch(blame, "Changed, added or removed"))
    key.append(tag("span.key", "▲ Cache marker"))
    return tag("div.map", rows, tag("div.legend", legend, tag("span.legend.aside", key)))


def _row(label: str, content: Content, kind: str = "blocks") -> Markup:
    return tag(f"div.row.{kind}", tag("span.quiet", label), tag("div.track", content))


def _at(start: float, width: float, total: int) -> str:
    return f"left: {start / (total or 1):.3%}; width: {width / (total or 1):.3%}"


def _fitting(width: int, total: int, *labels: str) -> str | None:
    """The first label that there is room for."""
    return next((label for label in labels if len(label) + 2 <= CHARACTERS * width / (total or 1)), None)


def _either(column: MapColumn) -> MapBlock:
    block = column.after or column.before
    assert block
    return block


def _runs(columns: list[MapColumn], total: int) -> list[list[MapColumn]]:
    def likeness(column: MapColumn) -> object:
        return column.start * SLOTS // (total or 1), column.width * SLOTS > total, column.status, _either(column).tier

    return [list(run) for _, run in groupby(columns, likeness)]


def _tiers(columns: list[MapColumn], total: int) -> Iterator[Markup]:
    for tier, group in groupby(columns, lambda column: _either(column).tier):
        run = list(group)
        size = counted(sum(column.after.tokens for column in run if column.after), "token")
        name, width = TIERS[tier], sum(column.width for column in run)
        label = _fitting(width, total, f"{name}, {size}", name)
        yield tag("span", label, style=_at(run[0].start, width, total), title=f"{name}: about {size}")


def _pointer(column: MapColumn, total: int) -> list[Markup]:
    at, block = (column.start + column.width / 2) / (total or 1), _either(column)
    what = "First change: " if column.status in DIFFERENT else "Here: "
    label = (what, tag("code", block.where), block.name and f" {block.name}")
    # Shifted back by the same share of its own width, the label stays over the arrow and within the map.
    place = tag("span.place", label, style=f"left: {at:.2%}; translate: -{at:.2%}")
    return [_row("", place, "pointer"), _row("", tag("span", "▼", style=f"left: {at:.2%}"), "pointer.arrow")]


def _blocks(runs: list[list[MapColumn]], side: str, total: int, blame: str) -> Iterator[Markup]:
    for run in runs:
        blocks: list[MapBlock] = [block for column in run if (block := getattr(column, side))]
        if not blocks:
            continue
        first, status, tokens = blocks[0], run[0].status, sum(block.tokens for block in blocks)
        name = f"{len(blocks)} blocks" if blocks[1:] else first.name or first.kind.replace("_", " ")
        style = f"{_at(run[0].start, tokens, total)}; {blame if status in DIFFERENT else ''}"
        hint = f"{first.where}: {name}, about {counted(tokens, 'token')}, {status}"
        kind, told = ("different", f"{name}, {status}") if status in DIFFERENT else (status, name)
        label = _fitting(tokens, total, told, name, name.rpartition("__")[2])
        yield tag(f"span.block.{kind}", label and tag("span", label), style=style, title=hint)
        for marker in (block.marker for block in blocks if block.marker):
            hint = f"Cache marker on {marker.where}, for {lasting(marker.lifetime)} {marker.scope}"
            yield tag("span.marker", "▲", style=f"left: {(run[0].start + tokens) / (total or 1):.3%}", title=hint)


def _billing(runs: list[list[MapColumn]], styles: Sequence[str], total: int) -> Iterator[Markup]:
    for run in runs:
        blocks = [column.after for column in run if column.after]
        read, again = sum(block.read for block in blocks), sum(block.paid_again for block in blocks)
        yield _shares(run[0].start, [read, again, sum(block.tokens for block in blocks) - read - again], styles, total)


def _shares(start: int, amounts: Sequence[int], styles: Sequence[str], total: int) -> Markup:
    return joined(
        tag("span.share", style=f"{_at(start + sum(amounts[:n]), amount, total)}; {style}")
        for n, (amount, style) in enumerate(zip(amounts, styles, strict=True))
        if amount
    )
