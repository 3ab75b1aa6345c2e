"""Which tags there are, and which of their values a problem falls on."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

from msgspec import Struct, json
from sqlalchemy import Select, case, select

from otelctx.records.tags import Tags
from otelctx.storage.queries.losses import LOSS_COLUMNS, Share, shares
from otelctx.storage.queries.scope import EVERYTHING, Filter, facts, sums, timed
from otelctx.storage.queries.tables import CALLS, Snapshot, filled, together

LATEST_TAGGED = 2000  # calls, from which the choices of a filter come
LATEST_LOSSES = 500  # of a problem, which say what values are worth adding up
# A problem falls on some values if they are few, bear most of it, and bear far more for each call than the others do.
FEW_VALUES, MOST_OF_IT, TIMES_AS_HARD = 3, 0.8, 3
FEWEST_CALLS = 3  # with the problem for each of those values, and in all for the rest; fewer may be chance


class Concentration(Struct, frozen=True):
    tag: str
    values: tuple[str, ...]
    share: float  # of the problem's lost tokens


class TaggedProblem(NamedTuple):
    """A problem that may fall on some values."""

    agent: str
    lost_tokens: int
    latest: Select[Any]  # finds its calls


def recent_tags(db: Snapshot, scope: Filter = EVERYTHING) -> dict[str, Counter[str]]:
    """The calls with each value, by key, among the latest in the scope's period that have tags."""
    query = select(CALLS.c.tags).where(filled(CALLS.c.tags), timed(CALLS, scope)).order_by(CALLS.c.at.desc())
    return _counted(db.scalars(query.limit(LATEST_TAGGED)))


def concentrations(
    db: Snapshot, scope: Filter, problems: Mapping[str, TaggedProblem]
) -> dict[str, list[Concentration]]:
    """By problem."""
    samples = together(db, [it.latest.with_only_columns(CALLS.c.tags).limit(LATEST_LOSSES) for it in problems.values()])
    likely = defaultdict[str, dict[str, list[str]]](dict)  # values, by tag and problem
    for id, sample in zip(problems, samples, strict=True):
        for tag, values in _counted(text for (text,) in sample).items():
            # A tag that is spread thinly here is not looked into, which spares adding up a million users.
            if tag not in scope.tags and 2 * sum(n for _, n in values.most_common(FEW_VALUES)) >= len(sample):
                likely[tag][id] = [value for value, _ in values.most_common(2 * FEW_VALUES)]
    found = defaultdict[str, list[Concentration]](list)
    for tag, wanted in likely.items():
        for id, it in _by_value(db, scope, tag, problems, wanted):
            found[id].append(it)
    return {id: sorted(each, key=lambda it: (len(it.values), -it.share, it.tag)) for id, each in found.items()}


def _by_value(
    db: Snapshot, scope: Filter, tag: str, problems: Mapping[str, TaggedProblem], wanted: Mapping[str, list[str]]
) -> Iterator[tuple[str, Concentration]]:
    """Those of the problems that do fall on some of their `wanted` values."""
    tagged = facts(scope, "agent", "value", *LOSS_COLUMNS, by=tag)
    agents, listed = (
        tagged.c.agent.in_({problems[id].agent for id in wanted}),
        tagged.c.value.in_({*chain(*wanted.values())}),
    )
    rows, parts = select(tagged).where(agents, listed).subquery(), defaultdict(list)
    for part in shares(db, rows, rows.c.value):
        if part.tokens and part.group[0] in wanted.get(part.fault.problem, ()):
            parts[part.fault.problem].append(part)
    most = {id: it for id in parts if (it := _most(tag, parts[id], problems[id].lost_tokens)).share >= MOST_OF_IT}
    key = tagged.c.agent, case((listed, tagged.c.value), else_="").label("listed")
    calls = defaultdict[str, Counter[str]](Counter)  # by agent and value
    for agent, value, n in (
        db.execute(select(*key, *sums(tagged, ["calls"])).where(agents).group_by(*key)) if most else ()
    ):
        calls[agent][value] = n
    for id, it in most.items():
        own = sum([calls[problems[id].agent][value] for value in it.values])
        rest = calls[problems[id].agent].total() - own
        if rest >= FEWEST_CALLS and it.share * rest >= TIMES_AS_HARD * (1 - it.share) * own:
            yield id, it


def _most(tag: str, parts: Iterable[Share], lost_tokens: int) -> Concentration:
    """The few values that bear the most of a problem. `parts` are its losses, by value."""
    lost, broken, chosen, share = Counter[str](), Counter[str](), list[str](), 0.0
    for it in parts:
        lost[it.group[0]] += it.tokens
        broken[it.group[0]] += it.calls.calls
    for value, _ in lost.most_common(FEW_VALUES):
        if share < MOST_OF_IT and broken[value] >= FEWEST_CALLS:
            chosen.append(value)
            share = sum(lost[it] for it in chosen) / lost_tokens
    return Concentration(tag, tuple(chosen), share)


def _counted(column: Iterable[str]) -> dict[str, Counter[str]]:
    found = defaultdict[str, Counter[str]](Counter)
    for text, calls in sorted(Counter(filter(None, column)).items()):
        for key, value in json.decode(text, type=Tags).items():
            found[key][value] += calls
    return dict(sorted(found.items()))
