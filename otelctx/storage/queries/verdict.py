"""Whether the calls in scope have earned the all-clear."""

from collections.abc import Iterable

from otelctx.analysis.advice import Advice
from otelctx.analysis.verdict import Findings, Verdict, judge
from otelctx.storage.queries.events import alerts
from otelctx.storage.queries.problems import problem_count
from otelctx.storage.queries.scope import Filter
from otelctx.storage.queries.tables import Snapshot
from otelctx.storage.queries.totals import overview


def verdict(db: Snapshot, scope: Filter, advice: Iterable[Advice]) -> Verdict:
    """`advice` is all the advice for the same scope."""
    totals = overview(db, scope).totals
    return judge(
        Findings(
            ledger=totals.ledger,
            answered=totals.calls - totals.refused,
            unmeasured=totals.unmeasured,
            open_problems=problem_count(db, scope),
            thrashed=any(alert.kind == "compaction_thrash" for alert in alerts(db, scope, None)),
            unread_writes=any(each.kind == "unread_writes" for each in advice),
        )
    )
