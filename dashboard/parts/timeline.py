"""One conversation, call by call: how each prompt was billed, and what happened in between."""

from collections.abc import Iterator
from html import escape

from markupsafe import Markup

from otelctx.records.findings import Break
from otelctx.records.stored import StoredCall
from otelctx.storage.queries import Timeline
from otelctx.storage.queries.timeline import MAIN_LINE
from otelctx.text import counted, dollars, printable, when

from ..markup import Content, tag
from ..palette import ALARM, CHOSEN, GREY, READ, UNCACHED, WRITTEN, look, title
from ..words import lasting, size
from .call import refusal
from .cards import swatch
from .charts import AXIS, TOKENS, Spec, band, budget, label, lines_note, plot_calls, upright

BILLING = {"Read from the cache": READ, "Written to the cache": WRITTEN, "Uncached": UNCACHED}
GLYPHS = {"triangle-down": "▼", "circle": "●", "square": "■", "cross": "✚"}
LABELLED_GAPS = 30  # the longest; each label slows the drawing
NAMED_LANES = 8


def billed(call: StoredCall) -> tuple[int | None, ...]:
    """Tokens read, written and uncached."""
    used = call.usage
    return (used.read, used.write, used.uncached) if used else (None,) * 3


def chart(timeline: Timeline, calls: dict[int, StoredCall], chosen: int, link: str) -> Content:
    """`calls` are those to draw, by their numbers."""
    if not calls:
        return None
    names = {n: timeline.threads[call.thread] for n, call in calls.items()}
    heights = {n: call.usage.prompt if call.usage else 0 for n, call in calls.items()}
    main = [call.context for n, call in calls.items() if names[n] == MAIN_LINE and call.context]
    lines = main[-1].lines if main else None
    layout = budget(lines, max(heights.values()))
    shapes, labels = layout["shapes"], layout["annotations"]
    lift = 0.05 * max([*heights.values(), *(shape["y0"] for shape in shapes)])
    causes = {broke.cause: _name(broke) for call in calls.values() if (broke := call.cache_break)}

    traces = [*_bars(calls, names), *(_breaks(calls, cause, heights, lift) for cause in causes)]
    traces.append(_compactions(timeline, heights, 2.4 * lift))
    shapes += [band(chosen, chosen, CHOSEN, 0.35)] if chosen in calls else []
    for shape, words in (*_alerts(timeline, calls), *_expiries(calls)):
        shapes.append(shape)
        labels += [words] if words else []
    lanes = [name for name in dict.fromkeys(timeline.threads.values()) if name in names.values()]
    below = 22 * min(len(lanes), NAMED_LANES) if len(lanes) > 1 else 0
    layout |= {"height": 300 + below, "yaxis": TOKENS | {"domain": [(below and below + 12) / (240 + below), 1]}}
    if below:
        traces.append(_lanes(names, lanes))
        layout |= {"xaxis": {"anchor": "y2"}, "yaxis2": _lane_axis(lanes, below / (240 + below))}

    legend = [swatch(f"background: {colour}", name) for name, colour in BILLING.items()]
    legend += [_mark(GLYPHS[look(cause).hatch.symbol], look(cause).colour, name) for cause, name in causes.items()]
    outcomes = {one.failed for one in timeline.compactions if timeline.number_of(one) in heights}
    legend += [_mark("◇", "currentColor", "Compacted")] if False in outcomes else []
    legend += [_mark("◇", ALARM, "Compaction failed")] if True in outcomes else []
    legend.append(swatch(f"background: {CHOSEN}59", "Chosen call"))
    drawn = plot_calls("Tokens read, written and uncached on each call", traces, layout, calls, link)
    return drawn, tag("div.legend", legend), lines_note(lines)


def _name(broke: Break) -> str:
    return f"Rebuilt after {title(broke.cause).lower()}" if broke.expected else title(broke.cause)


def _mark(glyph: str, colour: str, name: str) -> Markup:
    return tag("span.key", tag("span", glyph, style=f"color: {colour}"), name)


def _bars(calls: dict[int, StoredCall], names: dict[int, str]) -> Iterator[Spec]:
    series = zip(*map(billed, calls.values()), strict=True)
    for (name, colour), tokens in zip(BILLING.items(), series, strict=True):
        marker, hover = {"color": colour, "line": {"width": 0}}, f"{name}: %{{y:,}}<extra></extra>"
        yield {"type": "bar", "x": list(calls), "y": tokens, "marker": marker, "hovertemplate": hover}
    # A call without usage has no bar, so this also gives it something to hover over and click.
    about = [_about(call, names[n]) for n, call in calls.items()]
    colours = ["rgba(0,0,0,0)" if call.usage else GREY for call in calls.values()]
    yield _points(dict.fromkeys(calls, 0), about, {"color": colours, "symbol": "x", "size": 8})


def _about(call: StoredCall, thread: str) -> str:
    idle = None if call.idle is None else f"{lasting(call.idle)} after its parent"
    about = ", ".join(
        filter(
            None,
            (thread, when(call.started), idle, dollars(call.cost_usd) if call.usage else refusal(call) or "no usage"),
        )
    )
    verdict = call.server_reason and escape(printable(call.server_reason), quote=False)
    return f"{about}<br>The server said {verdict}" if verdict else about


def _points(heights: dict[int, float], hover: list[str], marker: Spec) -> Spec:
    at = {"x": list(heights), "y": list(heights.values()), "cliponaxis": False}
    return at | {"type": "scatter", "mode": "markers", "marker": marker, "hovertext": hover, "hoverinfo": "text"}


def _breaks(calls: dict[int, StoredCall], cause: str, heights: dict[int, int], lift: float) -> Spec:
    found = {n: call.cache_break for n, call in calls.items() if call.cache_break and call.cache_break.cause == cause}
    hover = [f"{_name(one)}: {counted(one.lost_tokens, 'token')}, {dollars(one.lost_usd)}" for one in found.values()]
    marker = {"color": look(cause).colour, "symbol": look(cause).hatch.symbol, "size": 11}
    return _points({n: heights[n] + lift for n in found}, hover, marker)


def _compactions(timeline: Timeline, heights: dict[int, int], lift: float) -> Spec:
    found = {n: one for one in timeline.compactions if (n := timeline.number_of(one)) in heights}
    hover = [
        "Compaction failed"
        if one.failed
        else f"Compacted from {size(one.pre_tokens)} to {size(one.post_tokens)} tokens"
        for one in found.values()
    ]
    colours = [ALARM if one.failed else GREY for one in found.values()]
    marker = {"color": colours, "symbol": "diamond-open", "size": 12, "line": {"width": 2}}
    return _points({n: heights[n] + lift for n in found}, hover, marker) | {"name": "compactions"}


def _lanes(names: dict[int, str], lanes: list[str]) -> Spec:
    marker = {"color": GREY, "symbol": "square", "size": 8 if len(names) < 150 else 4}
    places = {n: float(lanes.index(name)) for n, name in names.items()}
    return _points(places, [], marker) | {"yaxis": "y2", "hoverinfo": "none"}


def _lane_axis(lanes: list[str], height: float) -> Spec:
    named = list(enumerate(lanes))[:: -(-len(lanes) // NAMED_LANES)]
    ticks = {"tickvals": [n for n, _ in named], "ticktext": [name for _, name in named]}
    return AXIS | ticks | {"domain": [0, height], "range": [len(lanes) - 0.5, -0.5], "fixedrange": True}


def _expiries(calls: dict[int, StoredCall]) -> Iterator[tuple[Spec, Spec | None]]:
    """Only a pause that caused a miss has a line, or any miss after one would look like an expiry."""
    gaps = {
        n: call.idle or 0 for n, call in calls.items() if call.cache_break and call.cache_break.cause == "ttl_expired"
    }
    for rank, n in enumerate(sorted(gaps, key=lambda n: -gaps[n])):
        yield upright(n - 0.5, "dot"), label(n - 0.5, f"idle {lasting(gaps[n])}") if rank < LABELLED_GAPS else None


def _alerts(timeline: Timeline, calls: dict[int, StoredCall]) -> Iterator[tuple[Spec, Spec]]:
    for alert in timeline.alerts:
        first, last = (
            max(timeline.number_at(alert.started), min(calls)),
            min(timeline.number_at(alert.ended), max(calls)),
        )
        text = "Alert firing" if alert.state == "firing" else "Alert, ended"
        if first <= last:
            yield band(first, last, ALARM, 0.1), label(last + 0.5, text, xanchor="right", font={"color": ALARM})
