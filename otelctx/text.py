"""Wording that outputs share: figures, and users' text made safe to show."""

from datetime import datetime


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and other invisible characters, so that none of them acts."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def excerpt_facts(excerpt: tuple[str, str] | None) -> dict[str, str]:
    """The text before and after a change, by label."""
    return {"Was": excerpt[0] or "(nothing)", "Now": excerpt[1] or "(nothing)"} if excerpt else {}


def dollars(usd: float | None) -> str:
    if usd is None:
        return "price unknown"
    if 0 < (size := abs(usd)) < 0.00005:
        return f"{'>-' if usd < 0 else '<'}$0.0001"  # never rounded to nothing
    figure = f"{size:,.2f}" if size >= 1 or not size else f"{size:.3f}" if size >= 0.1 else f"{size:.4f}"
    return f"{'-' if usd < 0 else ''}${figure}"


def share(fraction: float) -> str:
    """A percentage that is 0% or 100% only if it is exactly that."""
    return "<1%" if 0 < fraction < 0.01 else ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def when(at: float | None) -> str:
    """In local time."""
    return "" if at is None else f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M}"


def period(first: float | None, last: float | None) -> str:
    start, end = when(first), when(last)
    return f"{start} to {end.removeprefix(start[:11])}" if start and end and start != end else start or end
