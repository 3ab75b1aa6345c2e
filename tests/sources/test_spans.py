"""Each convention's spans. test_real_writers.py has those that real instrumentations write."""

import json

import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otelctx.sources import BadInput
from otelctx.storage import Store
from tests.sources.chat import KEYS_MOVE, chat
from tests.sources.found import bills, data, found_in, imported, waste
from tests.support.mutations import mutated


def with_system(call):
    return [{"role": "system", "content": call.request["system"]}, *call.request["messages"]]


def flattened(prefix, items):
    return {f"{prefix.format(n)}.{name}": value for n, item in enumerate(items) for name, value in item.items()}


def reply(call):
    return {"role": "assistant", "content": call.response.data["content"][0]["text"]}


def counts(call, prompt, read, write):
    written = call.response.data["usage"]["cache_creation_input_tokens"]
    return {prompt: call.usage[0], read: call.usage[1], write: written, "gen_ai.usage.output_tokens": call.usage[2]}


def usage_alone(call):
    names = (f"gen_ai.usage.{part}input_tokens" for part in ("", "cache_read.", "cache_write."))
    return counts(call, *names) | {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": call.request["model"],
        "gen_ai.response.id": call.response.data["id"],
    }


def gen_ai(call):
    def messages(items):
        return json.dumps([{"role": it["role"], "parts": [{"type": "text", "content": it["content"]}]} for it in items])

    return usage_alone(call) | {
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": call.request["system"]}]),
        "gen_ai.tool.definitions": json.dumps(call.request["tools"]),
        "gen_ai.input.messages": messages(call.request["messages"]),
        "gen_ai.output.messages": messages([reply(call)]),
    }


def older_openllmetry(call):
    names = (f"gen_ai.usage.{part}_tokens" for part in ("prompt", "cache_read_input", "cache_creation_input"))
    return {
        "llm.request.type": "chat",
        "gen_ai.system": "Anthropic",
        "gen_ai.request.model": call.request["model"],
        **counts(call, *names),
        "gen_ai.usage.prompt_tokens": call.response.data["usage"]["input_tokens"],  # without the cached ones
        **flattened("gen_ai.prompt.{}", with_system(call)),
        **flattened("gen_ai.completion.{}", [reply(call)]),
    }


def openinference(call):
    names = (f"llm.token_count.prompt{part}" for part in ("", "_details.cache_read", "_details.cache_write"))
    return {
        "openinference.span.kind": "LLM",
        "llm.provider": "anthropic",
        "llm.model_name": call.request["model"],
        "output.value": json.dumps(call.response.data),
        **{name: count for name, count in counts(call, *names).items() if count},
        **flattened("llm.input_messages.{}.message", with_system(call)),
        **flattened("llm.output_messages.{}.message", [reply(call)]),
        **flattened("llm.tools.{}.tool", [{"json_schema": json.dumps(tool)} for tool in call.request["tools"]]),
    }


def vercel(call):
    details = "ai.usage.inputTokenDetails.cache"
    *earlier, last = with_system(call)
    marked = last | {"providerOptions": {"anthropic": {"cacheControl": {"type": "ephemeral"}}}}
    return counts(call, "ai.usage.inputTokens", f"{details}ReadTokens", f"{details}WriteTokens") | {
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.model.provider": "anthropic.messages",
        "ai.model.id": call.request["model"],
        "ai.prompt.messages": json.dumps([*earlier, marked]),
        "ai.prompt.tools": [json.dumps(tool) for tool in call.request["tools"]],
        "ai.response.text": reply(call)["content"],
    }


def typed(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [typed(item) for item in value]}}
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}


def pairs(attributes):
    return [{"key": key, "value": typed(value)} for key, value in attributes.items()]


def export(calls, convention, scope="instrumentation", **fields):
    """The newest first, since spans come in no fixed order."""
    spans = [
        {
            "startTimeUnixNano": f"{call.time}000000000",
            "endTimeUnixNano": f"{call.time + 1}000000000",
            "attributes": pairs(convention(call)),
            **fields,
        }
        for call in reversed(calls)
    ]
    resource = {"attributes": pairs({"service.name": "shop", "service.version": "7"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": scope}, "spans": spans}]}]}


@pytest.fixture
def found(tmp_path):
    def found(*exports):
        (path := tmp_path / "spans.jsonl").write_text("".join(f"{json.dumps(it)}\n" for it in exports))
        return found_in(path)

    return found


each_convention = pytest.mark.parametrize("convention", [gen_ai, older_openllmetry, openinference, vercel])


@each_convention
def test_content_gives_the_cause_and_its_place(convention, found):
    report = found(export(calls := chat(), convention))
    assert (bills(report), waste(report, "where")) == ([call.usage for call in calls], {2: "system[0]"})
    assert {(call["service"], call["release"]) for call in report["calls"]} == {("shop", "7")}


@each_convention
def test_a_call_with_two_spans_counts_once_and_an_agents_sum_not_at_all(convention, found):
    def summed(call):
        return usage_alone(call) | {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 99_999}

    calls = chat()
    report = found(export(calls, usage_alone, "sdk"), export(calls, convention), export(calls, summed, "agent"))
    assert (bills(report), waste(report)) == ([call.usage for call in calls], {2: "system_changed"})


def test_a_frameworks_span_that_arrives_later_and_began_earlier_is_the_same_call(tmp_path):
    (call,), store = chat([{}]), Store(None)
    around = export([call], openinference, "framework", startTimeUnixNano=f"{call.time - 5}000000000")
    for name, spans in ("sdk", export([call], gen_ai)), ("framework", around):
        (tmp_path / name).write_text(json.dumps(spans))
        imported(store, tmp_path / name)
    assert bills(data(store)) == [call.usage]


@each_convention
@pytest.mark.parametrize("changes", [KEYS_MOVE, [{"cache_control": None}] * 3], ids=["key order", "no marker"])
def test_a_cause_that_a_span_cannot_show_is_unknown(changes, convention, found):
    report = found(export(chat(changes), convention))
    assert [it["cause"] for it in report["problems"]] == ["unknown"]
    assert "otelctx.instrument()" in report["problems"][0]["fix"]


def test_keys_that_only_the_span_has_reordered_are_no_change(found):
    calls = chat([{}] * 3)
    calls[2].request.update(KEYS_MOVE[2])
    assert found(export(calls, gen_ai))["problems"] == []


def cut(call):
    return gen_ai(call) | {"gen_ai.input.messages": gen_ai(call)["gen_ai.input.messages"][:-9]}


@pytest.mark.parametrize(
    ("convention", "fields"), [(usage_alone, {}), (cut, {}), (openinference, {"droppedAttributesCount": 3})]
)
def test_content_that_is_not_whole_gives_the_bill_and_no_all_clear(convention, fields, found):
    report = found(export(calls := chat(), convention, **fields))
    assert bills(report) == [call.usage for call in calls]
    assert set(waste(report).values()) <= {"unknown"} and not report["verdict"]["clear"]


def test_a_failed_span_is_a_failed_call(found):
    def failed(call):
        return {name: value for name, value in gen_ai(call).items() if not name.startswith("gen_ai.usage")}

    report = found(export(chat()[:1], failed, status={"code": 2, "message": "Error code: 529 - overloaded"}))
    assert [call["status"] for call in report["calls"]] == [529]


def test_otelctxs_own_spans_are_no_calls(found):
    with pytest.raises(BadInput, match="no line holds a model call"):
        found(export(chat(), gen_ai, "otelctx"))


def test_the_collectors_protobuf_file_has_a_length_before_each_batch(tmp_path):
    calls, path = chat(), tmp_path / "traces"
    batches = [ParseDict(export([call], gen_ai), ExportTraceServiceRequest()).SerializeToString() for call in calls]
    path.write_bytes(b"".join(len(batch).to_bytes(4) + batch for batch in batches))
    assert waste(found_in(path)) == {2: "system_changed"}
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(BadInput, match="cut short"):
        found_in(path)


@each_convention
@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_a_spoilt_batch_costs_no_other(convention, data, tmp_path):
    first, second = chat([{"system": "Be brief."}] * 2)
    lines = json.dumps(export([first], convention)).encode(), data.draw(mutated(export([second], convention)))
    (path := tmp_path / "input").write_bytes(b"\n".join(lines))
    assert first.usage in bills(found_in(path))
