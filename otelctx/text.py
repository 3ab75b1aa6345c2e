"""Wording that outputs share: figures, and users' text made safe to show."""

import re
from datetime import datetime

_DIGIT, _LETTER = re.compile(r"\d"), re.compile(r"[A-Za-z]|[^\x00-\x7f]")


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and other invisible characters, so that none of them acts."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def shape(text: str) -> str:
    """Every digit becomes 0, and every letter or other symbol outside ASCII becomes x."""
    return _LETTER.sub("x", _DIGIT.sub("0", text))


def excerpt_facts(excerpt: tuple[str, str] | None, unmask: str = "OTELCTX_EXCERPTS=1") -> dict[str, str]:
    """The text before and after a change, by label. `unmask` is the option that shows a masked one."""
    if not excerpt:
        return {}
    was, now = excerpt
    facts = {"Shape": now} if was == now else {"Was": was or "(nothing)", "Now": now or "(nothing)"}
    if shape(was + now) != was + now:
        return facts
    # A shape gives away a clock, an id or a stray space. Of plain words it says nothing.
    if "0" in was + now or (was != now and "".join(was.split()) == "".join(now.split())):
        return facts | {"Masked": f"Letters show as x and digits as 0. {unmask} shows the text."}
    return {"Masked": f"{unmask} shows the text that changed."}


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
