"""A saving, against what a real cache reads once the fix is made."""

import json

import httpx2
import pytest

from otelctx.records.exchange import Exchange
from otelctx.settings import ModelSettings
from otelctx.storage import Store
from tests.support.bills import savings
from tests.support.llama import llama_server
from tests.support.traffic import World

PRICES = {"ok": ModelSettings(input=3, read=0.3, output=15)}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama")) as url:
        yield f"{url}/v1/chat/completions"


def chat(url, seed, ticking):
    """Gives the store and the bill. The model has one token for each byte."""
    world = World(seed, Store(None), models=PRICES)
    rules, history, bill = world.prose(600), [], 0
    for turn in range(6):
        history.append({"role": "user", "content": world.prose(100)})
        clock = f"It is 09:0{turn if ticking else 0}:00."
        request = {"model": "ok", "messages": [{"role": "system", "content": f"{clock}\n{rules}"}, *history]}
        response = httpx2.post(url, json=request, verify=False, timeout=120)
        world.process(Exchange(url, json.dumps(request).encode(), response.content, 200, started=world.now + turn))
        usage = response.json()["usage"]
        bill += (3 * usage["prompt_tokens"] - 2.7 * usage["prompt_tokens_details"]["cached_tokens"]) / 1e6
        history.append({"role": "assistant", "content": "ok"})
    return world.memory, bill


def test_moving_a_clock_saves_what_was_said(url):
    (store, wasteful), (_, mended) = chat(url, 1, ticking=True), chat(url, 2, ticking=False)
    ((problem, saving),) = savings(store)
    assert problem.cause == "system_changed"
    assert saving.usd == pytest.approx(wasteful - mended, rel=0.1)
