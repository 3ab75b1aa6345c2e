"""Which tags there are, and which of their values a problem falls on."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import Struct, json
from sqlalchemy import Select, select

from otelctx.records.tags import Tags
from otelctx.storage.queries.losses import LOSS_COLUMNS, shares
from otelctx.storage.queries.scope import EVERYTHING, Filter, facts, sums, timed
from otelctx.storage.queries.tables import CALLS, Snapshot, filled

LATEST_TAGGED = 2000  # calls, from which the choices of a filter come
LATEST_LOSSES = 500  # of a problem, which say what values are worth adding up
# A problem falls on some values if they are few, bear most of it, and bear far more for each call than the others do.
FEW_VALUES, MOST_OF_IT, TIMES_AS_HARD = 3, 0.8, 3
FEWEST_CALLS = 3  # with the problem for each of those values, and in all for the rest; fewer may be chance


class Concentration(Struct, frozen=True):
    tag: str
    values: tuple[str, ...]
    share: float  # of the problem's lost tokens


def recent_tags(db: Snapshot, scope: Filter = EVERYTHING) -> dict[str, Counter[str]]:
    """The calls with each value, by key, among the latest in the scope's period that have tags."""
    query = select(CALLS.c.tags).where(filled(CALLS.c.tags), timed(CALLS, scope)).order_by(CALLS.c.at.desc())
    return _counted(db.scalars(query.limit(LATEST_TAGGED)))


def concentrations(
    db: Snapshot, scope: Filter, problem: str, lost_tokens: int, latest: Select[Any]
) -> list[Concentration]:
    """`scope` is the problem's agent's, and `latest` finds its calls."""
    sample = db.scalars(latest.with_only_columns(CALLS.c.tags).limit(LATEST_LOSSES)).all()
    found = []
    for tag, values in _counted(sample).items():
        # A tag that is spread thinly here is not looked into, which spares adding up a million users.
        if tag in scope.tags or 2 * sum(n for _, n in values.most_common(FEW_VALUES)) < len(sample):
            continue
        tagged = facts(scope, "value", *LOSS_COLUMNS, by=tag)
        rows = select(tagged).where(tagged.c.value.in_([it for it, _ in values.most_common(2 * FEW_VALUES)])).subquery()
        lost, broken, chosen = Counter[str](), Counter[str](), list[str]()
        for it in shares(db, rows, rows.c.value):
            if it.fault.problem == problem and it.tokens:
                lost[it.group[0]] += it.tokens
                broken[it.group[0]] += it.calls.calls
        share = 0.0
        for value, _ in lost.most_common(FEW_VALUES):
            if share < MOST_OF_IT and broken[value] >= FEWEST_CALLS:
                chosen.append(value)
                share = sum(lost[it] for it in chosen) / lost_tokens
        if share >= MOST_OF_IT:
            calls = select(*sums(tagged, ["calls"]))
            own, rest = (
                db.scalars(calls.where(it)).one() for it in (tagged.c.value.in_(chosen), tagged.c.value.not_in(chosen))
            )
            if rest >= FEWEST_CALLS and share * rest >= TIMES_AS_HARD * (1 - share) * own:
                found.append(Concentration(tag, tuple(chosen), share))
    return sorted(found, key=lambda it: (len(it.values), -it.share, it.tag))


def _counted(column: Iterable[str]) -> dict[str, Counter[str]]:
    found = defaultdict[str, Counter[str]](Counter)
    for text, calls in sorted(Counter(filter(None, column)).items()):
        for key, value in json.decode(text, type=Tags).items():
            found[key][value] += calls
    return dict(sorted(found.items()))
