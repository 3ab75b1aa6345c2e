"""The index against real llama.cpp servers: what it calls readable is what a server that forgets nothing reads."""

import json
import random

import httpx2
import pytest

from otelctx.records.exchange import Exchange
from otelctx.storage import Store, queries
from tests.support.llama import llama_server
from tests.support.traffic import World

ROOMY = "-c 16384 -np 4 --slot-prompt-similarity 0.7"  # a slot for each conversation


def chats(urls):
    """Three conversations at random, each call to any of the servers. The model has one token for each byte."""
    world, dice, balancer, reads = World(1, Store(None)), random.Random(1), random.Random(2), []
    rules = world.prose(50)
    histories = [[{"role": "system", "content": rules + world.prose(350)}] for _ in range(3)]
    for number in range(24):
        (history := dice.choice(histories)).append({"role": "user", "content": world.prose(50)})
        request = {"model": "ok", "messages": history}
        response = httpx2.post(balancer.choice(urls) + "/v1/chat/completions", json=request, verify=False, timeout=120)
        url = "http://llama.example/v1/chat/completions"  # as behind a load balancer
        analysed = world.process(
            Exchange(url, json.dumps(request).encode(), response.content, 200, started=world.now + number)
        ).analysed
        history.append({"role": "assistant", "content": "ok"})
        if analysed.link == "continues":
            reads.append((analysed.call.usage.read, analysed.reusable_tokens))
    with world.memory.reading() as db:
        return reads, queries.problems(db)


@pytest.fixture(scope="module")
def perfect(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama"), ROOMY) as url:
        reads, problems = chats([url])
    assert problems == [] and len(reads) == 21
    return [pytest.approx(read, abs=128) for read, _ in reads]


def test_under_eviction(tmp_path, perfect):
    with llama_server(tmp_path) as url:
        reads, (problem,) = chats([url])
    assert [readable for _, readable in reads] == perfect
    assert problem.cause == "server_side" and "slot" in problem.detail


def test_with_two_instances(tmp_path_factory, perfect):
    with (
        llama_server(tmp_path_factory.mktemp("a"), ROOMY) as one,
        llama_server(tmp_path_factory.mktemp("b"), ROOMY) as other,
    ):
        reads, (problem,) = chats([one, other])
    assert [readable for _, readable in reads] == perfect
    assert problem.cause == "server_side" and "replicas" in problem.detail
