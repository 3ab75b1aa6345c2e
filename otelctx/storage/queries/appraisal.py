"""The templates, the plan and the advice for the calls in scope."""

from collections.abc import Mapping

from otelctx.analysis.plan import Appraisal, Locate, appraise
from otelctx.storage.queries.calls import traffic
from otelctx.storage.queries.problems import lost_tokens
from otelctx.storage.queries.scope import EVERYTHING, Filter
from otelctx.storage.queries.status import Standing
from otelctx.storage.queries.tables import Snapshot


def appraisal(
    db: Snapshot, scope: Filter = EVERYTHING, standings: Mapping[str, Standing] = {}, locate: Locate = list
) -> Appraisal:
    """`standings` are those of the same scope."""
    resolved, ignored = (
        {id for id, it in standings.items() if it.status == status} for status in ("resolved", "ignored")
    )
    return appraise(traffic(db, scope), lost_tokens(db, scope), resolved, ignored, locate)
