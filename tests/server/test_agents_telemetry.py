"""The real Claude Code, Codex and Gemini CLI export their own OpenTelemetry to a real server."""

import json
import os
import time
from pathlib import Path

import pytest
from hypothesis import given, settings

from otelctx.server.routes import JSON, routes
from otelctx.settings import Settings
from otelctx.simulator import Simulator, ToolCall
from otelctx.sources.otlp.agents import CALLS_HELD
from otelctx.sources.source import Damaged
from tests.sources.found import bills, found_in, waste
from tests.support import agents
from tests.support.commands import otelctx, report
from tests.support.gemini import GeminiSimulator
from tests.support.mutations import mutated
from tests.support.serving import Serving

CANARY, TOKEN = "zqcanary", "a-token"
HEADERS = {"OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer {TOKEN}"}


def observed(server, *commands):
    """The proxy's report and the server's, then the server's once the agent's log is added, and all that it kept."""
    apart = {"OTELCTX_DB": str(Path.home() / "proxy.db")}
    for command in commands:
        otelctx("run", "--", *command, **apart)
    said, served = server.stop(), report()
    kept = repr([file.read_bytes() for file in Path(os.environ["OTELCTX_DB"]).parent.glob("otelctx.db*")])
    otelctx("import")
    proxied = json.loads(otelctx("report", "--json", **apart).stdout)
    return {"proxied": proxied, "served": served, "both": report(), "said": said, "leaked": CANARY in kept + said}


def assert_agree(found):
    for name in "served", "both":
        assert sorted(bills(found[name])) == sorted(bills(found["proxied"]))
        assert found[name]["totals"]["cost_usd"] == pytest.approx(found["proxied"]["totals"]["cost_usd"])
    assert "refused" not in found["said"] and not found["leaked"]


def play_claude_code(signals, protocol):
    helper = {"description": "Look", "prompt": "Look.", "subagent_type": "general-purpose", "run_in_background": False}
    answers = ToolCall("Agent", helper), "Seen.", "Done.", "Done.", "<summary>The user had a look taken.</summary>"
    with Simulator(*answers, default="Done.") as simulator, Serving(OTELCTX_TOKEN=TOKEN) as server:
        os.environ.update(ANTHROPIC_BASE_URL=simulator.url, ENABLE_PROMPT_CACHING_1H="1")
        # In its settings, or otelctx would export there too.
        telemetry = {f"OTEL_{signal}_EXPORTER": "otlp" for signal in (*signals, "METRICS")} | {
            **HEADERS,
            "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
            "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_ENDPOINT": server.url,
            "OTEL_LOG_USER_PROMPTS": "1",
            "OTEL_RESOURCE_ATTRIBUTES": f"host.name={CANARY},user.email={CANARY}",
        }
        claude = [*agents.claude_code(env=telemetry), "-p"]
        low = [*claude, "--continue", "--effort", "low"]
        return observed(server, [*claude, CANARY], [*low, "Again."], [*low, "/compact"], [*low, "Go on."])


@pytest.mark.parametrize(
    ("signals", "protocol"), [(["LOGS"], "http/protobuf"), (["TRACES"], "http/json"), (["LOGS", "TRACES"], "http/json")]
)
def test_claude_code(signals, protocol):
    found = agents.offline(play_claude_code, "claude", signals, protocol)
    assert_agree(found)
    served = found["served"]
    assert (len(served["calls"]), waste(served)[3]) == (6, "params_changed")
    assert len({call["conversation"] for call in served["calls"]}) == 1
    assert "metrics are accepted and not used" in found["said"]
    if "LOGS" in signals:
        assert list(waste(served)) == [3]
        assert [*waste(found["both"]).values()] == ["params_changed"]
        assert len(served["compactions"]) == len(found["both"]["compactions"]) == 1


def play_codex(signals):
    echo = ToolCall("exec_command", {"cmd": f"echo {CANARY}"})
    with Simulator(echo, default="Done.") as simulator, Serving(OTELCTX_TOKEN=TOKEN) as server:
        exporters = {"logs": ("exporter", "json"), "traces": ("trace_exporter", "binary")}
        headers = f'headers.authorization = "Bearer {TOKEN}"'
        lines = [
            f'otel.{key}.otlp-http = {{endpoint = "{server.url}/v1/{signal}", protocol = "{protocol}", {headers}}}'
            for signal, (key, protocol) in exporters.items()
            if signal in signals
        ]
        codex = [*agents.codex("\n".join([f'openai_base_url = "{simulator.url}/v1"', *lines])), "exec"]
        return observed(server, [*codex, "Look."], [*codex, "--model", "gpt-5.4", "resume", "--last", "Again."])


@pytest.mark.parametrize("signals", [["logs"], ["traces"], ["logs", "traces"]])
def test_codex(signals):
    found = agents.offline(play_codex, "codex", signals)
    assert_agree(found)
    assert waste(found["served"]) == {2: "model_changed"}


def play_gemini():
    with (
        GeminiSimulator(ToolCall("list_directory", {"dir_path": "."}), default="Done.") as model,
        Serving(OTELCTX_TOKEN=TOKEN) as server,
    ):
        os.environ.update(HEADERS, GOOGLE_GEMINI_BASE_URL=model.url, CODE_ASSIST_ENDPOINT=model.url)
        telemetry = {"enabled": True, "otlpEndpoint": server.url, "otlpProtocol": "http"}
        return observed(server, [*agents.gemini(telemetry=telemetry), "-p", CANARY])


def test_gemini():
    assert_agree(found := agents.offline(play_gemini, "gemini"))
    first, second = found["served"]["calls"]
    assert (second["parent"], second["cache_read_tokens"]) == (first["id"], first["prompt_tokens"])


def export(*events, scope="com.anthropic.claude_code.events", at=None):
    """Each event is its attributes. They are a minute apart."""
    start = at or time.time() - 600
    records = [
        {
            "timeUnixNano": str(int((start + 60 * number) * 1e9)),
            "attributes": [{"key": key, "value": {"stringValue": str(value)}} for key, value in event.items()],
        }
        for number, event in enumerate(events)
    ]
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "laptops"}}]}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [{"scope": {"name": scope}, "logRecords": records}]}]}


def request(read, write, source="repl_main_thread", **more):
    counts = {"input_tokens": 3, "output_tokens": 9, "cache_read_tokens": read, "cache_creation_tokens": write}
    named = {"event.name": "api_request", "session.id": "one", "model": "claude-sonnet-4-6", "query_source": source}
    return named | counts | more


def post(server, body):
    status, reply = server.post(json.dumps(body).encode(), content_type=JSON, content_encoding="identity")
    return status, json.loads(reply)


def test_a_conversation_goes_on_across_a_restart_and_past_side_calls():
    now = time.time()
    first = export(request(0, 50_000), request(0, 900, "generate_session_title"), at=now - 900)
    for body in first, first, export(request(0, 50_100), at=now):
        with Serving() as server:
            assert post(server, body) == (200, {})
            server.stop()
    assert (len(report()["calls"]), waste(report())) == (3, {2: "ttl_expired"})


def test_two_people_whose_calls_are_alike_are_both_counted(tmp_path):
    lines = [export(request(0, 50_000) | {"session.id": name}, at=1.8e9) for name in "ab"]
    (path := tmp_path / "logs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert bills(found_in(path)) == [(50_003, 0, 9)] * 2


def test_what_looks_like_a_call_and_is_not_understood_is_counted_and_named():
    renamed = request(0, 5) | {"event.name": "model_call"}
    with Serving() as server:
        assert post(server, export({"event.name": "started", "max_output_tokens": 5}, scope="other")) == (200, {})
        status, reply = post(server, export(renamed, renamed))
        said = server.stop()
    assert (status, reply["partialSuccess"]["rejectedLogRecords"]) == (200, "2")
    assert "could not read 2 records like model calls from laptops, such as model_call" in said
    assert report()["health"] == {"unreadable": 2}


def codex_exports(calls):
    """Each call's span with the usage, and in an export of its own each span around it."""

    def spans(name, id, parent, **attributes):
        attributes["target"] = "codex_core::session"
        found = [
            {
                "name": name,
                "traceId": "a" * 32,
                "spanId": f"{id:08x}{number:08x}",
                "parentSpanId": f"{parent:08x}{number:08x}",
                "startTimeUnixNano": str(int((1.79e9 + number) * 1e9)),
                "endTimeUnixNano": str(int((1.79e9 + number + 0.5) * 1e9)),
                "attributes": [{"key": key, "value": {"stringValue": str(it)}} for key, it in attributes.items()],
            }
            for number in range(calls)
        ]
        return json.dumps({"resourceSpans": [{"scopeSpans": [{"scope": {"name": "codex_exec"}, "spans": found}]}]})

    usage = {"gen_ai.usage.input_tokens": 9_000, "gen_ai.usage.output_tokens": 14}
    turn = spans("try_run_sampling_request", 3, 4, turn_id="one", model="gpt-5.5")
    return spans("handle_responses", 1, 2, **usage), spans("receiving_stream", 2, 3), turn


def test_a_call_of_codex_may_be_split_over_exports():
    read = routes(Settings())["/v1/traces"].readers[JSON]
    usage, between, turn = codex_exports(1)
    received = [read(body.encode()) for body in (usage, usage, between, turn, turn)]
    assert [(len(it.records), it.refused.total()) for it in received] == [(0, 0)] * 3 + [(1, 0), (0, 0)]
    assert read(codex_exports(CALLS_HELD + 2)[0].encode()).refused.total() == 2


def test_a_file_that_ends_within_a_call_of_codex_says_so(tmp_path):
    (path := tmp_path / "spans.jsonl").write_text("\n".join([*codex_exports(1), codex_exports(2)[0]]))
    said = otelctx("report", str(path))
    assert "line 4" in said.stdout + said.stderr


read_logs = routes(Settings())["/v1/logs"].readers[JSON]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(mutated(export(request(1, 2, duration_ms=5), request(1, 2) | {"event.name": "compaction"}, at=1.8e9)))
def test_a_spoilt_export_is_read_or_refused(body):
    try:
        received = read_logs(body)
    except Damaged:
        return
    assert len(received.records) + received.refused.total() <= 2
