"""Real hosts and a real server, as a user would run them."""

import gzip
import json
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from msgspec.structs import replace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from otelctx.export.telemetry import Telemetry
from otelctx.export.telemetry.metrics import MAX_NAMES
from otelctx.providers.reader import Reader
from otelctx.records import wire
from otelctx.records.exchange import Origin
from otelctx.records.findings import Analysed, Result
from otelctx.settings import Settings
from otelctx.simulator import Simulator
from otelctx.storage import queries
from tests.support.calls import Taped, conversation
from tests.support.commands import otelctx, report
from tests.support.compactors import small_agent
from tests.support.live import finish, start, write_script
from tests.support.receivers import Collector, Inbox, free_port, plain, run_python, until
from tests.support.serving import Serving, batch, logs, stored
from tests.support.traffic import Agent
from tests.support.wires import WIRES

CLOCK = """
otelctx.instrument()
ask("Hello", system=f"It is 09:4{sys.argv[1]}.\\n" + "Follow the manual.\\n" * 900)
"""
CANARIES = """
otelctx.instrument()
for hour in "12":
    system = f"CANARYHOUR{hour}.\\n" + "Follow the manual.\\n" * 900
    body = {"model": "claude-sonnet-4-5", "max_tokens": 9, "system": system, "metadata": {"user_id": "CANARYUSER"}}
    body["messages"] = [{"role": "user", "content": "Where is CANARYORDER?"}]
    headers = {"x-api-key": "CANARYKEY", "x-session-id": "CANARYSESSION", "anthropic-workspace-id": "CANARYSPACE"}
    httpx2.post(os.environ["URL"] + "/v1/messages?key=CANARYQUERY", json=body, headers=headers).raise_for_status()
"""
TRACED = """
from opentelemetry.sdk.trace import TracerProvider

otelctx.instrument(on_alert=lambda alert: print(alert.kind))
with TracerProvider().get_tracer("app").start_as_current_span("request") as span:
    print(f"{span.get_span_context().trace_id:032x}")
    for minute in range(6):
        ask("Hello", system=f"It is 09:4{minute}.\\n" + "Follow the manual.\\n" * 900)
"""
SPANS = """
import os, anthropic
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

traces = TracerProvider()
traces.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
AnthropicInstrumentor().instrument(tracer_provider=traces)
for minute in range(2):
    anthropic.Anthropic(base_url=os.environ["URL"], api_key="none").messages.create(
        model="claude-sonnet-4-5",
        max_tokens=9,
        system=f"It is 09:4{minute}.\\n" + "Follow the CANARY manual.\\n" * 900,
        messages=[{"role": "user", "content": "Hello"}],
        cache_control={"type": "ephemeral"},
    )
"""


@pytest.fixture
def provider():
    with Simulator() as simulator:
        yield simulator


def test_a_change_between_two_short_lived_hosts_is_found(provider, tmp_path):
    script, unused = write_script(tmp_path, CLOCK), tmp_path / "host.db"
    with Serving() as server:
        for host in "12":
            names = {"OTEL_RESOURCE_ATTRIBUTES": f"service.name=shop,host.name=web-{host}"}
            _, errors = finish(
                start(script, provider.url, host, OTELCTX_SERVER=server.url, OTELCTX_DB=str(unused), **names)
            )
            assert errors == ""
        assert "system_changed" in server.stop()
    first, second = report()["calls"]
    assert (first["host"], second["host"], second["service"]) == ("web-1", "web-2", "shop")
    assert "Line 1 changed" in second["break"]["detail"]
    assert sorted(it.host for it in stored(queries.hosts)) == ["web-1", "web-2"]
    assert not unused.exists()


def test_no_text_reaches_the_wire_even_with_excerpts_on(provider, tmp_path):
    provider.default = "The reply says CANARYREPLY, at some length."
    with Inbox() as inbox:
        script = write_script(tmp_path, CANARIES)
        finish(start(script, provider.url, OTELCTX_SERVER=inbox.url, OTELCTX_EXCERPTS="1", OTELCTX_TOKEN="secret"))
    sent = b"".join(gzip.decompress(post.body) for post in inbox.posts)
    calls = [wire.decode(data) for data in logs(sent).records]
    assert len(calls) == 2
    assert calls[1].edits
    assert b"canary" not in sent.lower()
    assert inbox.posts[0].headers["authorization"] == "Bearer secret"


def test_the_server_alone_exports_and_alerts_and_a_host_still_gets_its_callback(provider, tmp_path):
    with Collector() as collector, Inbox() as webhook:
        shared = collector.variables | {"OTELCTX_WEBHOOK": webhook.url, "OTELCTX_WASTE_USD_PER_HOUR": "0.001"}
        with Serving(**shared) as server:
            variables = shared | {"OTELCTX_SERVER": server.url, "OTEL_SERVICE_NAME": "shop"}
            out, _ = finish(start(write_script(tmp_path, TRACED), provider.url, **variables))
            assert not (collector.spans("otelctx.call") or webhook.posts)
            server.stop()
        trace, *kinds = out.split()
        assert kinds.count("waste_rate") == [post["alert"]["kind"] for post in webhook.json()].count("waste_rate") == 1
        spans = collector.spans("otelctx.call")
        assert [span.trace_id.hex() for span in spans] == [trace] * 6
        assert plain(spans[0].attributes)["otelctx.service"] == "shop"
        assert sum(collector.totals("otelctx.calls").values()) == 6


def test_records_pass_through_an_independent_relay(provider, tmp_path):
    port, relay = free_port(), Path(find_spec("rotel").origin).with_name("rotel-agent")
    with Serving(wait=0, OTELCTX_TOKEN="secret") as server:
        options = {
            "otlp-http-endpoint": f"127.0.0.1:{port}",
            "otlp-grpc-endpoint": f"127.0.0.1:{free_port()}",
            "otlp-exporter-endpoint": server.url,
            "otlp-exporter-protocol": "http",
            "otlp-exporter-custom-headers": "Authorization=Bearer secret",
        }
        command = [relay, "start", *(f"--{name}={value}" for name, value in options.items())]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                until(lambda: socket.create_connection(("127.0.0.1", port)).close() or True)
                script = write_script(tmp_path, CLOCK)
                for host in "12":
                    finish(start(script, provider.url, host, OTELCTX_SERVER=f"http://127.0.0.1:{port}"))
                until(lambda: len(stored()) == 2)
            finally:
                process.kill()
    assert stored()[1].cache_break.cause == "system_changed"


def test_import_and_run_forward_too(provider, tmp_path):
    agent = small_agent(world := Taped())
    agent.steps(3)
    lines = [{"url": it.url, "request": it.request.decode(), "response": it.response.decode()} for it in world.items]
    (recording := tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, lines)))
    script = write_script(tmp_path, 'os.environ["URL"] = os.environ["ANTHROPIC_BASE_URL"]; ask("Hello")')
    local = {"OTELCTX_DB": str(tmp_path / "laptop.db")}
    with Serving() as server:
        for _ in range(2):
            otelctx("import", recording, OTELCTX_SERVER=server.url, **local)
        otelctx(
            "run", "--", sys.executable, script, OTELCTX_SERVER=server.url, ANTHROPIC_BASE_URL=provider.url, **local
        )
        server.stop()
    assert len(stored()) == 4


def test_an_instrumentations_spans_are_judged_and_none_of_their_text_is_kept(provider, tmp_path):
    with Serving() as server:
        run_python(SPANS, URL=provider.url, OTEL_EXPORTER_OTLP_ENDPOINT=server.url, OTEL_SERVICE_NAME="shop")
        on_disk = b"".join(path.read_bytes() for path in tmp_path.glob("otelctx.db*"))
        printed = server.stop()
    _, second = report()["calls"]
    assert (second["service"], second["break"]["cause"]) == ("shop", "system_changed")
    assert b"shop" in on_disk
    assert b"CANARY" not in on_disk + (tmp_path / "otelctx.db").read_bytes() + printed.encode()


def test_one_more_turn_of_a_long_conversation_is_a_small_share_of_its_request():
    agent, reader = Agent(world := Taped(), WIRES["messages"]), Reader(Settings())
    agent.steps(46, tokens=2000)
    call = [reader.read(item) for item in world.items][-1]
    assert len(batch(call)) < 0.03 * len(world.items[-1].request)
    assert len(world.items[-1].request) > 400_000


def test_services_names_cannot_grow_the_metrics_without_bound():
    reader = InMemoryMetricReader()
    telemetry = Telemetry(meter_provider=MeterProvider([reader]), on_server=True)
    (call,) = conversation(1)
    for number in range(2 * MAX_NAMES):
        named = replace(call, origin=Origin(service=f"service {number}"))
        telemetry.write([Result(Analysed(id=str(number), call=named, conversation="", thread=""))])
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    (calls,) = [metric for metric in scope.metrics if metric.name == "otelctx.calls"]
    assert len({point.attributes["otelctx.service"] for point in calls.data.data_points}) == MAX_NAMES + 1
