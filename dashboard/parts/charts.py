"""Charts, as Plotly figures that assets/page.js draws. Plotly reads HTML in its labels, so a user's text is escaped."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from html import escape
from typing import Any

from markupsafe import Markup

from otelctx.analysis.window.budget import LINES
from otelctx.analysis.window.composition import PARTS
from otelctx.records.events import Compaction
from otelctx.records.findings import Lines
from otelctx.records.stored import StoredCall
from otelctx.report import wording
from otelctx.storage.queries import Point, Trend, by_part
from otelctx.text import counted, printable, when

from ..markup import Content, dotted, prose, section, tag
from ..palette import ALARM, CHOSEN, GREY, PART_COLOURS, READ, UNCACHED, WRITTEN, look, title
from ..words import lasting, lost, shortened
from .cards import cause_label, swatch

Spec = dict[str, Any]

AXIS = {"automargin": True, "zeroline": False, "gridcolor": "#88888833"}
TOKENS = AXIS | {"tickformat": "~s", "rangemode": "tozero", "fixedrange": True}
LAYOUT = {
    "margin": {"l": 0, "r": 0, "t": 20, "b": 0},
    "showlegend": False,
    "barmode": "stack",
    "dragmode": "zoom",
    "paper_bgcolor": "#0000",
    "plot_bgcolor": "#0000",
    "font": {"family": "Source Sans, sans-serif", "size": 12, "color": GREY},
    "hoverlabel": {"bgcolor": "#22262e", "bordercolor": GREY, "font": {"color": "white"}},
    "uirevision": "kept",  # the reader's zoom outlasts new figures, as long as they set no range of their own
}
FEWEST_BARS = 8  # that an axis has room for
RELEASES = 60  # marked on a trend; with more, their lines would merge
RELEASE_NAME = 12  # characters


def plot(alt: str, traces: list[Spec], layout: Spec, key: str = "", link: str = "", calls: object = None) -> Markup:
    """Zoom lasts while `key` does. A click on x follows `link` to the call whose id `calls` has under x."""
    figure = json.dumps({"data": traces, "layout": LAYOUT | layout, "calls": calls}, default=str)
    attributes = {"data_figure": figure, "data_link": link, "data_key": f"chart {key}"}
    return tag("div.chart", role="img", aria_label=alt, style=f"height: {layout['height']}px", **attributes)


def plot_calls(alt: str, traces: list[Spec], layout: Spec, calls: Mapping[int, StoredCall], link: str) -> Markup:
    first, last = min(calls), max(calls)
    room = {"minallowed": first - 0.6, "maxallowed": max(last, first + FEWEST_BARS - 1) + 0.6}
    ticks = {"dtick": 1} if last - first < 20 else {"tickformat": ",~f"}
    xaxis = AXIS | ticks | {"title": {"text": "Call", "standoff": 4}, "showgrid": False, "autorangeoptions": room}
    layout = layout | {"xaxis": xaxis | layout.get("xaxis", {}), "hovermode": "x unified"}
    layout["bargap"] = 0.15 if last - first < 150 else 0
    return plot(alt, traces, layout, calls[first].id, link, {n: call.id for n, call in calls.items()})


def upright(x: object, dash: str) -> Spec:
    line = {"color": GREY, "width": 1, "dash": dash}
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line}


def label(x: object, text: str, **more: object) -> Spec:
    """Above the chart. Where two would overprint, assets/page.js shows only the first, until the reader zooms in."""
    at = {"x": x, "yref": "paper", "y": 1, "yanchor": "bottom"}
    return at | {"name": "label", "text": text, "showarrow": False} | more


def band(first: int, last: int, colour: str, opacity: float) -> Spec:
    """Behind these calls."""
    at = {"x0": first - 0.5, "x1": last + 0.5, "yref": "paper", "y0": 0, "y1": 1}
    return at | {"type": "rect", "fillcolor": colour, "opacity": opacity, "line": {"width": 0}, "layer": "below"}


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
    return {"shapes": shapes, "annotations": labels, "margin": {"l": 0, "r": 68 if near else 0, "t": 20, "b": 0}}


def ascending(lines: Lines | None) -> dict[str, int]:
    named = {name.capitalize(): getattr(lines, name) for name in LINES} if lines else {}
    return dict(sorted(named.items(), key=lambda line: line[1]))


def lines_note(lines: Lines | None) -> Markup | None:
    limits = dotted(*(f"{name.lower()} {tokens:,}" for name, tokens in ascending(lines).items()))
    return tag("p.quiet.lines", "Token lines: ", limits, ". ", prose(wording.window(lines))) if lines else None


def waste(name: str, trend: Trend, releases: Mapping[str, float]) -> Markup | None:
    """`releases` are when each began, latest first."""
    if not trend.points or trend.first is None or trend.last is None:
        return None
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
    room = {"include": [clock(trend.first - margin), clock(trend.last + margin)]}
    marks = {printable(it): clock(at) for it, at in releases.items()} if len(releases) > 1 else {}
    traces += [_release_marks(marks)] if marks else []
    layout = {
        "height": 230,
        "xaxis": AXIS | {"type": "date", "autorangeoptions": room, "showgrid": False},
        "yaxis": TOKENS | ({"tickprefix": "$", "tickformat": f",.{digits}f"} if priced else {}),
        "yaxis2": {"overlaying": "y", "visible": False, "range": [0, 1.03], "fixedrange": True},
        "shapes": [upright(at, "dash") | {"layer": "below", "opacity": 0.5} for at in marks.values()],
        "annotations": [label(at, escape(shortened(it, RELEASE_NAME), quote=False)) for it, at in marks.items()],
    }
    unit = f"{'dollars' if priced else 'tokens'} per {lasting(trend.step).removeprefix('1 ')}"
    marked = f"▾ The latest {RELEASES} releases" if len(marks) >= RELEASES else "▾ Release"
    legend = tag("div.legend", map(cause_label, by_cause), tag("span.key", marked) if marks else None)
    return section(name, unit, plot(name, traces, layout, str(trend.step)), legend)


def _release_marks(starts: Mapping[str, datetime]) -> Spec:
    """Each tells its name on hover, since not all have room for a label."""
    at = {"x": [*starts.values()], "y": [1] * len(starts), "yaxis": "y2"}
    hover = {"hovertext": [escape(f"Release {name}", quote=False) for name in starts], "hoverinfo": "text+x"}
    return at | hover | {"type": "scatter", "mode": "markers", "marker": {"color": GREY, "symbol": "triangle-down"}}


def _hatch(cause: str) -> Spec:
    return {"shape": look(cause).hatch.shape, "fillmode": "overlay", "fgcolor": "white", "size": 5, "solidity": 0.25}


def growth(calls: Mapping[int, StoredCall], link: str, chosen: int | None) -> Content:
    """The parts of one thread's context, by the numbers that its calls have in their conversation."""
    contexts = {n: call.context for n, call in calls.items() if call.context}
    if not contexts:
        return tag("p.quiet", "None of these calls could be measured.")
    sizes, lines = [by_part(context) for context in contexts.values()], contexts[max(contexts)].lines
    # What the provider holds unseen comes first in the prompt.
    present = sorted((part for part in PARTS if any(part in one for one in sizes)), key=lambda part: part != "unseen")
    traces = [
        {
            "type": "bar",
            "x": list(contexts),
            "width": 0.85 if len(contexts) < 150 else 1,
            "y": [one.get(part) for one in sizes],
            "marker": {"color": PART_COLOURS[part], "line": {"width": 0}},
            "hovertemplate": f"{PARTS[part]}: %{{y:,}}<extra></extra>",
        }
        for part in present
    ]
    layout = budget(lines, max(context.tokens for context in contexts.values()))
    layout |= {"height": 300, "yaxis": TOKENS}
    if chosen in contexts:
        layout["shapes"].append(band(chosen, chosen, CHOSEN, 0.35))
    return (
        plot_calls("Tokens in each part of the context, call by call", traces, layout, calls, link),
        tag("div.legend", [swatch(f"background: {PART_COLOURS[part]}", PARTS[part]) for part in present]),
        lines_note(lines),
    )


def before_and_after(compactions: Sequence[Compaction]) -> Content:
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
    names = [f"{when(one.time)[5:]}{', failed' if one.failed else ''}" for one in compactions]
    xaxis = AXIS | {"tickvals": list(range(len(names))), "ticktext": names, "showgrid": False, "fixedrange": True}
    xaxis["range"] = [-0.5, max(len(names), FEWEST_BARS) - 0.5]
    layout = {"height": 240, "barmode": "group", "hovermode": "x unified", "xaxis": xaxis, "yaxis": TOKENS}
    legend = [swatch(f"background: {colour}", name) for name, (colour, _) in series.items()]
    return plot("Tokens before and after each compaction", traces, layout), tag("div.legend", legend)
