"""Searching as people do: for words in any order and any case, each of them plain text or a date."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, FromClause, and_, func, or_, select, true

from otelctx.storage.queries.scope import MONTHS
from otelctx.storage.queries.tables import CALLS, CONVERSATIONS, filled

MOST_WORDS = 20  # each is a pass over the conversations, and a whole row has fewer
_WORD = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d(?::\d\d)?|[^\s,]+")  # a date and its time are one word
_JOINING = {"on", "started", "in"}  # pages put these between the parts of a session's label
# The ways to write a time, and how to step from its start into the next such period.
_PERIODS: dict[str, Callable[[datetime], datetime]] = {
    "%Y-%m": lambda start: (start + timedelta(days=31)).replace(day=1),
    "%Y-%m-%d": lambda start: start + timedelta(days=1),
    "%Y-%m-%d %H:%M": lambda start: start + timedelta(minutes=1),
    "%Y-%m-%d %H:%M:%S": lambda start: start + timedelta(seconds=1),
}


def matching(rows: FromClause, text: str, first: str = "at", last: str = "at") -> ColumnElement[bool]:
    """Each word is in a name of the row's conversation, or is a time between its columns `first` and `last`."""
    words = _WORD.findall(text)
    conditions = []
    for word in ([it for it in words if it not in _JOINING] or words)[:MOST_WORDS]:
        during = [and_(rows.c[first] < end, rows.c[last] >= start) for start, end in _periods(word)]
        conditions.append(or_(*_names(rows, word), *during))
    return and_(true(), *conditions)


def _names(rows: FromClause, word: str) -> list[ColumnElement[bool]]:
    """The conversation's id, its session label, and the agent, model or release of any of its calls."""
    labels = or_(*(_holds(name, word) for name in MONTHS.c["agent", "model", "release"]))
    series = CONVERSATIONS.c.series.in_(select(MONTHS.c.series).where(labels))
    labelled = select(CONVERSATIONS.c.conversation).where(series).correlate(None)
    sessions = select(CALLS.c.conversation).where(filled(CALLS.c.session), _holds(CALLS.c.session, word))
    id = rows.c.conversation
    return [_holds(id, word), _holds(rows.c.agent, word), id.in_(labelled), id.in_(sessions)]


def _holds(name: ColumnElement[str], text: str) -> ColumnElement[bool]:
    lower = func.lower if text.isascii() else func.lowerUTF8  # the first knows only ASCII, and is much the quicker
    return func.instr(lower(name), lower(text)) > 0


def _periods(word: str) -> list[tuple[float, float]]:
    """The period of local time that the word names, if it names one."""
    for form, following in _PERIODS.items():
        with suppress(ValueError, OverflowError, OSError):
            start = datetime.strptime(word, form)
            return [(start.timestamp(), following(start).timestamp())]
    return []
