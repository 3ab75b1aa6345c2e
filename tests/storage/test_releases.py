"""Status, releases and comparison give the same answers on each engine."""

import pytest

from otelctx.records.problems import Ignore
from otelctx.storage import queries
from otelctx.storage.queries import Filter, status
from tests.support.results import START, broke, result


def test_a_fix_is_seen_in_single_calls_and_in_periods(new_store, monkeypatch):
    def call(n, release, **found):
        return result(n, START + 600 * n, labels={"release": release}, reusable_tokens=8000, **found)

    store = new_store()
    store.sink.write([call(n, "v1", cost=0.03, cache_break=broke()) for n in range(20)])
    store.sink.write([call(20, "v2", cache_break=broke("deploy", expected=True))])
    store.sink.write([call(n, "v2") for n in range(21, 40)])
    store.close()
    with store.reading() as db:
        for recent in (500, 5):
            monkeypatch.setattr(status, "RECENT_CALLS", recent)
            [problem] = queries.problems(db)
            assert problem.standing.status == "resolved"
        assert [(it.name, it.first_seen, it.deploy.usd) for it in queries.releases(db)] == [
            ("v1", START, 0),
            ("v2", START + 12_000, 0.02),
        ]
        found = queries.compare(db, Filter(release="v1"), Filter(release="v2"))
        assert (found.saving_usd, len(found.problems["fixed"])) == (pytest.approx(0.4), 1)

    for until, expected in ((None, "ignored"), (0, "resolved")):
        store.sink.ignore(Ignore(id=problem.id, until=until))
        store.close()
        with store.reading() as db:
            assert queries.problem(db, problem.id, ignores=[Ignore(where="tools")]).standing.status == expected
