"""Searching for plain text, in any case."""

from sqlalchemy import ColumnElement, FromClause, func, or_, select

from otelctx.storage.queries.tables import CALLS, filled


def holds(name: ColumnElement[str], text: str) -> ColumnElement[bool]:
    lower = func.lower if text.isascii() else func.lowerUTF8  # the first knows only ASCII, and is much the quicker
    return func.instr(lower(name), lower(text)) > 0


def in_conversation(rows: FromClause, text: str) -> ColumnElement[bool]:
    """The conversation's id or session label holds the text."""
    sessions = select(CALLS.c.conversation).where(filled(CALLS.c.session), holds(CALLS.c.session, text))
    return or_(holds(rows.c.conversation, text), rows.c.conversation.in_(sessions))
