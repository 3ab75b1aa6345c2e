"""The four lines in the window, and where a thread stands against them."""

from functools import lru_cache

from otelctx.records.findings import Lines

LINES = ("precompute", "warn", "compact", "blocked")
_REFERENCE = 200_000
_SMALLEST = 64_000


@lru_cache(maxsize=256)
def lines_for(window: int | None, max_output: int, limit: int | None) -> Lines | None:
    """`limit` is a smaller window that the user has chosen. It moves every line but the model's own last one."""
    if not (window := window or limit):
        return None
    working = min(window, limit or window)
    precompute, warn, compact, _ = _lines(working, max_output)
    return Lines(working, precompute, warn, compact, _lines(window, max_output)[3])


def _lines(window: int, max_output: int) -> tuple[int, ...]:
    if window < _SMALLEST:
        # The fixed margins would eat a small window whole, so keep their proportions instead.
        return tuple(line * window // _REFERENCE for line in _lines(_REFERENCE, 20_000))
    budget = window - min(max_output, 20_000)
    compact = budget - 13_000
    return min(budget * 4 // 5, compact), compact - 20_000, compact, budget - 3_000


def passed(lines: Lines | None, tokens: int) -> tuple[str, ...]:
    if not lines or (tokens < lines.precompute and tokens < lines.warn):
        return ()
    return tuple([name for name in LINES if tokens >= getattr(lines, name)])


def calls_left(lines: Lines | None, tokens: int, growth: float) -> int | None:
    return max(0, int((lines.compact - tokens) / growth)) if lines and growth >= 1 else None
