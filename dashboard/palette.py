"""Colours that show on a light page and on a dark one.

Nobody tells so many colours apart, least of all with a colour deficiency. So each cause also has a hatch, those that
share a hatch differ for every kind of colour vision, and a colour never appears without its name.
"""

from typing import NamedTuple

from otelctx.analysis.causes import CAUSES


class Hatch(NamedTuple):
    shape: str  # for Plotly's bars
    symbol: str  # for its points, which cannot be hatched
    angle: int | None  # for CSS


class Look(NamedTuple):
    colour: str
    hatch: Hatch

    @property
    def css(self) -> str:
        stripes = f"repeating-linear-gradient({self.hatch.angle}deg, #fff9 0 1px, #fff0 1px 4px), "
        return f"background: {stripes if self.hatch.shape else ''}{self.colour}"


SOLID = Hatch("", "triangle-down", None)
RISING = Hatch("/", "circle", 135)
FALLING = Hatch("\\", "square", 45)
LEVEL = Hatch("-", "cross", 0)

LOOKS = {
    "system_changed": Look("#d55e00", SOLID),
    "tools_changed": Look("#0f62c9", SOLID),
    "history_changed": Look("#a8477f", SOLID),
    "ttl_expired": Look("#e6a000", SOLID),
    "no_marker": Look("#1aa889", SOLID),
    "params_changed": Look("#56b4e9", SOLID),
    "model_changed": Look("#b0304a", RISING),
    "marker_misplaced": Look("#7048e8", RISING),
    "markers_changed": Look("#8f9a1e", RISING),
    "unknown": Look("#9aa0a6", RISING),
    "route_changed": Look("#8d6e3f", FALLING),
    "server_side": Look("#4f8dff", FALLING),
    "concurrent_write": Look("#ff8a5c", FALLING),
    "context_edit": Look("#7a4fa8", FALLING),
    "below_minimum": Look("#f783ac", LEVEL),
    "lookback_exceeded": Look("#2b7a4b", LEVEL),
    "outage": Look("#b0304a", LEVEL),
    "deploy": Look("#c9a227", LEVEL),
    "compaction": Look("#6f6fd8", LEVEL),
}

# How tokens were billed: muted, so that the causes stand out.
READ, WRITTEN, UNCACHED = "#8fbfb4", "#5c6f9e", "#b8a078"
GREY, ALARM, CHOSEN = "#868e96", "#e5484d", "#748ffc"

LEDGER = {
    "read": ("Read from the cache", READ),
    "lost": ("Lost", ALARM),
    "new": ("New", WRITTEN),
    "unavoidable": ("Unavoidable", UNCACHED),
    "deliberate": ("Deliberate", "#8a6bb8"),
    "unjudged": ("Unjudged", GREY),
}

PART_COLOURS = {
    "system_stable": "#4a6fa5",
    "system_changing": "#e08a6d",
    "tools": "#8fb8de",
    "mcp": "#8a6bb8",
    "user": "#d9b44a",
    "assistant": "#3f8f7a",
    "thinking": "#c98bb9",
    "tool_result": "#8fbfb4",
    "images": "#a3623f",
    "reminders": "#a9b85c",
    "summary": "#b5546b",
    "other": "#5f6b73",
    "unseen": "#9aa0a6",
}


def look(cause: str) -> Look:
    return LOOKS.get(cause, LOOKS["unknown"])


def title(cause: str) -> str:
    """A newer otelctx may have stored a cause that this one does not know."""
    if cause == "unknown":
        return "Unexplained miss"  # "Unknown" says nothing as a heading or in a legend
    return CAUSES[cause].title if cause in CAUSES else "Cache break"
