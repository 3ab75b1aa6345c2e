"""What each server means by its usage fields."""

import pytest

from otelctx.providers.reader import Reader
from otelctx.records.call import Usage
from otelctx.settings import Settings
from tests.support.exchanges import (
    CHAT,
    CONVERSE,
    GEMINI,
    HELLO,
    INTERACTIONS,
    MESSAGES,
    RESPONSES,
    exchange,
    read,
    sse,
    tokens,
)

ASK = {"model": "m", "messages": HELLO}
COHERE = "https://api.cohere.com/v2/chat"
LITELLM_SPLIT = {"cache_creation_tokens": 30, "cache_creation_token_details": {"ephemeral_1h_input_tokens": 20}}
SERVERS = {
    "Mistral": ({"num_cached_tokens": 64}, Usage(100, 64, None, 10)),
    "LiteLLM's split": ({"prompt_tokens_details": {"cached_tokens": 0, **LITELLM_SPLIT}}, Usage(100, 0, 30, 10, 20)),
    "a zero beside the upstream's count": (
        {"prompt_tokens_details": {"cached_tokens": 0}, "cache_read_input_tokens": 64},
        Usage(100, 64, None, 10),
    ),
    "reasoning outside the output": ({"total_tokens": 2_110}, Usage(100, None, None, 2_010)),
    "reasoning inside the output": (
        {"total_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 8}},
        Usage(100, None, None, 10),
    ),
    "more read than the prompt holds": ({"cache_read_input_tokens": 900}, Usage(1_000, 900, None, 10)),
    "reads only in the total": ({"cache_read_input_tokens": 50, "total_tokens": 160}, Usage(150, 50, None, 10)),
}


@pytest.mark.parametrize("server", SERVERS)
def test_chat_usage(server):
    fields, expected = SERVERS[server]
    assert read(CHAT, ASK, {"usage": {"prompt_tokens": 100, "completion_tokens": 10, **fields}}).usage == expected


def test_moonshot_streams_usage_inside_the_choice():
    last = {"choices": [{"delta": {}, "usage": {"prompt_tokens": 100, "cached_tokens": 60}}]}
    assert read(CHAT, ASK, sse(last)).usage == Usage(100, 60)


def test_mistrals_reply_can_be_a_list_of_parts():
    content = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi"}]
    assert read(CHAT, ASK, {"choices": [{"message": {"content": content}}]}).reply.size == 2


def test_cohere_is_measured_by_what_the_model_saw_and_priced_by_what_it_bills():
    usage = {
        "billed_units": {"input_tokens": 1_000.0, "output_tokens": 100.0},
        "tokens": {"input_tokens": 1_500.0, "output_tokens": 110.0},
        "cached_tokens": 448.0,
    }
    call = {"id": "t", "function": {"name": "f"}}
    whole = {"id": "r", "message": {"content": [{"text": "Hi"}], "tool_calls": [call]}, "usage": usage}
    streamed = sse(
        {"type": "message-start", "id": "r", "delta": {"message": {"content": [], "tool_calls": []}}},
        {"type": "content-delta", "delta": {"message": {"content": {"text": "Hi"}}}},
        {"type": "tool-call-start", "delta": {"message": {"tool_calls": call}}},
        {"type": "message-end", "delta": {"finish_reason": "TOOL_CALL", "usage": usage}},
    )
    for response in whole, streamed:
        found = read(COHERE, ASK | {"model": "command-a-03-2025"}, response)
        assert (found.usage, found.cost_usd) == (Usage(1_500, 448, None, 110), pytest.approx(0.0035))
        assert (found.response_id, found.reply.size, found.reply.tool_calls[0].name) == ("r", 2, "f")


def test_an_absent_read_is_zero_once_that_server_has_reported_one():
    reader = Reader(Settings())

    def reads(host, details):
        usage = {"prompt_tokens": 100, "completion_tokens": 1, "prompt_tokens_details": details}
        return reader.read(exchange(f"http://{host}/v1/chat/completions", ASK, {"usage": usage})).usage.read

    found = [reads("a", None), reads("a", {"cached_tokens": 60}), reads("a", None), reads("b", None)]
    assert found == [None, 60, 0, None]


def test_a_gemini_stream_cut_short_never_has_a_read():
    reader, ask = Reader(Settings()), {"contents": []}
    reader.read(exchange(GEMINI, ask, {"usageMetadata": {"promptTokenCount": 9, "cachedContentTokenCount": 5}}))
    chunk = {"usageMetadata": {"promptTokenCount": 9}}
    assert reader.read(exchange(GEMINI, ask, sse(chunk, chunk))).usage == Usage(9)


@pytest.mark.parametrize(
    ("calls", "prompts"),
    [
        ([(4, 4_000, 0), (4, 4_000, 3_900), (40, 40_000, 4_000)], [4_000, 4_000, 40_000]),
        ([(4, 4_000, 0), (4, 100, 3_900), (40, 36_000, 4_000)], [4_000, 4_000, 40_000]),
        ([(4, 4_000, 0), (40, 39_000, 4_000)], [4_000, 43_000]),
        ([(4, 4_000, 0), (8, 9_500, 4_000)], [4_000, 13_500]),
    ],
    ids=["includes reads", "excludes them", "a read too small to tell by", "neither figure fits"],
)
def test_a_gateway_may_count_reads_inside_input_tokens(calls, prompts):
    reader, found = Reader(Settings()), []
    for pages, stated, reads in calls:
        ask = {"model": "m", "messages": [{"role": "user", "content": "word " * 800 * pages}]}
        usage = {"input_tokens": stated, "cache_read_input_tokens": reads}
        found.append(reader.read(exchange("https://gateway.example/v1/messages", ask, {"usage": usage})).usage.prompt)
    assert found == prompts


@pytest.mark.parametrize(
    ("item", "on_client"),
    [
        ({"type": "shell_call", "environment": {"type": "local"}}, True),
        ({"type": "shell_call", "environment": None}, True),
        ({"type": "shell_call", "environment": {"type": "container_reference"}}, False),
        ({"type": "tool_search_call", "execution": "client"}, True),
        ({"type": "tool_search_call", "execution": "server"}, False),
        ({"type": "web_search_call"}, False),
    ],
)
def test_only_a_tool_that_the_server_runs_adds_a_pass(item, on_client):
    call = read(RESPONSES, {"model": "m", "input": "Hi"}, {"output": [item | {"call_id": "c"}]})
    assert (call.summed, len(call.reply.tool_calls)) == ((1, 1) if on_client else (2, 0))


@pytest.mark.parametrize(
    ("trigger", "summarised", "before"),
    [({}, 4_000, 150_000), ({"trigger": {"value": 60_000}}, 4_000, 60_000), ({}, 170_000, 170_000)],
)
def test_a_compacted_context_was_at_least_as_large_as_its_trigger(trigger, summarised, before):
    ask = ASK | {"context_management": {"edits": [{"type": "compact_20260112", **trigger}]}}
    usage = tokens(900, iterations=[tokens(summarised, type="compaction"), tokens(900, type="message")])
    call = read(MESSAGES, ask, {"content": [{"type": "compaction", "content": "So far"}], "usage": usage})
    assert (call.edit.pre_tokens, call.edit.post_tokens) == (before, 900)


@pytest.mark.parametrize(
    ("url", "limit", "cut_off"),
    [
        (MESSAGES, {"max_tokens": 7}, {"stop_reason": "max_tokens"}),
        (MESSAGES, {"max_tokens": 7}, sse({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}}, {})),
        (CHAT, {"max_completion_tokens": 7}, {"choices": [{"finish_reason": "length"}]}),
        (RESPONSES, {"max_output_tokens": 7}, {"incomplete_details": {"reason": "max_output_tokens"}}),
        (CONVERSE, {"inferenceConfig": {"maxTokens": 7}}, {"stopReason": "max_tokens"}),
        (CONVERSE, {"inferenceConfig": {"max_new_tokens": 7}}, sse({"messageStop": {"stopReason": "max_tokens"}})),
        (GEMINI, {"generationConfig": {"maxOutputTokens": 7}}, {"candidates": [{"finishReason": "MAX_TOKENS"}]}),
        (INTERACTIONS, {"generation_config": {"max_output_tokens": 7}}, {"status": "incomplete"}),
        (COHERE, {"max_tokens": 7}, {"finish_reason": "MAX_TOKENS"}),
    ],
)
def test_a_reply_cut_off_at_its_limit_is_known(url, limit, cut_off):
    ask = {"model": "m", {GEMINI: "contents", RESPONSES: "input", INTERACTIONS: "input"}.get(url, "messages"): []}
    limited, free = read(url, ask | limit, cut_off), read(url, ask, {})
    assert (limited.max_tokens, limited.reply.truncated, limited.prompt.params) == (7, True, {})
    assert (free.max_tokens, free.reply.truncated) == (None, False)
