"""The real SDKs, from the call to its analysed usage."""

import asyncio
import base64
import gc
import gzip
import json
import zlib

import anthropic
import boto3
import brotli
import httpx2
import openai
import pytest
import zstandard
from google import genai

import otelctx
from otelctx.providers.eventstream import CONTENT_TYPE
from otelctx.simulator import Failure, Provider
from tests.support.live import MANUAL, MODEL, Canned, aws_frame, request

CHAT = {"model": "gpt-4.1", "messages": [{"role": "system", "content": MANUAL}, {"role": "user", "content": "Hi"}]}
USAGE = {"stream_options": {"include_usage": True}}
RESPONSES = {"model": "gpt-4.1", "instructions": MANUAL, "input": "Hi"}
# The resource, its arguments, what a stream needs too, the helper's last word, and the cached tokens in a usage.
APIS = {
    "messages": (lambda c: c.messages, request(), {}, "get_final_message", lambda u: u.cache_read_input_tokens),
    "chat": (
        lambda c: c.chat.completions,
        CHAT,
        USAGE,
        "get_final_completion",
        lambda u: u.prompt_tokens_details.cached_tokens,
    ),
    "responses": (
        lambda c: c.responses,
        RESPONSES,
        {},
        "get_final_response",
        lambda u: u.input_tokens_details.cached_tokens,
    ),
}


def connect(api, url, *, asynchronous=False, **options):
    if api == "messages":
        return (anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic)(base_url=url, api_key="k", **options)
    return (openai.AsyncOpenAI if asynchronous else openai.OpenAI)(base_url=url + "/v1", api_key="k", **options)


def reads(found):
    otelctx.flush()
    return [it.call.usage and it.call.usage.read for it in found.calls]


@pytest.mark.parametrize("api", APIS)
def test_plain_streamed_and_through_the_helper(simulator, found, api):
    resource, arguments, streaming, final, cached = APIS[api]
    calls = resource(otelctx.observe(connect(api, simulator.url), agent="support"))
    first = calls.create(**arguments)
    list(calls.create(**arguments, **streaming, stream=True))
    with calls.stream(**arguments, **streaming) as stream:
        last = getattr(stream, final)()
    assert cached(last.usage) > 2000
    assert reads(found) == [0, cached(last.usage), cached(last.usage)]
    assert [it.call.response_id for it in found.calls[::2]] == [first.id, last.id]
    assert [it.call.first_byte is not None for it in found.calls] == [False, True, True]
    assert {(it.call.origin.agent, "test_sdks.py:" in it.call.origin.call_site) for it in found.calls} == {
        ("support", True)
    }


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("transport", ["DefaultAsyncHttpxClient", "DefaultAioHttpClient"])
def test_the_same_async_and_once_each_on_either_transport(simulator, found, api, transport):
    resource, arguments, streaming, final, cached = APIS[api]

    async def agent():
        http = getattr(anthropic if api == "messages" else openai, transport)()
        async with connect(api, simulator.url, asynchronous=True, http_client=http) as client:
            calls = resource(client)
            await calls.create(**arguments)
            _ = [event async for event in await calls.create(**arguments, **streaming, stream=True)]
            async with calls.stream(**arguments, **streaming) as stream:
                return cached((await getattr(stream, final)()).usage)

    read = asyncio.run(agent())
    assert reads(found) == [0, read, read]


@pytest.mark.parametrize("api", APIS)
def test_each_retry_and_error_is_a_call(simulator, found, api):
    resource, arguments, *_ = APIS[api]
    calls = resource(connect(api, simulator.url))
    simulator.script(Failure(429), Failure(500), "ok", Failure(400))
    calls.create(**arguments)
    with pytest.raises((anthropic.BadRequestError, openai.BadRequestError)):
        calls.create(**arguments)
    assert reads(found) == [None, None, 0, None]
    assert [it.call.status for it in found.calls] == [429, 500, 200, 400]
    assert not any(found.causes)


def test_the_openai_sdk_does_not_take_the_hook_for_a_custom_client(found):
    assert openai._httpx2.uses_default_send(httpx2.Client(verify=False).send)


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli.compress), ("zstd", zstandard.compress)],
)
@pytest.mark.parametrize("stream", [False, True])
def test_compressed_replies(server, found, encoding, compress, stream):
    reply = Provider().handle("/v1/messages", json.dumps(request() | {"stream": stream}).encode())
    server.replies = [Canned([compress(reply.body)], reply.headers | {"content-encoding": encoding})]
    assert list(connect("messages", server.url).messages.create(**request(), stream=stream))
    otelctx.flush()
    assert [it.call.usage.write for it in found.calls] == [reply.data["usage"]["cache_creation_input_tokens"]]


@pytest.mark.parametrize("ending", ["closed", "dropped"])
def test_a_stream_abandoned_half_way_keeps_the_usage_that_arrived(claude, found, ending):
    stream = claude.messages.create(**request(), stream=True)
    written = next(stream).message.usage.cache_creation_input_tokens
    if ending == "closed":
        stream.close()
    else:
        del stream
        gc.collect()
    otelctx.flush()
    assert [it.call.usage.write for it in found.calls] == [written]


def test_an_unreadable_response_is_a_call_without_usage(server, found):
    server.replies = [Canned([b"<html>\xff"], {"content-type": "text/html"})]
    assert connect("messages", server.url).messages.with_raw_response.create(**request()).status_code == 200
    assert reads(found) == [None]


GEMINI = {
    "candidates": [{"content": {"role": "model", "parts": [{"text": "ok"}]}, "finishReason": "STOP"}],
    "usageMetadata": {"promptTokenCount": 3000, "cachedContentTokenCount": 2048, "candidatesTokenCount": 1},
}


def test_gemini_sync_and_over_aiohttp(server, found):
    server.replies = [Canned.json(GEMINI), Canned.sse(GEMINI)] * 2
    client = otelctx.observe(genai.Client(api_key="k", http_options={"base_url": server.url}), agent="gem")
    arguments = {"model": "gemini-2.5-flash", "contents": MANUAL}

    async def ask():
        async with client.aio as aio:
            assert client._api_client._use_aiohttp()
            plain = await aio.models.generate_content(**arguments)
            return [plain, *[chunk async for chunk in await aio.models.generate_content_stream(**arguments)]]

    replies = [client.models.generate_content(**arguments), *client.models.generate_content_stream(**arguments)]
    assert [reply.text for reply in replies + asyncio.run(ask())] == ["ok"] * 4
    assert reads(found) == [2048] * 4
    assert {(it.call.model, it.call.origin.agent) for it in found.calls} == {("gemini-2.5-flash", "gem")}


BEDROCK_MODEL = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
CONVERSE = {"modelId": BEDROCK_MODEL, "messages": [{"role": "user", "content": [{"text": MANUAL}]}]}
CONVERSED = {"usage": {"inputTokens": 3, "outputTokens": 1, "totalTokens": 2052, "cacheReadInputTokens": 2048}}
BODY = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": request()["messages"]}
INVOKE = {"modelId": BEDROCK_MODEL, "body": json.dumps(BODY)}
INVOKED = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": MODEL,
    "content": [],
    "usage": {"input_tokens": 3, "output_tokens": 1, "cache_read_input_tokens": 2048},
}
INVOKED_STREAM = [{"type": "message_start", "message": INVOKED}, {"type": "message_stop"}]
CHUNKS = [aws_frame("chunk", {"bytes": base64.b64encode(json.dumps(e).encode()).decode()}) for e in INVOKED_STREAM]


@pytest.fixture
def bedrock(server):
    """Made before observation begins, as a client at the top of a module is."""
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret"}
    return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=server.url, **keys)


def test_bedrock_converse(server, bedrock, found):
    frames = [aws_frame("messageStart", {"role": "assistant"}), aws_frame("metadata", CONVERSED)]
    refusal = Canned.json({"message": "No"}, 400, **{"x-amzn-errortype": "ValidationException"})
    server.replies = [Canned.json(CONVERSED), Canned(frames, {"content-type": CONTENT_TYPE}), refusal]
    otelctx.observe(bedrock, agent="aws")
    assert bedrock.converse(**CONVERSE)["usage"] == CONVERSED["usage"]
    assert list(bedrock.converse_stream(**CONVERSE)["stream"])[-1] == {"metadata": CONVERSED}
    with pytest.raises(bedrock.exceptions.ValidationException):
        bedrock.converse_stream(**CONVERSE)
    assert reads(found) == [2048, 2048, None]
    assert {(it.call.model, it.call.origin.agent) for it in found.calls} == {(BEDROCK_MODEL, "aws")}


def into_buffer(body):
    buffer = bytearray(9999)
    return buffer[: body.readinto(buffer)] + body.read()


@pytest.mark.parametrize(
    "read",
    [lambda body: body.read(), lambda body: b"".join(body.iter_chunks(9)), lambda b: b.readlines()[0], into_buffer],
)
def test_bedrock_invoke_model(server, bedrock, found, read):
    server.replies = [Canned.json(INVOKED)]
    body = bedrock.invoke_model(**INVOKE)["body"]
    assert json.loads(read(body)) == INVOKED
    assert reads(found) == [2048]


def test_bedrock_invoke_model_streamed_whole_or_abandoned(server, bedrock, found):
    server.replies = [Canned(CHUNKS, {"content-type": CONTENT_TYPE})]
    events = bedrock.invoke_model_with_response_stream(**INVOKE)["body"]
    assert [json.loads(event["chunk"]["bytes"]) for event in events] == INVOKED_STREAM
    server.replies = [Canned(CHUNKS[:1], {"content-type": CONTENT_TYPE}, then="stall")]
    events = bedrock.invoke_model_with_response_stream(**INVOKE)["body"]
    next(iter(events))
    events.close()
    assert reads(found) == [2048, 2048]


def test_anthropics_own_bedrock_client(server, found):
    server.replies = [Canned(CHUNKS, {"content-type": CONTENT_TYPE})]
    keys = {"aws_access_key": "id", "aws_secret_key": "secret"}
    client = anthropic.AnthropicBedrock(base_url=server.url, aws_region="us-east-1", **keys)
    assert len(list(client.messages.create(**request() | {"model": BEDROCK_MODEL}, stream=True))) == 2
    assert reads(found) == [2048]
