"""All of an agent's calls in order of time, as `status.follow` takes them, at a cost that does not grow with the store.

The latest come one by one, and the rest by the day. Where the order within a day matters to a problem, that day is read
again by the hour, and so on down to single calls. It matters at the ends of a spell, and where breaks are missing.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import nlargest
from itertools import groupby
from math import nextafter, sqrt
from operator import attrgetter

from msgspec.structs import replace
from sqlalchemy import and_, or_, select

from otelctx.analysis.problems import status
from otelctx.analysis.problems.rate import HOUR
from otelctx.analysis.problems.status import CallTally, Interval
from otelctx.records.problems import CallCounts, Fault
from otelctx.storage.queries.scope import Filter, in_scope, labelled, pieces, series, sums, tagged
from otelctx.storage.queries.tables import CALLS, PERIODS, Snapshot
from otelctx.storage.rows import SPANS, decode_faults

RECENT_CALLS = 1000
QUIETEST = 4  # periods of each length that are searched for a time when a problem had gone
UNLIKELY = 2  # standard deviations by which a period's breaks must fall short, for it to be searched
SEARCHES = 2
MOST_SPLIT = 100  # periods of each length, for all problems; it keeps a query within what SQLite can parse

Ranges = Sequence[tuple[float, float]]


def history(db: Snapshot, agent: Filter) -> list[Interval]:
    latest = select(CALLS.c.at).where(in_scope(agent)).order_by(CALLS.c.at.desc())
    cut = None if agent.tags else db.scalar(latest.limit(1).offset(RECENT_CALLS))  # periods do not know tags
    recent = agent if cut is None else replace(agent, since=nextafter(cut, agent.end))
    found, wanted = [*_calls(db, agent, [(recent.start, recent.end)])], defaultdict(list)
    if cut is None:
        return found
    for span, start, end in pieces(agent.start, recent.start, SPANS[1:]):
        wanted[span].append((start, end))
    # Each period is read before any is split, since the choice weighs them all.
    for span, ranges in wanted.items():
        found += _periods(db, agent, span, ranges) if span else _calls(db, agent, ranges)
    found.sort(key=attrgetter("at"))
    problems = reported(found)
    for _ in range(SEARCHES):
        for span, finer in zip(SPANS[1:], (*SPANS[2:], 0), strict=True):
            if chosen := {*nlargest(MOST_SPLIT, {at for it in problems for at in _telling(it, found, span)})}:
                ranges = [(at, at + span) for at in sorted(chosen)]
                found = [it for it in found if it.seconds != span or it.at not in chosen]
                found += _periods(db, agent, finer, ranges) if finer else _calls(db, agent, ranges)
                found.sort(key=attrgetter("at"))
        # What the finer periods showed may have moved the start of a spell to a period that is still whole.
        whole = {it.at for it in found if it.seconds}
        if not (problems := [it for it in problems if (spell := status.follow(it, found)) and spell.first in whole]):
            break
    return found


def reported(intervals: Iterable[Interval]) -> list[Fault]:
    """One for each problem."""
    faults = (fault for interval in intervals for tally in interval.tallies for fault in tally.faults)
    return [*{fault.problem: fault for fault in faults if fault.shown == "reported"}.values()]


def _telling(problem: Fault, intervals: Sequence[Interval], span: int) -> Iterator[float]:
    """When the periods of this length start whose order of calls matters to the problem."""
    weighed = [status.weigh(problem, it.tallies) for it in intervals]
    showing = [n for n, found in enumerate(weighed) if found.shown.calls]
    if not (periods := [n for n in showing if intervals[n].seconds == span]):
        return
    spell = status.follow(problem, intervals)
    ends = {intervals[showing[0]].at, spell and spell.first, intervals[showing[-1]].at}
    yield from (intervals[n].at for n in periods if intervals[n].at in ends)

    broken = CallCounts(*map(sum, zip(*[weighed[n].shown for n in showing], strict=True)))
    kind = status.kind_of(broken)
    clean = [kind(found.clean) for found in weighed]
    chance, missing = broken.calls / (broken.calls + sum(clean[n] for n in showing)), {}
    for before, n, after in zip([showing[0] - 1, *showing], showing, [*showing[1:], showing[-1] + 1], strict=False):
        # A quiet time may begin in this period and go on through those around it.
        breaks = weighed[n].shown.calls
        calls = breaks + sum(clean[before + 1 : after])
        if intervals[n].seconds == span and calls > breaks:
            missing[intervals[n].at] = (chance * calls - breaks) / sqrt(1 + calls * chance * (1 - chance))
    yield from (at for at in nlargest(QUIETEST, missing, missing.__getitem__) if missing[at] > UNLIKELY)


def _calls(db: Snapshot, agent: Filter, ranges: Ranges) -> Iterator[Interval]:
    own, starts = CALLS.c.series.in_(db.scalars(series(agent).distinct()).all()), [start for start, _ in ranges]
    within = or_(*(and_(own, CALLS.c.at >= start, CALLS.c.at < end) for start, end in ranges))
    query = select(*CALLS.c[("at", "release", "faults", "cause", "preceded_by", *CallCounts._fields)])
    rows = db.execute(query.where(within, tagged(CALLS, agent)).order_by(CALLS.c.at, CALLS.c.seq))
    # Calls in a row that had no fault are as good as one, and are most of the work.
    runs = groupby(rows, lambda row: object() if row.faults else (bisect(starts, row.at), row.at // HOUR, row[1:5]))
    for _, group in runs:
        times, releases, faults, causes, triggers, *counts = zip(*group, strict=True)
        tally = CallTally(decode_faults(faults[0]), causes[0], triggers[0], CallCounts(*map(sum, counts)))
        yield Interval(times[0], 0, releases[0] or None, [tally])


def _periods(db: Snapshot, agent: Filter, span: int, ranges: Ranges) -> Iterator[Interval]:
    rows = PERIODS[span]
    key = rows.c["at", "release", "faults", "cause", "preceded_by"]
    within = and_(rows.c.at >= ranges[0][0], rows.c.at < ranges[0][1])
    if len(ranges) > 1:  # SQLite would scan the whole roll-up for several ranges
        within = rows.c.at.in_([at for start, end in ranges for at in range(int(start), int(end), span)])
    query = select(*key, *sums(rows, CallCounts._fields)).where(within, labelled(rows, agent)).group_by(*key)
    for at, group in groupby(db.execute(query.order_by(*key)), lambda row: row[0]):
        releases, tallies = set(), []
        for _, release, faults, cause, trigger, *counts in group:
            releases.add(release or None)
            tallies.append(CallTally(decode_faults(faults), cause, trigger, CallCounts(*counts)))
        yield Interval(at, span, releases.pop() if len(releases) == 1 else None, tallies)
