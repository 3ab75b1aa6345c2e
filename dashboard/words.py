"""Figures as people say them."""

from otelctx.analysis.wording import duration
from otelctx.storage.queries import BreakTotals
from otelctx.text import counted, dollars


def lasting(seconds: float) -> str:
    return duration(seconds) if seconds < 86400 else "1 day" if seconds == 86400 else f"{seconds / 86400:.3g} days"


def percent(share: float) -> str:
    """Never rounded to nothing, or to everything."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def amount(usd: float | None, unpriced: int = 0) -> str:
    """A sum of dollars that leaves out so many items with no price."""
    return "unknown" if usd is None else f"{'≥ ' if unpriced else ''}{dollars(usd)}"


def lost(loss: BreakTotals) -> str:
    return counted(loss.tokens, "token") if loss.usd is None else amount(loss.usd, loss.unpriced)
