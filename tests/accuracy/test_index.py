"""The cache is a set of prefixes, whichever call and whichever process sent them."""

import random
from math import inf

import pytest

from otelctx.analysis.cache import index
from otelctx.analysis.cache.index import Index, Mark, Send
from otelctx.storage import Store
from tests.support.bills import markers
from tests.support.pipeline import Pipeline
from tests.support.traffic import Agent, World, on


def send(units, ends, time, automatic=False, lifetime=10):
    data = b"".join(unit.to_bytes(8) for unit in units)
    return Send(data, tuple(Mark(end, lifetime) for end in ends), automatic, time, -inf, 100)


@pytest.mark.parametrize("automatic", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_it_answers_as_a_plain_set_of_prefixes_would(seed, automatic):
    dice, tree, sent, expires = random.Random(seed), Index(), set(), {}
    for time in range(80):
        units = tuple(dice.choices(range(2), k=dice.randint(1, 8)))
        ends = [len(units)] if automatic else sorted({dice.randint(1, len(units)) for _ in range(2)})
        prefixes = [units[:end] for end in range(1, len(units) + 1)]
        found = tree.look(call := send(units, ends, time, automatic))
        readable = max((len(it) for it in prefixes[: ends[-1]] if expires.get(it, 0) > time), default=0)
        assert (found.shared, found.readable) == (max((len(it) for it in prefixes if it in sent), default=0), readable)
        tree.add(call, readable)
        sent.update(prefixes)
        expires |= {it: time + 10 for it in prefixes if automatic or len(it) in (*ends, readable)}


def test_a_long_conversation_keeps_few_nodes():
    tree = Index()
    for turns in range(1, 200):
        tree.add(send(range(turns), [turns], turns))
    assert len(tree.look(send(range(200), [200], 200)).prefixes) <= index.FIRST_TURNS + index.LAST_TURNS + 2


def test_it_forgets_what_no_lifetime_could_keep():
    tree = Index()
    for time in range(0, 10_000, 10):
        tree.add(send([0, time + 1], [2], time))
    assert tree.size < 20 * 500 and tree.incomplete_until < 0


@on("messages")
def test_past_its_bound_what_it_forgot_is_unjudged_and_never_new(world, agent, monkeypatch):
    monkeypatch.setattr(index, "MOST_BYTES", 20_000)
    for _ in range(40):
        agent.new_task(300)
        sent = agent.send()
    assert world.pipeline._ingest._services.named(None).analyser._caches.index.size <= 20_000
    assert (sent.analysed.ledger.new, sent.analysed.ledger.unjudged) == (0, sent.prompt - sent.read)


@on("messages", "chat-intervals")
@pytest.mark.parametrize("in_one_block", [False, True])
def test_documents_that_take_turns_lose_the_same_in_one_process_or_many(wire, in_one_block):
    def run(processes):
        agent = Agent(world := World(memory=Store(None)), wire)
        documents, workers = (
            [world.prose(4_500) for _ in range(5)],
            [Pipeline(world.settings, world.memory) for _ in range(3)],
        )
        if wire.bills_writes:
            agent.edit = markers(messages=None)
        for number in range(20):
            world.restart() if processes == "each" else setattr(world, "pipeline", workers[number % processes])
            agent.provider = agent.provider if wire.bills_writes else world.new_provider()
            texts = ["Read this.\n" * 30, documents[number % 5], f"Question {number}?"]
            agent.history = [[wire.user("\n".join(texts) if in_one_block else [*map(wire.text, texts)])]]
            agent.send()
        return [[(loss.problem, loss.lost_tokens) for loss in sent.analysed.losses] for sent in world.sent]

    alone = run(1)
    assert all(sum(tokens for _, tokens in losses) > 4_400 for losses in alone[5:])
    for many in run(3), run("each"):
        assert many == [[(id, pytest.approx(tokens, rel=0.02)) for id, tokens in losses] for losses in alone]


@on("messages")
def test_one_call_can_lose_to_the_server_and_to_its_request(world, agent):
    agent.steps(3)
    world.provider.evict()
    agent.system[1] += "One more rule."
    sent = agent.step()
    assert {loss.gap: loss.cause for loss in sent.analysed.losses} == {
        "request": "system_changed",
        "server": "server_side",
    }
    assert sent.analysed.ledger.lost == pytest.approx(sent.lost, rel=0.01)


@on("messages", "chat-intervals")
@pytest.mark.parametrize(
    "dense", ["請求書の金額を確認してください。" * 150, '{"id": 123456, "ok": [1, 2]}\n' * 300], ids=["ja", "json"]
)
def test_tokens_are_learnt_from_usage_where_text_is_dense(world, agent, wire, dense):
    agent.system[1] = dense
    agent.steps(3)
    agent.system[1] += "One more rule."
    sent = agent.step()
    assert [loss.cause for loss in sent.analysed.losses] == ["system_changed"]
    assert sent.found.lost_tokens == pytest.approx(sent.lost, rel=0.02)
