"""What metrics count."""

import pytest

from otelctx.export.telemetry import Telemetry
from otelctx.export.telemetry.metrics import MAX_COMBINATIONS, MAX_NAMES, MAX_RELEASES, OTHER, RETIRED_AFTER
from otelctx.records.call import Usage
from otelctx.records.findings import Result
from tests.support.emitted import STARTED, alerted, broke, called, compacted


def test_tokens_by_kind_add_up_and_unknown_is_not_uncached(backend):
    backend.write([called(), called(usage=Usage(prompt=500, output=5))])
    assert backend.by("otelctx.tokens", "otelctx.kind") == {
        "cache_read": 7000,
        "cache_write": 2900,
        "uncached": 100,
        "unmeasured": 500,
        "output": 55,
    }
    assert backend.by("otelctx.reusable_tokens", "otelctx.agent") == {"triage": 7000}


def test_calls_and_latency_are_split_by_outcome(backend):
    backend.write(
        [
            called(first_byte=0.25),
            called(first_byte=2.0, lost=broke()),
            called(usage=Usage(prompt=900, read=0)),
            called(usage=None),
            called(usage=None, status=500),
        ]
    )
    assert backend.by("otelctx.calls", "otelctx.outcome") == {"hit": 1, "miss": 2, "unmeasured": 1, "error": 1}
    assert backend.by("otelctx.call.time_to_first_token", "otelctx.outcome") == {"hit": 0.25, "miss": 2.0}
    assert backend.metrics()["otelctx.call.duration"].data.data_points[0].explicit_bounds[0] == 0.1


def test_an_unpriced_model_is_counted_and_never_costs_zero(backend):
    backend.write([called(), called(model="our-own", cost_usd=None, lost=broke(lost_usd=None))])
    assert backend.by("otelctx.cost_usd", "gen_ai.request.model") == {"claude-sonnet-4-6": 0.02}
    assert backend.by("otelctx.unpriced_calls", "gen_ai.request.model") == {"our-own": 1}
    assert "otelctx.lost_usd" not in backend.metrics()


def test_losses_keep_compaction_apart(backend):
    rebuilt = broke(cause="compaction", expected=True, lost_usd=1.0)
    backend.write([called(lost=broke(lost_tokens=5000, lost_usd=0.02)), called(lost=rebuilt)])
    assert backend.by("otelctx.lost_tokens", "otelctx.cause") == {"system_changed": 5000, "compaction": 4910}
    assert backend.by("otelctx.lost_usd", "otelctx.expected") == {False: pytest.approx(0.02), True: 1.0}


def test_open_alerts_go_up_and_down_and_never_below_zero(backend):
    def still_open(*alerts):
        backend.write([Result(alerts=alerts)])
        return backend.by("otelctx.alerts.open", "otelctx.reason")["refill"]

    assert still_open(alerted(), alerted(id="a2")) == 2
    assert still_open(alerted(state="resolved"), alerted(id="raised before a restart", state="resolved")) == 1
    backend.telemetry.close(5)
    assert still_open() == 0
    assert backend.by("otelctx.alerts", "otelctx.reason") == {"refill": 2}


def test_instrumenting_again_goes_on_counting(backend):
    backend.write([called()])
    backend.telemetry.close(5)
    Telemetry(meter_provider=backend.meters).write([called()])
    assert backend.by("otelctx.calls", "otelctx.agent") == {"triage": 2}


def test_faults_start_at_zero(backend):
    backend.telemetry.count("dropped", 3)
    assert backend.by("otelctx.faults", "otelctx.kind") == {
        "batched": 0,
        "bypassed": 0,
        "dropped": 3,
        "other_key": 0,
        "oversized": 0,
        "unreadable": 0,
        "failed": 0,
        "unstored": 0,
    }


def test_endless_agent_names_are_bounded_in_metrics_and_kept_in_spans(backend):
    backend.write([called(agent=f"user-{n}", compactions=[compacted(id=n, agent=f"user-{n}")]) for n in range(300)])
    for name in ("otelctx.calls", "otelctx.compactions"):
        agents = backend.by(name, "otelctx.agent")
        assert (len(agents), agents[OTHER]) == (MAX_NAMES + 1, 300 - MAX_NAMES)
    assert backend.by("otelctx.calls", "gen_ai.request.model") == {"claude-sonnet-4-6": 300}
    assert backend.spans()[-1].attributes["otelctx.agent"] == "user-299"


def test_combinations_of_names_are_bounded_too(backend):
    backend.write([called(agent=f"a{n % 31}", model=f"m{n % 37}" * 100) for n in range(600)])
    points = backend.metrics()["otelctx.calls"].data.data_points
    assert (len(points), sum(point.value for point in points)) == (MAX_COMBINATIONS + 1, 600)


def test_the_ledger_is_counted_by_part_and_release(backend):
    backend.write([called(origin={"release": "v1"}), called(origin={"release": "v2"})])
    assert backend.by("otelctx.ledger.tokens", "otelctx.part") == {"read": 14_000, "new": 4000, "lost": 2000}
    assert backend.by("otelctx.ledger.lost_usd", "otelctx.release") == {"v1": 0.003, "v2": 0.003}


def test_releases_are_bounded_and_a_retired_one_gives_up_its_place(backend):
    backend.write([called(origin={"release": f"v{n}"}, started=STARTED + n) for n in range(MAX_RELEASES + 5)])
    backend.write([called(origin={"release": "next"}, started=STARTED + RETIRED_AFTER)])
    releases = backend.by("otelctx.calls", "otelctx.release")
    assert (len(releases), releases[OTHER], releases["next"], "v0" in releases) == (MAX_RELEASES + 1, 5, 1, False)
