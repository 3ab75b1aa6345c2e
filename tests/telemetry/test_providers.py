"""Which providers are used. Globals can be set only once, so most of these run in a process of their own."""

import socket
from urllib.request import urlopen

import pytest

from otelctx.export.telemetry import Telemetry
from otelctx.export.telemetry.signals import exporter_names
from tests.support.emitted import called
from tests.support.receivers import Collector, free_port, plain, run_python, until

START = """
        from otelctx.export.telemetry import Telemetry
        from tests.support.emitted import called, everything
        telemetry = Telemetry()
"""
HTTP, GRPC = ["otlp_proto_http"], ["otlp_proto_grpc"]


@pytest.mark.parametrize(
    ("variables", "traces", "metrics"),
    [
        ({}, [], []),
        ({"SERVICE_NAME": "shop", "EXPORTER_OTLP_PROTOCOL": "grpc", "EXPORTER_OTLP_ENDPOINT": " "}, [], []),
        ({"EXPORTER_OTLP_ENDPOINT": "http://host:4318"}, HTTP, HTTP),
        ({"EXPORTER_OTLP_ENDPOINT": "http://host:4317/"}, GRPC, GRPC),
        ({"EXPORTER_OTLP_ENDPOINT": "host:4317"}, GRPC, GRPC),
        ({"EXPORTER_OTLP_ENDPOINT": "https://host", "EXPORTER_OTLP_METRICS_PROTOCOL": "grpc"}, HTTP, GRPC),
        ({"EXPORTER_OTLP_ENDPOINT": "https://host", "EXPORTER_OTLP_PROTOCOL": "http/json"}, HTTP, HTTP),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "https://host/v1/traces"}, HTTP, []),
        ({"EXPORTER_OTLP_ENDPOINT": "https://host", "TRACES_EXPORTER": "None"}, [], HTTP),
        ({"METRICS_EXPORTER": "prometheus, otlp"}, [], ["prometheus", *GRPC]),
        ({"EXPORTER_OTLP_ENDPOINT": "https://host", "METRICS_EXPORTER": "console", "SDK_DISABLED": "TRUE"}, [], []),
    ],
)
def test_the_standard_variables_choose_the_exporters(monkeypatch, variables, traces, metrics):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    assert (exporter_names("traces"), exporter_names("metrics")) == (traces, metrics)


def test_with_nothing_set_up_nothing_is_loaded_started_or_sent():
    script = f"""{START}
        import sys, threading
        sockets = []
        sys.addaudithook(lambda event, _: event.startswith("socket.") and sockets.append(event))
        telemetry.write(everything())
        telemetry.count("dropped")
        telemetry.close(5)
        print(sockets, threading.active_count(), [name for name in sys.modules if name.startswith("opentelemetry")])
    """
    assert run_python(script).stdout == "[] 1 []\n"


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_an_endpoint_is_enough_and_the_globals_stay_unset(protocol):
    script = f"""{START}
        telemetry.write([*everything(), called(agent="lone \\ud800", model="\\udfff")])
        telemetry.close(5)
        from opentelemetry import metrics, trace
        from tests.support.otel import logs
        for provider in trace.get_tracer_provider(), metrics.get_meter_provider(), logs.get_logger_provider():
            assert "Proxy" in type(provider).__name__
    """
    with Collector(protocol) as collector:
        assert run_python(script, **collector.variables, OTEL_SERVICE_NAME="shop").stderr == ""
    assert plain(collector.resource_spans()[0].resource.attributes)["service.name"] == "shop"
    assert plain(collector.spans()[3].attributes)["otelctx.agent"] == "lone ?"
    assert collector.events("otelctx.cache_break")[0].span_id == collector.spans()[0].span_id
    assert list(collector.totals("otelctx.calls").values()) == [4]


def test_a_provider_set_up_later_takes_over_and_is_left_running():
    script = f"""{START}
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export
        telemetry.write([called(agent="early")])
        provider = TracerProvider()
        console = export.ConsoleSpanExporter(formatter=lambda span: span.attributes["otelctx.agent"] + " ")
        provider.add_span_processor(export.BatchSpanProcessor(console))
        trace.set_tracer_provider(provider)
        telemetry.write([called(agent="late")])
        telemetry.close(5)
        provider.get_tracer("app").start_span("own", attributes={{"otelctx.agent": "own"}}).end()
    """
    with Collector() as collector:
        assert run_python(script, **collector.variables).stdout == "late own "
    assert [plain(span.attributes)["otelctx.agent"] for span in collector.spans()] == ["early"]
    assert list(collector.totals("otelctx.calls").values()) == [2]


def test_private_providers_can_be_built_after_the_main_thread_has_ended():
    script = """
        import threading
        from otelctx.export.telemetry import Telemetry
        from tests.support.emitted import called
        def late():
            threading.main_thread().join()
            telemetry = Telemetry()
            telemetry.write([called()])
            telemetry.close(5)
        threading.Thread(target=late).start()
    """
    with Collector() as collector:
        assert run_python(script, **collector.variables, OTEL_SERVICE_NAME="shop").stderr == ""
    assert plain(collector.resource_spans()[0].resource.attributes)["service.name"] == "shop"


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_only_the_constructor_imports_anything(protocol):
    script = f"""{START}
        import sys
        results, before = everything(), set(sys.modules)
        telemetry.write(results)
        telemetry.flush(5)
        telemetry.close(5)
        print(set(sys.modules) - before)
    """
    with Collector(protocol) as collector:
        assert run_python(script, **collector.variables).stdout == "set()\n"
    assert collector.spans()


@pytest.fixture
def scrape(monkeypatch):
    port = free_port()
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "prometheus")
    monkeypatch.setenv("OTEL_EXPORTER_PROMETHEUS_HOST", "127.0.0.1")
    monkeypatch.setenv("OTEL_EXPORTER_PROMETHEUS_PORT", str(port))

    def lines(metric):
        with urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            return [line for line in response.read().decode().splitlines() if line.startswith(metric)]

    lines.port = port
    return lines


def test_scraping_shows_each_series_once_and_closing_frees_the_port(scrape):
    for agent in ('say "hi"\n\ud800', "second"):
        telemetry = Telemetry()
        telemetry.write([called(agent=agent)])
        telemetry.flush(5)
        [line] = until(lambda: scrape("otelctx_calls_total"))
        assert line.endswith(" 1.0")
        telemetry.close(5)
    assert 'otelctx_agent="second"' in line


def test_a_flush_does_not_double_the_applications_own_scrape():
    from opentelemetry.exporter.prometheus import PrometheusMetricReader
    from opentelemetry.sdk.metrics import MeterProvider
    from prometheus_client import CollectorRegistry, generate_latest

    registry = CollectorRegistry()
    telemetry = Telemetry(meter_provider=MeterProvider([PrometheusMetricReader(registry=registry)]))
    telemetry.write([called()])
    telemetry.flush(5)
    assert generate_latest(registry).count(b"otelctx_calls_total{") == 1


def test_a_busy_port_or_an_unknown_exporter_is_one_clear_warning(scrape, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "zipkn")
    telemetry = Telemetry()
    with socket.create_server(("127.0.0.1", scrape.port)):
        telemetry.write([called()])
        telemetry.write([called()])
    assert caplog.messages == [
        "otelctx will export no traces: OTEL_TRACES_EXPORTER names 'zipkn', which is not installed.",
        "otelctx will export no metrics: cannot listen on OTEL_EXPORTER_PROMETHEUS_PORT (Address already in use).",
    ]
