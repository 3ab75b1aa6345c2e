"""Every saving that the demo promises, against the bill for its requests sent again with that change made."""

import json
from copy import deepcopy
from typing import NamedTuple

import pytest

from otelctx import demo
from otelctx.analysis.advice import appraise
from otelctx.records.stored import StoredCall
from otelctx.simulator import Provider
from otelctx.storage import Store, queries
from tests.support.bills import LIFETIMES, savings


class Sent(NamedTuple):
    body: dict
    call: StoredCall


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The demo's store, and each agent's requests."""
    path, bodies, handle = tmp_path_factory.mktemp("demo") / "demo.db", {}, Provider.handle

    def watched(provider, path, body, headers=None):
        response = handle(provider, path, body, headers)
        bodies[response.data["id"]] = json.loads(body)
        return response

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Provider, "handle", watched)
        demo.run(path)
    store, sent = Store(path), {}
    with store.reading() as db:
        for call in queries.calls(db):
            sent.setdefault(call.agent, []).append(Sent(bodies[call.response_id], call))
    yield store, sent
    store.close()


def bill(sent, *changes):
    """What the prompts cost at a fresh provider. A change edits one request, and may look at those before it."""
    total, done = 0, {}
    provider = Provider(default="Done.", clock=lambda: call.started)
    for body, call in sent:
        done[call.id] = body = deepcopy(body)
        for change in changes:
            change(body, done.get(call.parent) if call.link == "continues" else None)
        usage = provider.handle("/v1/messages", json.dumps(body).encode()).data["usage"]
        written, rates = usage["cache_creation"], call.rates
        total += usage["input_tokens"] * rates.input + usage["cache_read_input_tokens"] * rates.read
        total += written["ephemeral_5m_input_tokens"] * rates.write
        total += written["ephemeral_1h_input_tokens"] * rates.write_long
    return total


def move_the_clock(body, _):
    block = body["system"][0]
    if block["text"].startswith("Current time"):
        clock, _, block["text"] = block["text"].partition("\n")
        body["messages"][-1]["content"].append({"type": "text", "text": clock})


def sort_tools(body, _):
    body["tools"].sort(key=lambda tool: tool["name"])


def keep_history(body, parent):
    if parent:
        whole = deepcopy(parent["messages"]) + body["messages"][-2:]
        del whole[-3]["content"][-1]["cache_control"]
        if len(str(whole)) <= 2 * len(str(body["messages"])):
            body["messages"] = whole


def mark(body, _):
    body["system"] = [{"type": "text", "text": body["system"]}]
    for block in body["system"][-1], body["messages"][-1]["content"][-1]:
        block["cache_control"] = {"type": "ephemeral"}


def lasting(title):
    def change(body, _):
        blocks = body["system"][-1], body["messages"][-1]["content"][-1]
        for block, ttl in zip(blocks, LIFETIMES[title.rstrip(".")][1:], strict=True):
            block["cache_control"]["ttl"] = ttl

    return change


def without_unused_tools(sent):
    blocks = [block for body, _ in sent for message in body["messages"] for block in message["content"]]
    used = {block["name"] for block in blocks if block["type"] == "tool_use"}

    def change(body, _):
        search = {"name": "search_tools", "description": "Find tools. " * 160, "input_schema": {"type": "object"}}
        body["tools"] = [*(tool for tool in body["tools"] if tool["name"] in used), search]

    return change


def halve_the_logs(body, _):
    for block in (block for message in body["messages"] for block in message["content"]):
        if block["type"] == "tool_result" and len(block["content"]) > 50_000:
            block["content"] = block["content"][: len(block["content"]) // 2]


FIXES = {
    "system_changed": [move_the_clock],
    "tools_changed": [sort_tools],
    "history_changed": [keep_history],
    "no_marker": [mark],
    "ttl_expired": [],  # its step names the lifetime
}


def test_each_problems_fix_saves_what_it_says(run):
    store, sent = run
    found = savings(store)
    assert {problem.cause for problem, _ in found} == set(FIXES)
    for problem, saving in found:
        requests, changes = sent[problem.agent], [*FIXES[problem.cause], *map(lasting, saving.steps)]
        assert 0 < saving.usd == pytest.approx(bill(requests) - bill(requests, *changes), rel=0.1), problem.agent


def test_each_piece_of_advice_saves_what_it_says(run):
    store, sent = run
    with store.reading() as db:
        found = [advice for advice in appraise(queries.traffic(db)).advice if advice.change]
    assert {advice.kind for advice in found} == {"lifetime", "unused_tools", "full_early"}
    for advice in found:
        requests = sent[advice.agent]
        changes = {"lifetime": lasting(advice.title), "unused_tools": without_unused_tools(requests)}
        saved = bill(requests) - bill(requests, changes.get(advice.kind, halve_the_logs))
        assert advice.saving_usd == pytest.approx(saved, rel=0.1), advice
