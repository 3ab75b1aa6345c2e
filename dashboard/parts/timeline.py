"""One conversation, call by call: how each prompt was billed, and what happened in between."""

from collections.abc import Iterator

from markupsafe import Markup

from otelctx.records.findings import Break
from otelctx.records.stored import StoredCall
from otelctx.storage.queries import Timeline
from otelctx.text import counted, dollars, when

from ..markup import dotted, show, tag
from ..palette import ALARM, CHOSEN, GREY, READ, UNCACHED, WRITTEN, look, title
from ..view import remember
from ..words import lasting
from .cards import swatch
from .charts import TOKENS, Spec, ascending, budget, call_axis, plot

BILLING = {"Read from the cache": READ, "Written to the cache": WRITTEN, "Uncached": UNCACHED}
GLYPHS = {"triangle-down": "▼", "circle": "●", "square": "■", "cross": "✚"}
IDLE = 300  # seconds: the shortest lifetime that caches commonly have
LABELLED_GAPS = 8
NAMED_LANES = 8


def thread_names(timeline: Timeline) -> dict[str, str]:
    return {thread: f"Subagent {n}" if n else "Main" for n, thread in enumerate(timeline.threads)}


def numbered(timeline: Timeline) -> dict[int, StoredCall]:
    return dict(enumerate(timeline.calls, timeline.left_out + 1))


def billed(call: StoredCall) -> tuple[int | None, ...]:
    """Tokens read, written and uncached."""
    used = call.usage
    return (used.read, used.write, used.uncached) if used else (None,) * 3


def draw(timeline: Timeline, chosen: int) -> None:
    calls, names = numbered(timeline), thread_names(timeline)
    heights = {n: call.usage.prompt if call.usage else 0 for n, call in calls.items()}
    main = [call.context for call in calls.values() if call.thread == timeline.threads[0] and call.context]
    lines = main[-1].lines if main else None
    layout = budget(lines, max(heights.values()))
    shapes, labels = layout["shapes"], layout["annotations"]
    lift = 0.05 * max([*heights.values(), *(shape["y0"] for shape in shapes)])
    causes = {broke.cause: _name(broke) for call in calls.values() if (broke := call.cache_break)}

    traces = [*_bars(calls, names), *(_breaks(calls, cause, heights, lift) for cause in causes)]
    traces.append(_compactions(timeline, calls, heights, 2.4 * lift))
    shapes.append(_band(chosen, chosen, CHOSEN, 0.35))
    for shape, label in (*_gaps(calls), *_alerts(timeline, calls)):
        shapes.append(shape)
        labels += [label] if label else []
    lanes = 22 * min(len(names), NAMED_LANES) if len(names) > 1 else 0
    layout |= {
        "height": 300 + lanes,
        "hovermode": "x unified",
        "bargap": 0.15 if len(calls) < 150 else 0,
        "xaxis": call_axis(min(calls), len(calls)) | {"anchor": "y2" if lanes else "y"},
        "yaxis": TOKENS | {"domain": [(lanes and lanes + 12) / (240 + lanes), 1]},
    }
    if lanes:
        traces.append(_lanes(calls, timeline.threads))
        ticks = list(enumerate(names.values()))[:: -(-len(names) // NAMED_LANES)]
        layout["yaxis2"] = {
            "domain": [0, lanes / (240 + lanes)],
            "range": [len(names) - 0.5, -0.5],
            "tickvals": [n for n, _ in ticks],
            "ticktext": [name for _, name in ticks],
            "zeroline": False,
            "fixedrange": True,
        }
    for trace in traces:
        trace["unselected"] = {"marker": {"opacity": 1}}
    key = f"timeline-{timeline.calls[0].id}"
    plot(key, "Tokens read, written and uncached on each call", traces, layout, lambda n: remember("call", calls[n].id))

    legend = [swatch(f"background: {colour}", name) for name, colour in BILLING.items()]
    legend += [_mark(GLYPHS[look(cause).hatch.symbol], look(cause).colour, name) for cause, name in causes.items()]
    legend += [_mark("◇", "currentColor", "Compacted")] if timeline.compactions else []
    legend.append(swatch(f"background: {CHOSEN}59", "Chosen call"))
    limits = dotted(*(f"{name.lower()} {tokens:,}" for name, tokens in ascending(lines).items()))
    show(tag("div.legend", legend, limits and tag("span.quiet.aside", "Token lines: ", limits)))


def _name(broke: Break) -> str:
    return f"Rebuilt after {title(broke.cause).lower()}" if broke.expected else title(broke.cause)


def _mark(glyph: str, colour: str, label: str) -> Markup:
    return tag("span.key", tag("span", glyph, style=f"color: {colour}"), label)


def _bars(calls: dict[int, StoredCall], names: dict[str, str]) -> Iterator[Spec]:
    series = zip(*map(billed, calls.values()), strict=True)
    for (name, colour), tokens in zip(BILLING.items(), series, strict=True):
        marker, hover = {"color": colour, "line": {"width": 0}}, f"{name}: %{{y:,}}<extra></extra>"
        yield {"type": "bar", "x": list(calls), "y": tokens, "marker": marker, "hovertemplate": hover}
    # A call without usage has no bar, so this also gives it something to hover over and click.
    about = [", ".join(filter(None, (names[call.thread], when(call.started), _cost(call)))) for call in calls.values()]
    colours = ["rgba(0,0,0,0)" if call.usage else GREY for call in calls.values()]
    yield _points(dict.fromkeys(calls, 0), about, {"color": colours, "symbol": "x", "size": 8})


def _cost(call: StoredCall) -> str:
    return dollars(call.cost_usd) if call.usage else "no usage"


def _points(heights: dict[int, float], hover: list[str], marker: Spec) -> Spec:
    at = {"x": list(heights), "y": list(heights.values()), "cliponaxis": False}
    return at | {"type": "scatter", "mode": "markers", "marker": marker, "hovertext": hover, "hoverinfo": "text"}


def _breaks(calls: dict[int, StoredCall], cause: str, heights: dict[int, int], lift: float) -> Spec:
    found = {n: call.cache_break for n, call in calls.items() if call.cache_break and call.cache_break.cause == cause}
    hover = [f"{_name(one)}: {counted(one.lost_tokens, 'token')}, {dollars(one.lost_usd)}" for one in found.values()]
    marker = {"color": look(cause).colour, "symbol": look(cause).hatch.symbol, "size": 11}
    return _points({n: heights[n] + lift for n in found}, hover, marker)


def _compactions(timeline: Timeline, calls: dict[int, StoredCall], heights: dict[int, int], lift: float) -> Spec:
    numbers = {call.id: n for n, call in calls.items()}
    found = {numbers.get(one.call or "") or _first_from(calls, one.time): one for one in timeline.compactions}
    hover = []
    for one in found.values():
        before, after = ("?" if size is None else f"{size:,}" for size in (one.pre_tokens, one.post_tokens))
        hover.append("Compaction failed" if one.failed else f"Compacted from {before} to {after} tokens")
    colours = [ALARM if one.failed else GREY for one in found.values()]
    marker = {"color": colours, "symbol": "diamond-open", "size": 12, "line": {"width": 2}}
    return _points({n: heights[n] + lift for n in found}, hover, marker)


def _first_from(calls: dict[int, StoredCall], at: float | None) -> int:
    """The first call from this time on, or else the last."""
    return next((n for n, call in calls.items() if at is not None and (call.started or 0) >= at), max(calls))


def _lanes(calls: dict[int, StoredCall], threads: list[str]) -> Spec:
    lane = {thread: n for n, thread in enumerate(threads)}
    marker = {"color": GREY, "symbol": "square", "size": 8 if len(calls) < 150 else 4}
    places = {n: float(lane[call.thread]) for n, call in calls.items()}
    return _points(places, [], marker) | {"yaxis": "y2", "hoverinfo": "none"}


def _band(first: int, last: int, colour: str, opacity: float) -> Spec:
    at = {"x0": first - 0.5, "x1": last + 0.5, "yref": "paper", "y0": 0, "y1": 1}
    return at | {"type": "rect", "fillcolor": colour, "opacity": opacity, "line": {"width": 0}, "layer": "below"}


def _label(x: float, text: str, colour: str, **placing: str) -> Spec:
    font = {"size": 11, "color": colour}
    return {"x": x, "yref": "paper", "y": 1, "text": text, "showarrow": False, "font": font} | placing


def _gaps(calls: dict[int, StoredCall]) -> Iterator[tuple[Spec, Spec | None]]:
    """Every long pause has a line. The longest have a label too, where there is room."""
    gaps = {n: call.idle for n, call in calls.items() if call.idle and call.idle >= IDLE and call.link != "shares_head"}
    labelled: list[int] = []
    for n in sorted(gaps, key=lambda n: -gaps[n]):
        at = {"x0": n - 0.5, "x1": n - 0.5, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
        room = all(abs(n - other) >= len(calls) / LABELLED_GAPS / 2 for other in labelled)
        labelled += [n] if room else []
        label = _label(n - 0.5, f"idle {lasting(gaps[n])}", GREY, yanchor="bottom") if room else None
        yield at | {"type": "line", "line": {"color": GREY, "width": 1, "dash": "dot"}}, label


def _alerts(timeline: Timeline, calls: dict[int, StoredCall]) -> Iterator[tuple[Spec, Spec]]:
    for alert in timeline.alerts:
        first, last = _first_from(calls, alert.started), _first_from(calls, alert.ended)
        text = "Alert firing" if alert.state == "firing" else "Alert, resolved"
        yield _band(first, last, ALARM, 0.1), _label(last + 0.5, text, ALARM, xanchor="right", yanchor="bottom")
