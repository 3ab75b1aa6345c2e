"""Every saving that the demo promises, against the bill for its requests sent again with that change made."""

import json
import re
from copy import deepcopy
from typing import NamedTuple

import pytest

from otelctx import demo
from otelctx.records.stored import StoredCall
from otelctx.simulator import Provider
from otelctx.storage import Store, queries
from tests.support.bills import LIFETIMES, appraisal, savings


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


def marked_as(step):
    """Follows the step's words on markers."""
    lifetimes = {"static text": None, "sends again": None}
    for ttl, places in re.findall(r'"ephemeral"(?:, "ttl": "(\w+)")?}` on ([^.]+)', step.how):
        lifetimes |= {place: ttl or "5m" for place in lifetimes if place in places}
    ttls = LIFETIMES[step.title][1:] if step.title in LIFETIMES else lifetimes.values()

    def change(body, _):
        if isinstance(body["system"], str):
            body["system"] = [{"type": "text", "text": body["system"]}]
        for block, ttl in zip((body["system"][-1], body["messages"][-1]["content"][-1]), ttls, strict=True):
            block.pop("cache_control", None)
            block |= {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}

    return change if any(ttls) else lambda *_: None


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
    "no_marker": [],
    "ttl_expired": [],
}


def test_each_step_of_the_plan_saves_what_it_says(run):
    store, sent = run
    causes, steps = {problem.id: problem.cause for problem, _ in savings(store)}, appraisal(store).plan.steps
    assert {causes[problem] for step in steps for problem in step.problems} == set(FIXES)
    for step in steps:
        requests, changes = sent[step.agents[0]], [change for it in step.problems for change in FIXES[causes[it]]]
        saved = bill(requests) - bill(requests, marked_as(step), *changes)
        assert 0 < step.saving_usd == pytest.approx(saved, rel=0.1), step


def test_each_piece_of_advice_saves_what_it_says(run):
    store, sent = run
    found = appraisal(store).advice
    assert {advice.kind for advice in found} == {"unused_tools", "full_early"}
    causes = {problem.agent: problem.cause for problem, _ in savings(store)}
    for advice in found:
        requests, done = sent[advice.agent], FIXES.get(causes.get(advice.agent), [])
        change = without_unused_tools(requests) if advice.kind == "unused_tools" else halve_the_logs
        saved = bill(requests, *done) - bill(requests, *done, change)
        assert advice.saving_usd == pytest.approx(saved, rel=0.1), advice
