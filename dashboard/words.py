"""Figures as people say them."""

from otelctx.analysis.wording import duration
from otelctx.storage.queries import BreakTotals
from otelctx.text import counted, dollars


def lasting(seconds: float) -> str:
    return duration(seconds) if seconds < 86400 else "1 day" if seconds == 86400 else f"{seconds / 86400:.3g} days"


def amount(usd: float | None, unpriced: int = 0) -> str:
    """A sum of dollars that leaves out so many items with no price."""
    return "unknown" if usd is None else f"{'≥ ' if unpriced else ''}{dollars(usd)}"


def lost(loss: BreakTotals) -> str:
    return counted(loss.tokens, "token") if loss.usd is None else amount(loss.usd, loss.unpriced)


def size(tokens: int | None) -> str:
    return "unknown" if tokens is None else f"{tokens:,}"


def shortened(name: str, length: int) -> str:
    """Both ends are kept, since long names often differ only at the end."""
    return name if len(name) <= length else f"{name[: length // 2]}…{name[-(length // 2) :]}"
