"""Releases, and what deploying them cost."""

from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import func, select

from otelctx.storage.queries.losses import BreakTotals
from otelctx.storage.queries.scope import EVERYTHING, Filter, facts, first_and_last, sums
from otelctx.storage.queries.tables import Snapshot
from otelctx.storage.queries.totals import Totals
from otelctx.storage.rows import MEASURES, SPANS

_REBUILDS = ("rebuilds", "unpriced_rebuilds", "rebuilt", "rebuild_cost")


class Release(Struct, frozen=True):
    name: str
    first_seen: float  # in scope
    last_seen: float
    totals: Totals
    deploy: BreakTotals
    previous: str | None = None  # the latest listed before it that has an agent in common, in one service


def releases(db: Snapshot, scope: Filter = EVERYTHING, limit: int = 20) -> list[Release]:
    """The latest to appear, oldest first."""
    rows = facts(scope, "release", "at", *MEASURES, step=SPANS[1])
    query = select(rows.c.release, *sums(rows, MEASURES)).where(rows.c.release != "").group_by(rows.c.release)
    found = []
    for name, *values in db.execute(query.order_by(func.min(rows.c.at).desc(), rows.c.release.desc()).limit(limit)):
        one = replace(scope, release=name)
        first, last = (db.scalars(time).one() for time in first_and_last(one))
        found.append(Release(name, first, last, Totals.of(values), deploy_cost(db, one)))
    found.sort(key=lambda release: (release.first_seen, release.last_seen))
    rows, programs = facts(scope, "release", "service", "agent"), defaultdict(set)
    for name, *program in db.execute(select(rows).distinct()):
        programs[name].add(tuple(program))
    for n, release in enumerate(found):
        earlier = (it.name for it in reversed(found[:n]) if programs[it.name] & programs[release.name])
        found[n] = replace(release, previous=next(earlier, None))
    return found


def release_starts(db: Snapshot, scope: Filter, limit: int) -> dict[str, float]:
    """When each of the latest was first seen, latest first. This asks far less of the store than `releases`."""
    rows = facts(scope, "release", "at", step=SPANS[1])
    query = select(rows.c.release).where(rows.c.release != "").group_by(rows.c.release)
    names = db.scalars(query.order_by(func.min(rows.c.at).desc(), rows.c.release.desc()).limit(limit)).all()
    starts = {name: db.scalars(first_and_last(replace(scope, release=name))[0]).one() for name in names}
    return dict(sorted(starts.items(), key=lambda start: -start[1]))


def deploy_cost(db: Snapshot, scope: Filter = EVERYTHING) -> BreakTotals:
    """The misses that came of a new release's changed prompt. They are a part of `Totals.expected`."""
    rows = facts(scope, "cause", *_REBUILDS)
    query = select(*sums(rows, _REBUILDS)).where(rows.c.cause == "deploy")
    return BreakTotals.of(*list(db.execute(query).one()))
