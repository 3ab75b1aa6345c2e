"""Whole processes: a real SDK, the simulated provider, and a collector on loopback."""

import pytest

from tests.support.needs import program
from tests.support.receivers import Collector, Inbox, free_port, plain, run_python

START = """
        import otelctx
        from tests.support import fleet
        chat = otelctx.observe(agent="triage")(fleet.chat)
"""
OWN_PROVIDERS = """
        from opentelemetry import metrics, trace
        from opentelemetry.exporter.otlp.proto.http import metric_exporter, trace_exporter
        from opentelemetry.sdk import metrics as sdk_metrics, trace as sdk_trace
        from tests.support.otel import log_exporter, logs, logs_export, logs_sdk
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        import os
        url = os.environ["COLLECTOR"] + "/v1/"
        tracers, loggers = sdk_trace.TracerProvider(), logs_sdk.LoggerProvider()
        tracers.add_span_processor(BatchSpanProcessor(trace_exporter.OTLPSpanExporter(url + "traces")))
        events = log_exporter.OTLPLogExporter(url + "logs")
        loggers.add_log_record_processor(logs_export.BatchLogRecordProcessor(events))
        reader = PeriodicExportingMetricReader(metric_exporter.OTLPMetricExporter(url + "metrics"))
        meters = sdk_metrics.MeterProvider([reader])
        trace.set_tracer_provider(tracers), logs.set_logger_provider(loggers), metrics.set_meter_provider(meters)
"""


def assert_two_calls_and_a_break(collector):
    _, second = collector.spans("otelctx.call")
    [event] = collector.events("otelctx.cache_break")
    found = plain(event.attributes)
    assert (event.span_id, found["otelctx.cause"], found["otelctx.where"]) == (
        second.span_id,
        "system_changed",
        "system[0]",
    )
    assert list(collector.totals("otelctx.calls").values()) == [2]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_short_script_needs_only_an_endpoint_and_sends_no_text(provider, protocol):
    with Collector(protocol) as collector:
        done = run_python(f"{START}\n        chat(2, sdk={protocol != 'grpc'})", **collector.variables)
    assert_two_calls_and_a_break(collector)
    assert done.stderr.count("otelctx") == 1
    assert all(part in done.stderr for part in ("triage", "system_changed", "$0.0", "fleet.py:", "Fix: "))
    assert b"canary" not in b"".join(collector.bodies()) + done.stderr.encode()


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "tracers.shutdown(), loggers.shutdown(), meters.shutdown()",
        "tracers.force_flush(), loggers.force_flush(), meters.force_flush(), __import__('posix')._exit(0)",
    ],
    ids=["exit", "shutdown", "flush"],
)
def test_providers_set_up_after_the_decorator_get_the_last_calls_before_they_shut_down(provider, ending):
    script = f"""{START}{OWN_PROVIDERS}
        with trace.get_tracer("app").start_as_current_span("task"):
            chat(2)
        {ending}
    """
    with Collector() as collector:
        run_python(script, COLLECTOR=collector.url, OTELCTX_STORE="false")
    assert_two_calls_and_a_break(collector)
    assert {span.trace_id for span in collector.spans()} == {collector.spans("task")[0].trace_id}


@pytest.mark.parametrize(("protocol", "state"), [("http/protobuf", "silent"), ("grpc", "silent"), ("grpc", "down")])
def test_a_collector_that_never_answers_stops_neither_the_agent_nor_its_exit(provider, protocol, state):
    # The exporters would wait for an hour, and run_python for two minutes.
    patient = {"OTEL_EXPORTER_OTLP_TIMEOUT": "3600", "OTEL_BSP_SCHEDULE_DELAY": "1", "OTEL_METRIC_EXPORT_INTERVAL": "9"}
    script = f"""{START}
        from otelctx.export.telemetry import output
        output.COLLECTOR_TIMEOUT = 0.5
        chat(2)
        print(otelctx.flush())
        chat(3, seed="again")
    """
    with Collector(protocol) as collector:
        collector.gate.clear()
        down = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"} if state == "down" else {}
        done = run_python(script, **collector.variables | down | patient)
    assert (done.stdout, len(provider.requests)) == ("True\n", 5)
    assert "gave up" not in done.stderr


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_forked_children_report_their_own_calls_and_not_their_parents(provider, protocol):
    script = f"""{START}
        import gc, multiprocessing
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        def child(calls):
            chat(calls, seed=calls)
            inherited.collect()  # as its timer would
        chat(4)
        otelctx.flush()
        [inherited] = [it for it in gc.get_objects() if type(it) is PeriodicExportingMetricReader]
        children = [multiprocessing.get_context("fork").Process(target=child, args=(n,)) for n in (1, 2)]
        for each in children: each.start()
        for each in children: each.join()
    """
    with Collector(protocol) as collector:
        run_python(script, **collector.variables)
    assert len(collector.spans("otelctx.call")) == 7
    assert sorted(collector.totals("otelctx.calls").values()) == [1, 2, 4]


def test_a_thrashing_agent_alerts_once_and_resolves_once_on_every_channel(provider):
    script = """
        import otelctx
        from tests.support import fleet
        otelctx.instrument(on_alert=lambda alert: print(alert.state))
        with otelctx.conversation("ticket-4711"):
            otelctx.observe(agent="reader")(fleet.thrash)(recover=True)
    """
    with Collector() as collector, Inbox(503) as inbox:
        done = run_python(script, **collector.variables, OTELCTX_WEBHOOK=inbox.url + "/url-canary")
    states = ["firing", "resolved"]
    assert [body["alert"]["state"] for body in inbox.json()[1:]] == done.stdout.split() == states
    assert [plain(event.attributes)["otelctx.alert.state"] for event in collector.events("otelctx.alert")] == states
    assert all(done.stderr.count(f"alert {state}") == 1 for state in states)
    assert "ticket-4711" in inbox.json()[1]["text"]
    assert len(collector.events("otelctx.compaction")) == 4
    assert b"canary" not in b"".join([*collector.bodies(), done.stderr.encode(), *(p.body for p in inbox.posts)])


def test_a_compaction_that_the_next_process_settles_is_counted_once(provider):
    turn = """
        import otelctx
        from tests.support.fleet import ask, prose
        otelctx.instrument()
        with otelctx.conversation("ticket-4711"):
            ask(prose(1, 2000), [dict(role="user", content=prose(2, {words}))])
            if {words} > 100:
                with otelctx.compaction():
                    pass
    """
    with Collector() as collector:
        for words in (9000, 100):
            run_python(turn.format(words=words), **collector.variables)
    assert len(collector.events("otelctx.compaction")) == sum(collector.totals("otelctx.compactions").values()) == 1


UNDECORATED = "from tests.support import fleet; fleet.chat(2)"


def test_opentelemetry_instrument_needs_no_change_to_the_code(provider):
    others = {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "anthropic,openai"}
    with Collector() as collector:
        run_python(UNDECORATED, [program("opentelemetry-instrument")], **collector.variables, **others)
    assert_two_calls_and_a_break(collector)


@pytest.mark.parametrize(("port", "warned"), [(4318, True), (4317, False)])
def test_opentelemetry_instrument_names_the_variable_that_the_http_port_needs(port, warned):
    silent = {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")}
    endpoint = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "anthropic,openai",
    }
    done = run_python("", [program("opentelemetry-instrument")], **silent, **endpoint)
    assert ("OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf" in done.stderr) == warned


def test_the_instrumentor_can_be_undone(provider, backend):
    from otelctx.instrumentation.instrumentor import OtelctxInstrumentor
    from tests.support import fleet

    OtelctxInstrumentor().instrument(tracer_provider=backend.tracers, store=False)
    fleet.chat(1)
    OtelctxInstrumentor().uninstrument()
    fleet.chat(1)
    assert (len(provider.requests), len(backend.spans())) == (2, 1)


OPENLLMETRY = "from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor as I; I().instrument()"
OFFICIAL = "from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor as I; I().instrument()"
OURS = "import otelctx; otelctx.instrument()"
ANTHROPIC_CALLS = "from tests.support import fleet; fleet.chat(1, sdk=True); fleet.chat(1, sdk=True, stream=True)"
OPENAI_CALLS = (
    "import openai; from functools import partial; said = [dict(role='user', content='a')];"
    "ask = partial(openai.OpenAI().chat.completions.create, model='gpt-5.5', messages=said);"
    "ask(); list(ask(stream=True, stream_options=dict(include_usage=True)))"
)


@pytest.mark.parametrize(
    ("first", "second", "calls", "sdk_span"),
    [
        (OURS, "", ANTHROPIC_CALLS, "true"),
        (OURS, OPENLLMETRY, ANTHROPIC_CALLS, "false"),
        (OPENLLMETRY, OURS, ANTHROPIC_CALLS, "false"),
        (OURS, OFFICIAL, OPENAI_CALLS, "false"),
        (OFFICIAL, OURS, OPENAI_CALLS, "false"),
    ],
    ids=["anthropic sdk", "before openllmetry", "after openllmetry", "before official", "after official"],
)
def test_beside_another_instrumentation_no_token_is_counted_twice(provider, first, second, calls, sdk_span):
    script = f"""{OWN_PROVIDERS}
        {first}
        {second}
        with trace.get_tracer("app").start_as_current_span("task"):
            {calls}
    """
    with Collector() as collector:
        assert run_python(script, COLLECTOR=collector.url, ANTHROPIC_OPEN_TELEMETRY=sdk_span).stderr == ""
    spans = [plain(span.attributes) for span in collector.spans()]
    theirs = [span["gen_ai.usage.input_tokens"] for span in spans if "gen_ai.usage.input_tokens" in span]
    ours = [span["otelctx.prompt_tokens"] for span in spans if "otelctx.prompt_tokens" in span]
    assert len(ours) == 2
    assert theirs == ours
    assert len({span.trace_id for span in collector.spans()}) == 1
