"""Whatever the bodies hold, the pipeline gives a result or says `Unreadable`, and never quotes them."""

import copy
import random

import msgspec
import pytest

from otelctx.providers import Unreadable
from otelctx.records.exchange import Exchange
from otelctx.settings import Settings
from otelctx.storage import Store
from tests.support.exchanges import (
    CHAT,
    CONVERSE,
    GEMINI,
    INTERACTIONS,
    MARK,
    MESSAGES,
    RESPONSES,
    exchange,
    sse,
    tokens,
)
from tests.support.pipeline import Pipeline

TEXT = "A canary sings in the prompt, for long enough to be recognised. " * 12
USE = {"type": "tool_use", "id": "t", "name": "f", "input": {"a": 1}}
FUNCTION = {"name": "f", "arguments": '{"a": 1}'}
SAMPLES = {
    MESSAGES: (
        {
            "model": "claude-sonnet-4-5",
            "thinking": {"type": "adaptive"},
            "tools": [{"name": "f", "input_schema": {}}],
            "system": [{"type": "text", "text": TEXT, **MARK}],
            "messages": [
                {"role": "user", "content": TEXT},
                {"role": "assistant", "content": [{"type": "thinking", "thinking": "x"}, USE]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": TEXT, **MARK}]},
            ],
        },
        [
            {
                "type": "message_start",
                "message": {"id": "m", "model": "claude-sonnet-4-5", "usage": tokens(3, 0, 9_000)},
            },
            {"type": "content_block_start", "content_block": USE},
            {"type": "content_block_delta", "delta": {"text": "é canary"}},
            {"type": "message_delta", "usage": {"iterations": [tokens(3, 0, 9_000, type="message")]}},
        ],
    ),
    CHAT: (
        {
            "model": "gpt-6.1-sol",
            "messages": [
                {"role": "system", "content": TEXT},
                {"role": "user", "content": [{"type": "text", "text": TEXT}]},
                {"role": "assistant", "tool_calls": [{"id": "t", "function": FUNCTION}]},
                {"role": "tool", "tool_call_id": "t", "content": TEXT},
            ],
        },
        [
            {
                "id": "c",
                "choices": [{"delta": {"content": "canary", "tool_calls": [{"id": "u", "function": FUNCTION}]}}],
            },
            {"usage": {"prompt_tokens": 9_000, "prompt_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 9}}},
        ],
    ),
    RESPONSES: (
        {
            "model": "gpt-4.1",
            "instructions": TEXT,
            "previous_response_id": "r",
            "input": [
                {"type": "function_call", "call_id": "t", **FUNCTION},
                {"type": "compaction", "encrypted_content": "x"},
            ],
        },
        [
            {
                "response": {
                    "id": "r",
                    "output": [
                        {"type": "message", "content": [{"text": "canary"}]},
                        {"type": "compaction", "encrypted_content": "x"},
                    ],
                    "usage": {"input_tokens": 9_000, "input_tokens_details": {"cached_tokens": 0}},
                }
            }
        ],
    ),
    CONVERSE: (
        {
            "toolConfig": {"tools": [{"toolSpec": {"name": "f"}}], "toolChoice": {"any": {}}},
            "system": [{"text": TEXT}, {"cachePoint": {"type": "default"}}],
            "messages": [
                {"role": "user", "content": [{"toolResult": {"toolUseId": "t", "content": [{"text": TEXT}]}}]}
            ],
        },
        [
            {"delta": {"text": "canary"}},
            {"usage": {"inputTokens": 9_000, "cacheDetails": [{"ttl": "1h", "inputTokens": 1}]}},
        ],
    ),
    GEMINI: (
        {
            "systemInstruction": {"parts": [{"text": TEXT}]},
            "tools": [{"functionDeclarations": [{"name": "f"}]}],
            "contents": [{"role": "model", "parts": [{"functionCall": {"name": "f", "args": {}}}]}],
        },
        [{"candidates": [{"content": {"parts": [{"text": "canary"}]}}], "usageMetadata": {"promptTokenCount": 9_000}}],
    ),
    INTERACTIONS: (
        {"model": "gemini-3-pro", "input": [{"type": "user_input", "content": [{"type": "text", "text": TEXT}]}]},
        [{"interaction": {"id": "i", "usage": {"total_input_tokens": 9_000, "total_cached_tokens": 0}}}],
    ),
    "https://api.cohere.com/v2/chat": (
        {"model": "command-a", "max_tokens": 9, "messages": [{"role": "user", "content": TEXT}]},
        [
            {"id": "c", "delta": {"message": {"content": {"text": "canary"}, "tool_calls": {"id": "t"}}}},
            {"delta": {"usage": {"tokens": {"input_tokens": 9_000}, "billed_units": {"input_tokens": 9}}}},
        ],
    ),
    "https://openrouter.ai/api/v1/chat/completions": (
        {"model": "openai/gpt-5", "session_id": "canary", "prompt_cache_retention": "24h", "messages": []},
        [
            {"model": "openai/gpt-5.1", "service_tier": "flex", "error": {"code": 502, "message": "canary"}},
            {"usage": {"prompt_tokens": 9_000, "total_tokens": 9_009, "cost": 0.1, "cache_creation": {"a": 1}}},
        ],
    ),
}
WRONG = (None, True, -1, 10**30, 0.5, "", "x", [], [None], [[]], {}, {"type": 1})


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@pytest.mark.parametrize("url", SAMPLES)
def test_fields_of_the_wrong_type(url):
    chance, pipeline, results = random.Random(url), Pipeline(Settings()), []
    for turn in range(1_500):
        request, events = sample = copy.deepcopy(list(SAMPLES[url]))
        for _ in range(chance.randint(1, 2)):
            holder, key = chance.choice([*slots(sample[0]), *slots(sample[1])])
            holder[key] = copy.deepcopy(chance.choice(WRONG))
        try:
            results.append(pipeline.process(exchange(url, request, sse(*events), started=1.8e9 + turn)))
        except Unreadable as error:
            assert "canary" not in str(error) and error.__cause__ is None
    assert len(results) > 750
    assert b"canary" not in msgspec.json.encode(results)
    Store(None).sink.write(results)


@pytest.mark.parametrize("url", SAMPLES)
def test_a_stream_cut_at_any_byte_gives_the_true_prompt_size_or_none(url):
    request, events = SAMPLES[url]
    stream, pipeline = sse(*events), Pipeline(Settings())
    usages = [
        pipeline.process(exchange(url, request, stream[:end])).analysed.call.usage for end in range(len(stream) + 1)
    ]
    assert {usage and usage.prompt for usage in usages} == {None, usages[-1].prompt}


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"{}", b'{"messages": ' + b"[" * 100_000 + b"]" * 100_000 + b"}"],
    ids=["empty", "a list", "no messages", "deep nesting"],
)
def test_an_unreadable_request_is_refused(body):
    with pytest.raises(Unreadable):
        Pipeline(Settings()).process(Exchange(MESSAGES, body))


@pytest.mark.parametrize("half", [rb"\ud83d", rb"\uDE00", "\ud83d".encode(errors="surrogatepass")])
def test_text_that_was_cut_inside_a_character_is_read(half):
    def size(text):
        body = b'{"model": "m", "messages": [{"role": "user", "content": "%s"}]}' % text
        return Pipeline(Settings()).process(Exchange(MESSAGES, body)).analysed.call.prompt.messages[0].blocks[0].size

    whole = rb"\ud83d\ude00 \\ud83d "  # a pair, and a backslash that only looks like an escape
    assert size(whole) < size(whole + half) <= size(whole) + 3
