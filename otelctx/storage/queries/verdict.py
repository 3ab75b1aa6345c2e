"""Whether the calls in scope have earned the all-clear."""

from collections.abc import Iterable, Sequence

from otelctx.analysis.advice import Advice
from otelctx.analysis.verdict import Findings, Verdict, judge
from otelctx.records.problems import Ignore
from otelctx.storage.queries.events import alerts
from otelctx.storage.queries.scope import Filter
from otelctx.storage.queries.status import standings
from otelctx.storage.queries.tables import Snapshot
from otelctx.storage.queries.totals import overview


def verdict(db: Snapshot, scope: Filter, advice: Iterable[Advice], ignores: Sequence[Ignore] = ()) -> Verdict:
    """`advice` is all the advice for the same scope."""
    found = overview(db, scope)
    totals, dropped = found.totals, sum(n for why, n in found.health.items() if why != "unreadable")
    problems = [standing.open for standing in standings(db, scope, ignores).values()]
    return judge(
        Findings(
            ledger=totals.ledger,
            answered=totals.calls - totals.refused + dropped,
            unmeasured=totals.unmeasured + dropped,
            open_problems=problems.count(True),
            closed_problems=problems.count(False),
            thrashed=any(alert.kind == "compaction_thrash" for alert in alerts(db, scope, None)),
            unread_writes=any(each.kind == "unread_writes" for each in advice),
        )
    )
