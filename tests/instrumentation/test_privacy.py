"""No text and no credential of a live call reaches the store, the log, telemetry or the webhook."""

import logging
import stat
from contextlib import suppress

import anthropic
import pytest
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otelctx
from otelctx.simulator import Failure, Reply, ToolCall
from tests.support.live import MANUAL, request

CANARY = "zqcanary"


def agent(client):
    history = [{"role": "user", "content": f"{CANARY} question"}]
    extras = {
        "tools": [{"name": "search", "description": CANARY, "input_schema": {"type": "object", "title": CANARY}}],
        "stop_sequences": [CANARY],
        "extra_headers": {"x-private": CANARY, "cookie": CANARY},
        "extra_query": {"key": CANARY},
    }
    for turn in range(3):
        system = f"{CANARY}{turn} {MANUAL}"
        reply = client.messages.create(**request(system, history), **extras, metadata={"user_id": f"{CANARY}{turn}"})
        result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": f"{CANARY} result"}
        history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
    for _ in range(3):
        with suppress(anthropic.BadRequestError), otelctx.compaction():
            client.messages.create(**request(system, history), **extras)
    with suppress(anthropic.BadRequestError):
        client.post("/v1/messages", body={"messages": CANARY}, cast_to=object)


@pytest.mark.parametrize("excerpts", [False, True])
def test_canaries_appear_nowhere_unless_excerpts_are_asked_for(simulator, server, tmp_path, caplog, excerpts):
    caplog.set_level(logging.DEBUG, "otelctx")
    traces, logs = TracerProvider(), LoggerProvider()
    traces.add_span_processor(SimpleSpanProcessor(spans := InMemorySpanExporter()))
    logs.add_log_record_processor(SimpleLogRecordProcessor(events := InMemoryLogRecordExporter()))
    meters = MeterProvider([metrics := InMemoryMetricReader()])
    alerts = []
    otelctx.instrument(
        tracer_provider=traces,
        logger_provider=logs,
        meter_provider=meters,
        webhook=f"{server.url}/{CANARY}",
        on_alert=alerts.append,
        **({"excerpts": True} if excerpts else {}),
    )
    simulator.script(*[Reply(f"{CANARY} reply", [ToolCall("search", {CANARY: CANARY})], thinking=CANARY)] * 3)
    simulator.default = Failure(400, f"{CANARY} is not allowed")
    url = simulator.url.replace("//", f"//{CANARY}:{CANARY}@")
    otelctx.observe(agent)(anthropic.Anthropic(base_url=url, api_key=CANARY))
    otelctx.flush()

    files = list(tmp_path.glob("otelctx.db*"))
    outputs = {
        "store": b"".join(path.read_bytes() for path in files).decode("latin-1"),
        "log": caplog.text,
        "spans": "".join(span.to_json() for span in spans.get_finished_spans()),
        "events": "".join(event.to_json() for event in events.get_finished_logs()),
        "metrics": metrics.get_metrics_data().to_json(),
        "webhook": b"".join(server.bodies).decode(),
        "callback": repr(alerts),
    }
    assert [name for name, text in outputs.items() if "agent" not in text] == []  # each one did get something
    leaked = [name for name, text in outputs.items() if CANARY in text.lower()]
    assert bool(leaked) == excerpts, leaked
    assert isinstance(alerts[0], otelctx.Alert)
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
