"""A client that was made before the simulation never reaches the endpoint that it was made for."""

import asyncio
import json
import urllib.request

import aiohttp
import anthropic
import boto3
import httpx
import openai
import pytest
import requests
from botocore.exceptions import ClientError

from otelctx.testing import simulate
from tests.support.live import Server, request

KEY = "the-real-key"


@pytest.fixture
def real(monkeypatch, tmp_path):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path))
    with Server() as server:
        yield server


def with_anthropic(url):
    client = anthropic.Anthropic(base_url=url, api_key=KEY)
    return lambda: client.messages.create(**request())


def with_async_openai(url):
    async def ask():
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
            await client.responses.create(model="gpt-5.5", input="Hello")

    return lambda: asyncio.run(ask())


def with_a_proxy(url):
    client = httpx.Client(base_url=url, proxy=url)
    return lambda: client.post("/v1/messages", json=request())


def with_requests(url):
    return lambda: requests.post(f"{url}/v1/messages", json=request(), headers={"X-Api-Key": KEY})


def with_aiohttp(url):
    async def ask():
        async with aiohttp.ClientSession(url) as session, session.post("/v1/messages", json=request()) as response:
            await response.read()

    return lambda: asyncio.run(ask())


def with_dspy(url):
    import dspy

    model = dspy.LM("openai/gpt-5.5", api_base=f"{url}/v1", api_key=KEY, cache=False)
    return lambda: model("Hello")


@pytest.mark.parametrize(
    "client", [with_anthropic, with_async_openai, with_a_proxy, with_requests, with_aiohttp, with_dspy]
)
def test_its_calls_go_to_each_simulation_without_its_key(real, client):
    ask = client(real.url)
    for _ in range(2):
        with simulate() as simulation:
            ask()
        assert len(simulation.requests) == len([call for call in simulation.calls if call.call.usage]) == 1
        assert KEY not in str(simulation.requests)
    assert real.bodies == []


def test_what_is_not_simulated_fails_rather_than_leave(real):
    client = openai.OpenAI(base_url=f"{real.url}/v1", api_key=KEY)
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b"}
    bedrock = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=real.url, **keys)
    with simulate():
        with pytest.raises(openai.NotFoundError, match="simulated provider"):
            client.embeddings.create(model="text-embedding-3-small", input="Hello")
        with pytest.raises(ClientError, match="404"):
            bedrock.converse(modelId="model", messages=[])
    assert real.bodies == []


def test_what_cannot_be_observed_does_not_leave_either(real):
    with simulate() as simulation:
        sent = urllib.request.Request(f"{real.url}/v1/messages", json.dumps(request()).encode(), {"x-api-key": KEY})
        assert json.load(urllib.request.urlopen(sent))["content"][0]["text"] == "ok"
        assert requests.post(f"{real.url}/v1/messages/batches", json={}).status_code == 404
        client = openai.OpenAI(websocket_base_url=f"{real.url.replace('http', 'ws')}/v1", api_key=KEY)
        with pytest.raises(RuntimeError, match="no WebSocket"), client.responses.connect():
            pass
        with pytest.raises(AssertionError, match="bypassed"):
            simulation.assert_keeps_cache()
    assert real.bodies == []


def test_other_requests_and_later_calls_go_where_they_were_sent(real):
    with simulate():
        httpx.post(f"{real.url}/orders")
        requests.post(f"{real.url}/orders")
        urllib.request.urlopen(f"{real.url}/orders", b"").close()
    with_requests(real.url)()
    assert len(real.bodies) == 4
