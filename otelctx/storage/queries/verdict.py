"""Whether the calls in scope have earned the all-clear."""

from collections.abc import Mapping

from otelctx.analysis.plan import Plan
from otelctx.analysis.problems.verdict import Findings, Verdict, judge
from otelctx.storage.queries.events import alerts
from otelctx.storage.queries.scope import Filter
from otelctx.storage.queries.status import Standing
from otelctx.storage.queries.tables import Snapshot
from otelctx.storage.queries.totals import Overview


def verdict(db: Snapshot, scope: Filter, found: Overview, standings: Mapping[str, Standing], plan: Plan) -> Verdict:
    """The overview, the standings and the plan are those of the same scope."""
    totals, dropped = found.totals, sum(n for why, n in found.health.items() if why != "unreadable")
    problems = [standing.open for standing in standings.values()]
    return judge(
        Findings(
            ledger=totals.ledger,
            answered=totals.calls - totals.refused + dropped,
            unmeasured=totals.unmeasured + dropped,
            open_problems=problems.count(True),
            closed_problems=problems.count(False),
            thrashed=any(alert.kind == "compaction_thrash" for alert in alerts(db, scope, None)),
            steps=len(plan.steps),
        )
    )
