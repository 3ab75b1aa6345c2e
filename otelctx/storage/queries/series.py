"""Picking the calls of many agents, services or releases, with no search of the store for each one's series."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, FromClause, Select, func, or_, select

from otelctx.storage.queries.scope import MONTHS, Filter, remembered, series, tagged, timed
from otelctx.storage.queries.tables import CALLS, Snapshot, among, together
from otelctx.storage.rows import LABELS, SPANS

LISTED = 20  # series for each scope. More are left for the store to find, or a fleet's queries would be too long.


def in_series(db: Snapshot, rows: FromClause, *scopes: Filter) -> ColumnElement[bool]:
    """With the labels of any of the scopes."""
    most = LISTED * len(scopes)
    if len(found := [*islice((number for scope in scopes for number in _numbers(db, scope)), most + 1)]) <= most:
        return among(rows.c.series, found)
    return or_(*(rows.c.series.in_(series(scope)) for scope in scopes))


def keys(db: Snapshot, scope: Filter) -> Select[Any]:
    """The `at` and `seq` of the calls in scope."""
    return select(*CALLS.c["at", "seq"]).where(in_series(db, CALLS, scope), timed(CALLS, scope), tagged(CALLS, scope))


def extents(db: Snapshot, scopes: Sequence[Filter]) -> list[tuple[float, float] | None]:
    """The times of the first and the last call in each scope, if it has any."""
    ends = CALLS.c.at, CALLS.c.at.desc()
    found = together(db, [keys(db, scope).order_by(end).limit(1) for scope in scopes for end in ends])
    return [
        (first[0][0], last[0][0]) if first and last else None
        for first, last in zip(found[::2], found[1::2], strict=True)
    ]


@remembered
def extent(db: Snapshot, scope: Filter) -> tuple[float, float] | None:
    return extents(db, [scope])[0]


def _numbers(db: Snapshot, scope: Filter) -> Iterator[int]:
    """The same as `scope.series` finds."""
    catalogue = _catalogue(db)
    wanted = [(name, value) for name in LABELS if (value := getattr(scope, name)) is not None]
    return (
        row.series
        for row in min([catalogue.get(label, []) for label in (None, *wanted)], key=len)
        if row.last > scope.start - SPANS[0] and row.first < scope.end
        if all(getattr(row, name) == value for name, value in wanted)
    )


@remembered
def _catalogue(db: Snapshot) -> dict[tuple[str, str] | None, list[Any]]:
    """The series that have each value of each label, and under None all of them."""
    key, found = MONTHS.c[("series", *LABELS)], defaultdict[tuple[str, str] | None, list[Any]](list)
    query = select(*key, func.min(MONTHS.c.at).label("first"), func.max(MONTHS.c.at).label("last"))
    for row in db.execute(query.group_by(*key)).all():
        for label in None, *zip(LABELS, row[1:], strict=False):
            found[label].append(row)
    return found
