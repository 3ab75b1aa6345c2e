"""What spans and log events say."""

import pytest
from opentelemetry.trace import StatusCode

from otelctx.export.telemetry import output
from otelctx.records.findings import Result
from tests.support.emitted import STARTED, alerted, broke, called, compacted, everything
from tests.support.otel import logs

SAMPLED, UNSAMPLED = (0xABC, 0xDEF, 1), (0xABC, 0xDEF, 0)


def test_a_span_is_the_callers_child_with_the_calls_own_times(backend):
    backend.write([called(origin={"span": SAMPLED})])
    [span] = backend.spans()
    assert (span.name, span.context.trace_id, span.parent.span_id) == ("otelctx.call", 0xABC, 0xDEF)
    assert (span.start_time, span.end_time - span.start_time) == (STARTED * 1e9, 1.5e9)
    assert dict(span.attributes) == {
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "claude-sonnet-4-6",
        "gen_ai.response.id": "msg_01",
        "otelctx.agent": "triage",
        "otelctx.conversation": "c1",
        "otelctx.thread": "t1",
        "otelctx.call.id": "call-1",
        "otelctx.call_site": "agent.py:12",
        "otelctx.cost_usd": 0.02,
        "otelctx.reusable_tokens": 7000,
        "otelctx.prompt_tokens": 10_000,
        "otelctx.cache_read_tokens": 7000,
        "otelctx.cache_write_tokens": 2900,
        "otelctx.output_tokens": 50,
    }
    assert not backend.events()


def test_calls_with_no_caller_or_no_time_get_traces_of_their_own(backend):
    backend.write([called(), called(started=None, duration=None)])
    first, second = backend.spans()
    assert first.parent is second.parent is None
    assert first.context.trace_id != second.context.trace_id


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"status": 529}, "529"),
        ({"status": None}, "no_response"),
        ({"status": 400, "overflow": True}, "context_overflow"),
    ],
)
def test_a_failed_call_is_an_error_with_no_made_up_usage(backend, fields, error):
    backend.write([called(usage=None, cost_usd=None, **fields)])
    [span] = backend.spans()
    assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, error)
    assert not {"otelctx.prompt_tokens", "otelctx.cost_usd"} & set(span.attributes)


def test_all_five_events_are_linked_to_their_span(backend):
    backend.write(everything())
    span = backend.spans()[0]
    assert [event.event_name.removeprefix("otelctx.") for event in backend.events()] == [
        *("cache_break", "server_diagnosis", "context_pressure", "context_pressure", "compaction", "alert")
    ]
    assert {(e.trace_id, e.span_id) for e in backend.events()} == {(span.context.trace_id, span.context.span_id)}
    warn = backend.events("otelctx.context_pressure")[1].attributes
    assert (warn["otelctx.context.line"], warn["otelctx.context.largest_part"]) == ("warn", "tool_result:fetch_page")


def test_events_and_metrics_survive_an_unsampled_trace(backend):
    backend.write([called(origin={"span": UNSAMPLED}, lost=broke())])
    [event] = backend.events()
    assert not backend.spans()
    assert event.trace_id == 0xABC
    wanted = {"problem": "p1", "agent": "triage", "where": "system[0]", "lost_usd": 0.0169, "call_site": "agent.py:12"}
    assert {name: event.attributes[f"otelctx.{name}"] for name in wanted} == wanted
    assert backend.by("otelctx.breaks", "otelctx.cause") == {"system_changed": 1}


def test_only_an_unexpected_break_is_a_warning(backend):
    backend.write([called(lost=broke()), called(lost=broke(cause="compaction", expected=True))])
    assert [event.severity_number for event in backend.events()] == [logs.SeverityNumber.WARN, logs.SeverityNumber.INFO]


def test_an_alert_that_resolves_between_calls_links_to_its_threads_last_span(backend):
    backend.write([called(alerts=[alerted()]), called(), Result(alerts=(alerted(state="resolved"),))])
    resolved = backend.events()[1]
    assert resolved.attributes["otelctx.alert.state"] == "resolved"
    assert resolved.span_id == backend.spans()[1].context.span_id


def test_a_compaction_is_reported_once_with_its_settled_figures(backend):
    backend.write([called(compactions=[compacted(settled=False)])])
    assert not backend.events()
    backend.write([called(started=STARTED + 9, compactions=[compacted(pre_tokens=9000, post_tokens=700)])])
    backend.telemetry.close(5)
    [event] = backend.events()
    assert event.body == "Compaction (summary) from 9,000 to 700 tokens."
    assert backend.by("otelctx.compactions", "otelctx.outcome") == {"done": 1}


@pytest.mark.parametrize("ending", ["flush", "close", "time"])
def test_a_compaction_that_never_settles_is_still_reported_once(backend, monkeypatch, ending):
    if ending == "time":
        monkeypatch.setattr(output, "SETTLE_SECONDS", 0)
    backend.write([called(compactions=[compacted(settled=False)])])
    backend.write([]) if ending == "time" else getattr(backend.telemetry, ending)(5)
    assert [event.attributes["otelctx.compaction.settled"] for event in backend.events()] == [False]
    backend.write([called(compactions=[compacted()])])
    assert len(backend.events()) == 1
    assert backend.by("otelctx.compactions", "otelctx.outcome") == {"done": 1}
