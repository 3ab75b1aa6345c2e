import base64
import json

import msgspec
import pytest

from otelctx.providers.endpoints import dialect_of
from otelctx.records.call import Usage
from tests.support.exchanges import (
    CHAT,
    CONVERSE,
    GEMINI,
    HELLO,
    INTERACTIONS,
    MARK,
    MESSAGES,
    RESPONSES,
    read,
    sse,
    tokens,
)

CLAUDE = {"model": "claude-sonnet-4-6", "messages": HELLO}
START = {"type": "message_start", "message": {"id": "msg_1", "usage": tokens(3, 900, 100, 1)}}
DELTA = {"type": "message_delta", "usage": {"input_tokens": 3, "cache_read_input_tokens": None, "output_tokens": 40}}
VERTEX = "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/l/publishers/anthropic/models/"


def digests(request, url=MESSAGES):
    return [block.digest for block in read(url, request, {}).prompt.blocks()]


@pytest.mark.parametrize(
    "url",
    [
        f"{MESSAGES}/count_tokens",
        f"{MESSAGES}/batches",
        f"{RESPONSES}/resp_1/cancel",
        f"{VERTEX}count-tokens:rawPredict",
        "https://api.openai.com/v1/threads/t/messages",
        "https://api.openai.com/v1/embeddings",
        "https://forms.example/surveys/7/responses",
        "https://bedrock-runtime.us-east-1.amazonaws.com/model/amazon.titan-embed-text-v2/invoke",
    ],
)
def test_other_traffic_is_not_a_model_call(url):
    assert dialect_of(url) is None


def test_a_streams_counters_overwrite_and_never_add():
    assert read(MESSAGES, CLAUDE, sse(START, DELTA)).usage == Usage(1_003, 900, 100, 40)


def test_a_stream_cut_short_has_no_output_count():
    assert read(MESSAGES, CLAUDE, sse(START, DELTA)[:-20]).usage == Usage(1_003, 900, 100, None)


def test_bedrock_and_vertex_name_the_model_in_the_path():
    body = {"anthropic_version": "x", "messages": HELLO}
    wrapped = sse(*({"bytes": base64.b64encode(json.dumps(event).encode()).decode()} for event in (START, DELTA)))
    bedrock = read(CONVERSE.replace("converse", "invoke-with-response-stream"), body, wrapped)
    vertex = read(f"{VERTEX}claude-sonnet-4-5@20250929:streamRawPredict", body, sse(START, DELTA))
    assert (bedrock.provider, vertex.provider) == ("aws.bedrock", "gcp.vertex_ai")
    for call in bedrock, vertex:
        assert (call.family, call.usage.prompt, call.cost_usd > 0) == ("claude-sonnet-4-5", 1_003, True)


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 64}}, (64, None)),
        ({"prompt_cache_hit_tokens": 64, "prompt_cache_miss_tokens": 36}, (64, None)),
        ({"prompt_tokens_details": {"cached_tokens": 64}, "cache_creation_input_tokens": 30}, (64, 30)),
        ({"prompt_tokens_details": None}, (None, None)),
    ],
    ids=["OpenAI", "DeepSeek", "LiteLLM", "vLLM without details"],
)
def test_compatible_servers_count_reads_inside_the_total(usage, expected):
    call = read(CHAT, {"model": "m", "messages": HELLO}, {"usage": {"prompt_tokens": 100, **usage}})
    assert call.usage == Usage(100, *expected)


def test_a_chat_stream_without_usage_is_unmeasured():
    call = read(CHAT, {"model": "gpt-4.1", "messages": HELLO}, sse({"choices": [{"delta": {"content": "Hi"}}]}))
    assert (call.usage, call.cost_usd, call.reply.size) == (None, None, 2)


def test_converse_markers_are_elements_that_mark_the_block_before():
    point = {"cachePoint": {"type": "default", "ttl": "1h"}}
    plain = {"system": [{"text": "A"}, {"text": "B"}], "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
    marked = plain | {"system": [{"text": "A"}, point, {"text": "B"}]}
    usage = {"inputTokens": 5, "cacheWriteInputTokens": 95, "cacheDetails": [{"ttl": "1h", "inputTokens": 95}]}
    call = read(CONVERSE, marked, {"usage": usage})
    assert digests(marked, CONVERSE) == digests(plain, CONVERSE)
    assert [(marker.position, marker.lifetime) for marker in call.prompt.markers] == [(0, 3_600)]
    assert (call.prompt.place(1), call.usage) == ("system[2]", Usage(100, 0, 95, None, 95))


def test_nova_through_invoke_model_names_its_counters_and_events_differently():
    url, request = CONVERSE.replace("anthropic.claude-sonnet-4-5-20250929", "amazon.nova-pro"), {"messages": HELLO}
    usage = {"inputTokens": 5, "outputTokens": 1, "cacheReadInputTokenCount": 90, "cacheWriteInputTokenCount": 5}
    plain = read(url.replace("converse", "invoke"), request, {"usage": usage})
    events = sse({"contentBlockDelta": {"delta": {"text": "Hi"}}}, {"metadata": {"usage": usage}})
    streamed = read(url.replace("converse", "invoke-with-response-stream"), request, events)
    assert (plain.usage, streamed.usage, streamed.reply.size) == (Usage(100, 90, 5, 1), Usage(100, 90, 5, 1), 2)


@pytest.mark.parametrize(
    "last",
    [
        {"x_groq": {"usage": {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60}}}},
        {"usage": {"prompt_tokens": 100, "cached_tokens": 60}},
        {"usage": {"prompt_tokens": "100", "prompt_tokens_details": {"cached_tokens": "60"}}},
    ],
)
def test_compatible_servers_have_their_own_ways_to_report_usage(last):
    assert read(CHAT, {"model": "m", "messages": HELLO}, sse(last)).usage == Usage(100, 60)


def test_gemini_counts_thoughts_as_output_and_an_absent_read_as_none_read():
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 4, "thoughtsTokenCount": 6}
    call = read(GEMINI, {"contents": [{"parts": [{"text": "Hi"}]}]}, {"usageMetadata": usage})
    assert (call.usage, call.prompt.place(0)) == (Usage(100, 0, None, 10), "contents[0].parts[0]")


def test_gemini_interactions_chain_by_id():
    request = {"model": "gemini-2.5-flash", "input": "Hi", "previous_interaction_id": "one"}
    call = read(INTERACTIONS, request, {"id": "two", "usage": {"total_input_tokens": 100, "total_cached_tokens": 60}})
    assert (call.previous_id, call.response_id, call.usage.read) == ("one", "two", 60)


def test_markers_and_the_spelling_of_text_leave_fingerprints_alone():
    blocks = [{"role": "user", "content": [{"text": "Hello", "citations": None, "type": "text", **MARK}]}]
    assert digests(CLAUDE | {"messages": blocks}) == digests(CLAUDE)


def test_inside_a_schema_key_order_and_marker_names_count():
    schemas = [{"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 1, "b": 2, **MARK}]
    tools = [
        read(MESSAGES, CLAUDE | {"tools": [{"name": "t", "input_schema": s}]}, {}).prompt.tools[0] for s in schemas
    ]
    assert len({tool.digest for tool in tools}) == 3
    assert tools[0].loose == tools[1].loose != tools[2].loose


def test_only_opening_system_messages_are_the_system_prompt():
    messages = [{"role": "system", "content": "A"}, *HELLO, {"role": "system", "content": "B"}]
    prompt = read(CHAT, {"model": "gpt-4.1", "messages": messages}, {}).prompt
    assert (len(prompt.system), len(prompt.messages), prompt.place(2)) == (1, 2, "messages[2].content")


@pytest.mark.parametrize(
    ("diagnostics", "reason"),
    [
        (None, None),
        ({"cache_miss_reason": None}, None),
        ({"cache_miss_reason": {"type": "unavailable"}}, "unavailable"),
    ],
)
def test_the_servers_verdict_is_kept_as_given(diagnostics, reason):
    assert read(MESSAGES, CLAUDE, {"usage": tokens(5), "diagnostics": diagnostics}).server_reason == reason


@pytest.mark.parametrize("path", ["v1", "v1beta", "v1beta1/projects/p/locations/global"])
def test_gemini_interactions_are_seen_under_every_version(path):
    assert dialect_of(f"https://aiplatform.googleapis.com/{path}/interactions") == "interactions"


PLACEHOLDERS = [
    "[Old tool result content cleared]",
    "[cleared]",
    "<MASKED>",
    "(content pruned)",
    "... [output truncated] ...",
    "Old environment output: (50 lines omitted)",
    "Tool result removed",
    "Removed to save context.",
    '{"result":"[cleared]"}',
]
REAL_RESULTS = [
    "Removed 3 files.",
    "netmask 255.255.255.0",
    "Cache cleared",
    "The sky is clear",
    "[main 3f2a1c] Removed the old parser",
    "[INFO] Removed [3]",
    '{"removed":3}',
    '["removed"]',
    "# truncate the log",
]


@pytest.mark.parametrize("text", PLACEHOLDERS + REAL_RESULTS)
def test_a_placeholder_is_told_from_a_result_with_the_same_words(text):
    call = read(CHAT, {"model": "m", "messages": [{"role": "tool", "tool_call_id": "t", "content": text}]}, {})
    assert call.prompt.blocks()[0].kind == ("cleared" if text in PLACEHOLDERS else "tool_result")


def test_results_that_are_not_text_are_sized_by_what_they_hold():
    screenshot = {"type": "computer_screenshot", "image_url": "data:image/png;base64," + "A" * 500_000}
    items = [
        {"type": "computer_call_output", "call_id": "a", "output": screenshot},
        {"type": "tool_search_output", "call_id": "b", "tools": [{"name": "f", "description": "d" * 900}]},
    ]
    image, _, tools = read(RESPONSES, {"model": "m", "input": items}, {}).prompt.blocks()
    assert (image.kind, image.size < 10_000, tools.size > 900) == ("image", True, True)


def test_a_call_holds_no_text():
    request = {
        "model": "gpt-4.1",
        "instructions": "canary",
        "input": [{"role": "user", "content": "canary"}, {"type": "function_call", "name": "f", "arguments": "canary"}],
        "tools": [{"name": "f", "description": "canary"}],
        "prompt_cache_key": "canary",
        "user": "canary",
        "text": {"format": {"schema": "canary"}},
        "vendor_field": {"note": "canary"},
    }
    reply = {"output": [{"type": "message", "content": [{"text": "canary " * 20}]}], "usage": {"input_tokens": 9}}
    call = read(RESPONSES, request, reply)
    assert len(call.prompt.params) == 4
    assert b"canary" not in msgspec.json.encode(call)
