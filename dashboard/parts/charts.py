"""Charts. They hold figures and otelctx's own words, never a user's text: see `markup`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import streamlit as st

from otelctx.analysis.budget import LINES
from otelctx.analysis.composition import PARTS
from otelctx.records.events import Compaction
from otelctx.records.findings import Lines
from otelctx.records.stored import StoredCall
from otelctx.storage.queries import Point, Trend, by_part
from otelctx.text import counted, when

from ..markup import heading, show, tag
from ..palette import ALARM, GREY, PART_COLOURS, READ, UNCACHED, WRITTEN, look, title
from ..words import lasting, lost
from .cards import cause_label, swatch

Spec = dict[str, Any]

TOKENS = {"title": {"text": "Tokens"}, "tickformat": "~s", "rangemode": "tozero", "fixedrange": True}


def plot(key: str, alt: str, traces: list[Spec], layout: Spec, on_click: Callable[[int], None] | None = None) -> None:
    """`on_click` is given the x of the point that was clicked."""

    def clicked() -> None:
        if on_click and (points := st.session_state[key].selection.points):
            on_click(round(points[0]["x"]))

    common = {"margin": {"l": 0, "r": 0, "t": 8, "b": 0}, "showlegend": False, "barmode": "stack", "uirevision": key}
    st.plotly_chart(
        {"data": traces, "layout": common | layout},
        key=key,
        alt=alt,
        config={"displayModeBar": False, "showTips": False},
        on_select=clicked if on_click else "ignore",
        selection_mode="points",
    )


def call_axis(first: int, count: int) -> Spec:
    """Whole numbers, with room for at least a few bars."""
    ticks = {"dtick": 1} if count <= 20 else {"tickformat": ",d"}
    return {"title": {"text": "Call"}, "range": [first - 0.6, first + max(count, 8) - 0.4], "zeroline": False} | ticks


def budget(lines: Lines | None, peak: int) -> Spec:
    """A layout with the four lines, but for those so far off that they would flatten the calls."""
    near = {name: tokens for name, tokens in ascending(lines).items() if tokens <= 2 * peak}
    top = max([peak, *near.values()])
    shapes, labels, height = [], [], 0.0
    for name, tokens in near.items():
        colour = ALARM if name in ("Compact", "Blocked") else GREY
        line = {"color": colour, "width": 1, "dash": "solid" if name in ("Warn", "Blocked") else "dash"}
        shapes.append({"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": tokens, "y1": tokens, "line": line})
        height = max(tokens, height + top / 14)  # lines can lie closer together than a label is high
        at = {"xref": "paper", "x": 1, "xanchor": "left", "y": height, "showarrow": False}
        labels.append(at | {"text": name, "font": {"size": 12, "color": colour}})
    return {"shapes": shapes, "annotations": labels, "margin": {"l": 0, "r": 75 if near else 0, "t": 20, "b": 0}}


def ascending(lines: Lines | None) -> dict[str, int]:
    named = {name.capitalize(): getattr(lines, name) for name in LINES} if lines else {}
    return dict(sorted(named.items(), key=lambda line: line[1]))


def waste(name: str, trend: Trend) -> None:
    if not trend.points or trend.first is None or trend.last is None:
        return
    priced = any(point.loss.usd for point in trend.points)
    by_cause: defaultdict[str, list[Point]] = defaultdict(list)
    for point in trend.points:
        by_cause[point.cause].append(point)

    def clock(at: float) -> datetime:
        # Days are summed in UTC, and must keep their dates.
        return datetime.fromtimestamp(at, UTC if trend.step >= 86400 else None).replace(tzinfo=None)

    traces = [
        {
            "type": "bar",
            "x": [clock(point.at) for point in points],
            "y": [point.loss.usd if priced else point.loss.tokens for point in points],
            "offset": 0,
            "width": trend.step * 900,  # milliseconds, less a gap
            "marker": {"color": look(cause).colour, "pattern": _hatch(cause)},
            "hovertext": [f"{title(cause)}: {lost(p.loss)} on {counted(p.loss.breaks, 'call')}" for p in points],
            "hoverinfo": "text+x",
        }
        for cause, points in by_cause.items()
    ]
    largest = max(point.loss.usd or 0 for point in trend.points)
    digits = 0 if largest >= 10 else 2 if largest >= 0.05 else 4
    margin = trend.step * max(1, 6 - (trend.last - trend.first) / trend.step)
    layout = {
        "height": 230,
        "xaxis": {"type": "date", "range": [clock(trend.first - margin), clock(trend.last + margin)]},
        "yaxis": {"tickprefix": "$", "tickformat": f",.{digits}f", "fixedrange": True} if priced else TOKENS,
    }
    show(heading(name, f"{'dollars' if priced else 'tokens'} per {lasting(trend.step).removeprefix('1 ')}"))
    plot("waste", name, traces, layout)
    show(tag("div.legend", map(cause_label, by_cause)))


def _hatch(cause: str) -> Spec:
    return {"shape": look(cause).hatch.shape, "fillmode": "overlay", "fgcolor": "white", "size": 5, "solidity": 0.25}


def growth(calls: Sequence[StoredCall]) -> None:
    """The parts of one thread's context, call by call."""
    contexts = [call.context for call in calls if call.context]
    sizes = [by_part(context) for context in contexts]
    # What the provider holds unseen comes first in the prompt.
    present = sorted((part for part in PARTS if any(part in one for one in sizes)), key=lambda part: part != "unseen")
    traces = [
        {
            "type": "bar",
            "x0": 1,
            "y": [one.get(part) for one in sizes],
            "marker": {"color": PART_COLOURS[part], "line": {"width": 0}},
            "hovertemplate": f"{PARTS[part]}: %{{y:,}}<extra></extra>",
        }
        for part in present
    ]
    layout = budget(contexts[-1].lines, max(context.tokens for context in contexts))
    layout |= {"height": 320, "hovermode": "x unified", "bargap": 0.15 if len(sizes) < 150 else 0}
    layout |= {"xaxis": call_axis(1, len(sizes)), "yaxis": TOKENS}
    plot("growth", "Tokens in each part of the context, call by call", traces, layout)
    show(tag("div.legend", [swatch(f"background: {PART_COLOURS[part]}", PARTS[part]) for part in present]))


def before_and_after(compactions: Sequence[Compaction]) -> None:
    series = {
        "Before": (READ, [one.pre_tokens for one in compactions]),
        "After": (WRITTEN, [one.post_tokens for one in compactions]),
        "Re-injected": (UNCACHED, [one.reinjected_tokens for one in compactions]),
    }
    if not any(series["Re-injected"][1]):
        del series["Re-injected"]
    traces = [
        {"type": "bar", "y": tokens, "marker": {"color": colour}, "hovertemplate": f"{name}: %{{y:,}}<extra></extra>"}
        for name, (colour, tokens) in series.items()
    ]
    names = [f"{when(one.time).replace(' ', '<br>')}{'<br>failed' if one.failed else ''}" for one in compactions]
    xaxis = {"tickvals": list(range(len(names))), "ticktext": names, "range": [-0.5, max(len(names), 6) - 0.5]}
    layout = {"height": 240, "barmode": "group", "hovermode": "x unified", "xaxis": xaxis, "yaxis": TOKENS}
    plot("compactions", "Tokens before and after each compaction", traces, layout)
    show(tag("div.legend", [swatch(f"background: {colour}", name) for name, (colour, _) in series.items()]))
